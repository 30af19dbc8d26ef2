import gzip

import numpy as np
import polars as pl
import pytest

from barnacle import InputError
from barnacle.io.profiles import read_probing, read_profiles, sequence_files

NAN = np.nan
QUERY = "GGCA"


def read_values(directory, text, name="profile.txt", query=QUERY):
    (directory / name).write_text(text)
    return read_probing(directory / name, query).values


def format_rows(template, values=("0.1", "", "0.3", "0.8")):
    rows = enumerate(zip(QUERY, values, strict=True), start=1)
    return "".join(template.format(n=n, index=n - 1, base=base, value=value) + "\n" for n, (base, value) in rows)


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("", "{n},{value}"),
        ("", "{n},{base},{value}"),
        ("", "{n},{value},0.9"),
        ("", "{n},{value},0.9,{base}"),
        ("", "{n},{value},0.9,{base},,"),
        ("position,base,coverage,reactivity", "{n},{base},5000,{value}"),
        ("A title\n\nPos,Std. error,SHAPE reactivity (norm.)", "{n},0.9,{value}"),
        ("#nt,depth,value", "{n},5000,{value}"),
        ("Number,Reads,Signal", "{n},5000,{value}"),
        ("base,reactivity_error,reactivity,position", "{base},0.9,{value},{n}"),
        (",position,nucleotide,replicate,reactivity", "{index},{n},{base},2,{value}"),
        ("Nucleotide,Sequence,Modified_rate,Norm_profile,Norm_stderr", "{n},{base},0.01,{value},0.9"),
        ("position,raw_reactivity,normalized_reactivity", "{n},0.01,{value}"),
        ("sequence_id,position,base,reactivity_error_2A3,reactivity_2A3", "t,{n},{base},0.9,{value}"),
        ("sequence_id,position,base,coverage,reactivity", "t,{n},{base},5000,{value}"),
    ],
)
def test_the_reactivity_column_is_found_and_an_empty_cell_is_no_data(tmp_path, header, template, delimiter):
    text = f"{header}\n{format_rows(template)}".replace(",", delimiter)
    np.testing.assert_allclose(read_values(tmp_path, text), [0.1, NAN, 0.3, 0.8])


@pytest.mark.parametrize(
    "text",
    [
        "1 0.1\n2\n3\t\t0.3\n  4   0,8  # high\n",
        "1 0.1 0.9 G\n2 #N/A 0.9 G\n3 0.3 0.9 C\n4 0.8 0.9 A\n",
        "1 G 0.1\n2 G\n3 0.3\n4 A 0.8\n",
        "tRNA with 1M7 buffer\n1 0.1 0.9 G\n2 G\n3 0.3 0.9 C\n4 0.8 0.9 A\n",
        "# position depth reactivity\n1 50 0.1\n2 50 NA\n3 50 0.3\n4 50 0.8\n",
        "1 G e1 1e-1\n2 G e1 -1\n3 C e1 0.3\n4 A e1 0.8\n",
        "1 G t1 0.1 4\n2 G t1 -1 0\n3 C t1 0.3 0\n4 A t1 0.8 1\n",
    ],
)
def test_cells_separated_by_whitespace(tmp_path, text):
    np.testing.assert_allclose(read_values(tmp_path, text), [0.1, NAN, 0.3, 0.8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0.1 0.05 G\n2 0.9 G\n", "line 2 has 3 cells, but line 1 has 4"),
        ("title\n1\t0.1\n2\thigh\n", "line 3: .* is 'high'"),
        ("1\t0.1\nend\n3\t0.2\n", "line 2: position is 'end'"),
        ("1\t\t0.9\tG\n2\t\t0.9\tG\n", "no measured SHAPE or DMS value"),
        ("position,reactivity\n,(a.u.)\n1,0.1\n", "line 2: it has no position"),
        ("1,G,5000,0.1\n2,G,4000,0.2\n", "2 columns of values and no header"),
        ("position,coverage\n1,5000\n", "no column of reactivities among coverage"),
        ("position,first,second\n1,0.1,0.2\n", "any of the columns first, second"),
        ("position,reactivity_rep1,reactivity_rep2\n1,0.1,0.2\n", "any of the columns"),
        ("position read depth reactivity\n1 5000 0.1\n", "4 words for 3 columns"),
    ],
)
def test_ambiguous_and_malformed_tables_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=f"profile.txt: .*{message}"):
        read_values(tmp_path, text)


def test_column_order_and_missing_cells_do_not_change_the_values(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(20):
        values = np.where(rng.random(4) < 0.3, NAN, rng.random(4).round(3))
        values[rng.integers(4)] = 0.5
        columns = {"position": range(1, 5), "base": list(QUERY), "reactivity": values, "stderr": rng.random(4)}
        table = pl.DataFrame(columns | {"reads": rng.integers(9999, size=4)}, nan_to_null=True)
        text = table.select(rng.permutation(table.columns).tolist()).write_csv(separator=str(rng.choice([*"\t,;"])))
        np.testing.assert_allclose(read_values(tmp_path, text), values, rtol=1e-6)


def test_column_names_give_the_reagents(tmp_path):
    (tmp_path / "a.csv").write_text("position,base,DMS,1M7\n" + format_rows("{n},{base},0.5,{value}"))
    profiles = {profile.reagent: profile.values[0] for profile in read_profiles(tmp_path / "a.csv")}
    assert profiles == pytest.approx({"DMS": 0.5, "2A3": 0.1})


def test_a_parquet_table_takes_its_sequence_from_a_seq_file(tmp_path):
    pl.DataFrame({"position": [1, 4], "reactivity": [0.1, 0.8]}).write_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.seq").write_text(f";\na\n{QUERY}1\n")
    assert sequence_files(tmp_path / "a.parquet", ()) == [tmp_path / "a.seq"]
    np.testing.assert_allclose(next(read_profiles(tmp_path / "a.parquet")).values, [0.1, NAN, NAN, 0.8])


def test_shapemappers_dms_files_are_dms(tmp_path):
    (tmp_path / "a.dms").write_text(format_rows("{n}\t{value}"))
    (tmp_path / "b.DMS.gz").write_bytes(gzip.compress((tmp_path / "a.dms").read_bytes()))
    (tmp_path / "a.map").write_text(format_rows("{n}\t{value}\t0.1\t{base}"))
    for name in ("a.dms", "b.DMS.gz", "a.map"):
        assert read_probing(tmp_path / name, QUERY).reagent == "DMS"
    (tmp_path / "a.map").write_text(format_rows("{n}\t0.5\t0.1\t{base}"))
    assert read_probing(tmp_path / "a.map", QUERY).reagent == "SHAPE"


@pytest.mark.parametrize(("g_factor", "reagent"), [(0.02, "SHAPE"), (0.004, "DMS")])
def test_a_shapemapper_table_that_is_scaled_per_base_is_dms(tmp_path, g_factor, reagent):
    bases, values = np.array(list(QUERY * 10)), np.random.default_rng(0).random(40).round(6)
    rates = (values * np.where(bases == "G", g_factor, 0.02)).round(6)
    columns = {"Nucleotide": range(1, 41), "Sequence": bases, "Reactivity_profile": rates, "Norm_profile": values}
    pl.DataFrame(columns).write_csv(tmp_path / "a_profile.txt", separator="\t")
    assert read_probing(tmp_path / "a_profile.txt", QUERY * 10).reagent == reagent


@pytest.mark.parametrize("name", ["run_profile.txtga", "renamed.txt"])
def test_shapemappers_n7_table_is_rejected(data, tmp_path, name):
    (tmp_path / name).write_bytes((data / "faults/predict/run_hairpins_profile.txtga").read_bytes())
    with pytest.raises(InputError, match="N7-G protection"):
        list(read_profiles(tmp_path / name))

import gzip
import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from barnacle import InputError
from barnacle.io.profiles import read_probing, read_profiles
from barnacle.io.secondary import read_secondary
from barnacle.io.sequences import read_sequences
from barnacle.rna.alphabet import decode
from barnacle.rna.probing import box_plot_scale

HEADER = "sequence_id,sequence,experiment_type,reactivity_0001,reactivity_0002,reactivity_0003,reactivity_error_0001\n"
NAN = np.nan
VALUES = st.lists(st.none() | st.integers(-999, 9999).map(lambda n: n / 1000), min_size=3, max_size=3).filter(any)


@given(VALUES, st.sampled_from(["csv", "gz", "german", "parquet"]))
def test_unmeasured_positions_stay_unmeasured(tmp_path_factory, values, form):
    text = HEADER + "#1e5,acT,DMS_MaP," + ",".join("" if value is None else str(value) for value in values) + ",9\n"
    path = tmp_path_factory.getbasetemp() / f"table.{form}"
    if form == "parquet":
        pl.read_csv(text.encode()).write_parquet(path)
    elif form == "german":
        path.write_text("\ufeffTitel\r\n" + text.replace(",", ";").replace(".", ",") + ";;;\r\n")
    else:
        path.write_bytes(gzip.compress(text.encode()) if form == "gz" else text.encode())
    (profile,) = read_profiles(path)
    assert (decode(profile.tokens), profile.reagent, profile.passes) == ("ACU", "DMS", True)
    np.testing.assert_array_equal(profile.values, np.array(values, np.float32))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,MEFL,DMS_MaP,1", "protein"),
        ("x,AC,2A3_MaP,1,1,1", "position 3, past its 2 nt"),
        ("x,NA,2A3_MaP,1", "'NA' is not a sequence"),
    ],
)
def test_faults_name_the_row(tmp_path, row, cause):
    (tmp_path / "bad.csv").write_text(HEADER + "ok,ACN,DMS_MaP,1\n" + row)
    with pytest.raises(InputError, match=rf"bad.csv: row 3 \('x'\).*{cause}"):
        list(read_profiles(tmp_path / "bad.csv"))


def test_rdat_follows_offsets_and_mutations(tmp_path):
    (tmp_path / "a.rdat").write_text(
        "RDAT_VERSION\t0.34\nSEQUENCE\tggACG\nOFFSET\t-2\nANNOTATION\tmodifier:DMS\nANNOTATION_DATA:1\tmutation:A1U\n"
        "ANNOTATION_DATA:2\tmodifier:nomod\nSEQPOS\tg0\tA1\nREACTIVITY:1\t0.5\t2\nREACTIVITY:2\t0\t0\n"
    )
    (profile,) = read_profiles(tmp_path / "a.rdat")
    assert decode(profile.tokens) == "GGUCG"
    np.testing.assert_array_equal(profile.values, [np.nan, 0.5, 2, np.nan, np.nan])


def test_real_files(data):
    assert sum(1 for _ in read_profiles(data / "ribonanza/valid.csv.gz")) == 3354
    assert len({bytes(each.tokens) for each in read_profiles(data / "formats/TPPRSW_DMS_0000.rdat")}) > 70
    assert sum(1 for _ in read_profiles(data / "eternabench/ETERNA_R83_0003.rdat.gz", ["1M7"])) == 996  # full stops
    trna = data / "formats/TRNAPH_DCP_RENORM.rdat"
    assert [each.reagent for each in read_profiles(trna, ["1M7"])] == ["2A3", "DMS"]
    assert [each.reagent for each in read_profiles(trna)] == ["DMS"]
    assert [len(entry.tokens) for entry in read_sequences(data / "formats/test_sequences.csv")] == [307] * 40


@pytest.mark.parametrize(
    ("names", "count"),
    [
        (["datatype_rows.rdat"], 103),
        (["bad_quality.rdat"], 206),
        (["pairs_2A3.rdat", "pairs_DMS.rdat"], 412),
        (["pairs.csv"], 412),
        (["zero_padded.rdat"], 103),
        (["minus999.csv"], 206),
        (["with_cmct_lane.rdat"], 103),
    ],
)
def test_only_measurements_are_scored(barnacle, data, tmp_path, names, count):
    for number, name in enumerate(names):  # under names that tell nothing
        (tmp_path / f"file{number}").write_bytes((data / "faults" / name).read_bytes())
    said = barnacle("reactivity", "evaluate", *sorted(tmp_path.iterdir()), "--json", tmp_path / "scores.json").err
    assert json.loads((tmp_path / "scores.json").read_text())["positions"] == count
    assert ("left out line 10 (REACTIVITY:2), whose reagent is CMCT" in said) == ("cmct" in names[0])


@pytest.mark.parametrize(
    ("lines", "letters", "values"),
    [
        ("SEQUENCE:1 AAAC\nREACTIVITY:1 1 2 3 4", "AAAC", [1, 2, 3, 4]),
        ("SEQUENCE 1 AAAC\nAREA_PEAK 1 1 2 3 4", "AAAC", [1, 2, 3, 4]),
        ("REACTIVITY:1 1 2 3 4\nANNOTATION_DATA:1\tname:no sequence:A\tsequence:CCCU", "CCCU", [1, 2, 3, 4]),
        ("ANNOTATION_DATA:1 mutation:G1A,C4U\nREACTIVITY:1 1 2 -999 nan", "AGAU", [1, 2, NAN, NAN]),
        ("ANNOTATION_DATA:1 mutation:GA(2:3)CU\nSEQPOS 3 2\nREACTIVITY:1 1 2", "GCUC", [NAN, 2, 1, NAN]),
        ("MUTPOS 2\nREACTIVITY:1 1 2 3 4", "GNAC", [1, NAN, 3, 4]),
        ("REACTIVITY:1 0 2 0 0\nREACTIVITY_ERROR:1 .1 .1 .1 0\nREACTIVITY:2 0 0 0 0", "GGAC", [0, 2, 0, NAN]),
        ("DATA_ANNOTATION:2 datatype:READS\nDATA:1 1 2 3 4\nDATA:2 9 9 9 9\nREADS:1 9 9 9 9", "GGAC", [1, 2, 3, 4]),
        ("ANNOTATION_DATA:1 mutation:A3del\nREACTIVITY:1 9 9 9 9\nREACTIVITY:2 1 2 3 4", "GGAC", [1, 2, 3, 4]),
        ("OFFSET 5\nREACTIVITY:1 0 0 0 0\nNAME b\nSEQUENCE UU\nSEQPOS U1 U2\nREACTIVITY:1 1 2", "UU", [1, 2]),
    ],
)
def test_rdat_as_its_versions_spell_it(tmp_path, lines, letters, values):
    (tmp_path / "a").write_text(f"RDAT_VERSION 0.34\nNAME a\nSEQUENCE GGAC\nANNOTATION modifier:DMS\n{lines}\n")
    (profile,) = read_profiles(tmp_path / "a")
    assert decode(profile.tokens) == letters
    np.testing.assert_array_equal(profile.values, values)


RNG = np.random.default_rng(0)
RNA = "".join(RNG.choice(list("ACGU"), 120))
PROFILE = np.append([NAN] * 12, RNG.exponential(0.45, 108)).round(4)


def as_rdat(values):
    return f"RDAT_VERSION 0.34\nSEQUENCE {RNA}\nANNOTATION modifier:2A3\nREACTIVITY:1 {' '.join(map(str, values))}\n"


def as_table(values):
    columns = ",".join(f"reactivity_{n:04}" for n in range(1, 121))
    return f"sequence,experiment_type,{columns}\n{RNA},2A3_MaP,{','.join(map(str, values))}\n"


def by_position(template, header=""):
    def text(values):
        filled = np.nan_to_num(values, nan=-999)
        return header + "".join(template.format(n=n + 1, base=RNA[n], value=filled[n]) + "\n" for n in range(120))

    return text


def as_xml(values):
    listed = ",".join(map(str, values)).replace("nan", "NaN")
    body = f'<transcript id="t"><sequence>\n{RNA.replace("U", "T")}\n</sequence><reactivity>\n{listed}\n</reactivity>'
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<data reactive="ACGT" tool="rf-norm">{body}</transcript></data>'


FORMATS = {
    "rdat": as_rdat,
    "table": as_table,
    "shape": by_position("{n}\t{value}"),
    "vienna": by_position("{n} {base} {value}"),
    "csv": by_position("{n},{value}", "position,reactivity\n"),
    "map": by_position("{n}\t{value}\t0.1\t{base}"),
    "shapemapper": by_position("{n}\t{base}\t7\t{value}", "Nucleotide\tSequence\tReactivity_profile\tNorm_profile\n"),
    "xml": as_xml,
    "positions": by_position("t,{n},{base},{value}", "sequence_id,position,base,reactivity_2A3\n"),
}


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_the_same_profile(tmp_path, form):
    (tmp_path / "t.data").write_text(FORMATS[form](PROFILE))
    (tmp_path / "all.fa").write_text(f">other\nACGU\n>t\n{RNA}\n")
    (profile,) = read_profiles(tmp_path / "t.data")
    probing = read_probing(tmp_path / "t.data", RNA)
    assert (decode(profile.tokens), profile.reagent, probing.reagent) == (RNA, "2A3", "SHAPE")
    np.testing.assert_allclose([profile.values, probing.values], [PROFILE] * 2, rtol=1e-6)
    with pytest.raises(InputError, match="the query's"):
        read_probing(tmp_path / "t.data", RNA[::-1][:100])


@pytest.mark.parametrize("factor", [0.03, 5000])
@pytest.mark.parametrize("form", FORMATS)
def test_raw_rates_and_counts_are_normalised(tmp_path, form, factor):
    (tmp_path / "t").write_text(FORMATS[form](PROFILE * factor))
    scale = np.nanpercentile(PROFILE, 90) if form in ("rdat", "table") else box_plot_scale(PROFILE)
    np.testing.assert_allclose(read_probing(tmp_path / "t", RNA).values, PROFILE / scale, rtol=1e-4)


@pytest.mark.parametrize("placeholder", [0, -1, -999, "NA"])
@pytest.mark.parametrize("form", ["rdat", "table"])
def test_placeholders_are_not_measurements(tmp_path, form, placeholder):
    spelled = "NaN" if (form, placeholder) == ("rdat", "NA") else placeholder
    (tmp_path / "t").write_text(FORMATS[form]([spelled] * 12 + PROFILE[12:].tolist()))
    np.testing.assert_allclose(read_probing(tmp_path / "t", RNA).values, PROFILE, rtol=1e-6)


def test_probing_is_placed_by_sequence_or_by_number(tmp_path):
    (tmp_path / "a.map").write_text(FORMATS["map"](PROFILE))
    np.testing.assert_allclose(read_probing(tmp_path / "a.map", RNA[30:90]).values, PROFILE[30:90], rtol=1e-6)
    np.testing.assert_allclose(read_probing(tmp_path / "a.map", f"GG{RNA}").values[2:], PROFILE, rtol=1e-6)
    (tmp_path / "b.shape").write_text("102 0.5\n104 1\n")
    np.testing.assert_array_equal(read_probing(tmp_path / "b.shape", "GGGGG", 101).values, [NAN, 0.5, NAN, 1, NAN])


def test_an_unstated_reagent_is_told_by_the_name_or_by_the_bases(tmp_path):
    dms = np.where(np.isin(list(RNA), ["A", "C"]), PROFILE, PROFILE / 10)
    for name, values, reagent in (("a", dms, "DMS"), ("a.DMS", PROFILE, "DMS"), ("a_1m7", dms, "SHAPE")):
        (tmp_path / f"{name}.shape").write_text(FORMATS["shape"](values))
        assert read_probing(tmp_path / f"{name}.shape", RNA).reagent == reagent


def test_a_shape_file_needs_its_sequence(tmp_path):
    (tmp_path / "a.2A3.shape").write_text(FORMATS["shape"](PROFILE))
    with pytest.raises(InputError, match=r"put a\.fasta beside it"):
        list(read_profiles(tmp_path / "a.2A3.shape"))
    (tmp_path / "given.txt").write_text(RNA)
    assert decode(next(read_profiles(tmp_path / "a.2A3.shape", sequences=[tmp_path / "given.txt"])).tokens) == RNA


def test_the_box_plot_scale_is_the_highest_tenth_less_the_outliers():
    assert box_plot_scale(np.arange(200.0)) == np.arange(159, 179).mean()
    assert box_plot_scale(np.append(np.arange(-100.0, 95), [900] * 5)) == np.arange(75, 95).mean()


@pytest.mark.parametrize(("count", "expected"), [(99, 189), (100, 183.5), (101, 184.5)])
def test_a_tenth_of_the_values_may_be_outliers_from_100_values_on(count, expected):
    """The threshold is 194, 189 and 190, and the 9, 10 and 10 values below it are averaged."""
    assert box_plot_scale(100.0 + np.arange(count)) == expected


def test_shapemappers_own_scale_is_kept(data):
    """Its A and C react five times as much as its G and U, so it is DMS."""
    (profile,) = read_profiles(data / "probing/cellfree_tmRNA_profile.txt")
    assert (profile.name, profile.reagent, profile.values[58]) == ("cellfree_tmRNA", "DMS", pytest.approx(0.29685))


def test_real_rates_are_normalised_and_empty_rows_left_out(data):
    profiles = list(read_profiles(data / "formats/TPPRSW_DMS_0000.rdat"))
    assert len(profiles) == 76
    assert np.nanpercentile([each.values for each in profiles], 90) == pytest.approx(1)


STARTS = [
    "",
    "RDAT_VERSION 0.4\nSEQUENCE GA\nANNOTATION modifier:DMS\n",
    HEADER,
    "1 0.5\n",
    "sequence_id,position,base\n",
    "<data>",
]
WORDS = [
    "REACTIVITY:1 ",
    "SEQPOS ",
    "SEQUENCE ",
    "ANNOTATION_DATA:1 ",
    "mutation:",
    "DMS",
    "GA",
    "1",
    "0",
    "-",
    "nan",
    *' ,\n"(.>',
]


@given(st.sampled_from(STARTS), st.lists(st.sampled_from(WORDS), max_size=14))
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, start, words):
    path = tmp_path_factory.getbasetemp() / "noise"
    path.write_text(start + "".join(words))
    for read in (read_profiles, read_sequences, partial(read_probing, query="GA"), partial(read_secondary, query="GA")):
        try:
            list(read(path))
        except InputError as error:
            assert str(error).startswith(str(path))

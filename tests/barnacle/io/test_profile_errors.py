import numpy as np
import pytest

from barnacle.io.profiles import read_profiles

SEQUENCE = "ACGU" * 10
FRACTIONS = np.linspace(0.1, 0.3, len(SEQUENCE))  # of each error in its value


def format_rows(header, row_format, values):
    rows = zip(range(1, len(SEQUENCE) + 1), SEQUENCE, values, values * FRACTIONS, strict=True)
    return header + "".join(row_format.format(*row) + "\n" for row in rows)


def format_profile(name, values):
    cells, errors = ([f"{value:.8f}" for value in row] for row in (values, values * FRACTIONS))
    columns = [f"reactivity_{kind}{number:04}" for kind in ("", "error_") for number in range(1, len(SEQUENCE) + 1)]
    return {
        "a.map": format_rows("", "{0}\t{2:.8f}\t{3:.8f}\t{1}", values),
        "named.csv": format_rows("position,base,stderr,reactivity\n", "{0},{1},{3:.8f},{2:.8f}", values),
        "a_profile.txt": format_rows("Nucleotide\tSequence\tReactivity_profile\tStd_err\n", "{}\t{}\t{}\t{}", values),
        "wide.csv": f"sequence,experiment_type,{','.join(columns)}\n{SEQUENCE},DMS,{','.join(cells + errors)}\n",
        "a.rdat": f"RDAT_VERSION 0.34\nNAME a\nSEQUENCE {SEQUENCE}\nANNOTATION modifier:DMS\n"
        f"REACTIVITY:1 {' '.join(cells)}\nREACTIVITY_ERROR:1 {' '.join(errors)}\n",
    }[name]


@pytest.mark.parametrize("name", ["a.map", "named.csv", "a_profile.txt", "wide.csv", "a.rdat"])
@pytest.mark.parametrize("scale", [1, 0.01], ids=["normalized", "raw"])
def test_errors_are_on_the_scale_of_their_values(tmp_path, name, scale):
    (tmp_path / name).write_text(format_profile(name, scale * np.random.default_rng(0).uniform(0.1, 1, len(SEQUENCE))))
    (profile,) = read_profiles(tmp_path / name, with_errors=True)
    assert profile.values.max() > 0.9
    np.testing.assert_allclose(profile.errors / profile.values, FRACTIONS, rtol=1e-3)


def test_errors_follow_their_positions_in_a_file_without_a_sequence(tmp_path):
    (tmp_path / "a.fasta").write_text(">a\nACGUA\n")
    (tmp_path / "a.shape").write_text("4 0.5 0.2\n2 0.9 0.1\n")
    (profile,) = read_profiles(tmp_path / "a.shape", with_errors=True)
    np.testing.assert_allclose(profile.errors, [np.nan, 0.1, np.nan, 0.2, np.nan])

import numpy as np
import polars as pl
import pytest
from support import EXAMPLE, context

from barnacle.io.structures import Residue, read_chain
from barnacle.surface.config import SurfaceConfig
from barnacle.surface.labels import surface_areas
from barnacle.surface.run import fit_surface


def test_the_area_of_atoms_far_apart_is_that_of_their_spheres():
    lone = Residue("A", 1, "", {f"C{n}": np.array([10.0 * n, 0, 0]) for n in range(20)})
    stub = Residue("A", 2, "", {"P": np.array([0, 50.0, 0])})
    np.testing.assert_allclose(surface_areas([lone, None, stub]), [20 * 4 * np.pi * (1.7 + 1.4) ** 2, np.nan, np.nan])


def test_the_anticodon_of_a_trna_is_exposed(data):
    areas = surface_areas(read_chain(data / "formats/1ehz.cif", "A"))
    assert areas[33] > np.median(areas) + 50


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_latents_beat_the_per_base_baseline(barnacle, data, tmp_path):
    header, *rows = (data / "coconet/families.tsv").read_text().splitlines()
    short = [row for row in rows if "\ttrain\t" in row and int(row.split("\t")[7]) < 85]
    (tmp_path / "list.tsv").write_text("\n".join([header, *short]))
    for name in ("alignments", "structures"):
        (tmp_path / name).symlink_to(data / "coconet" / name)
    result = fit_surface(SurfaceConfig(None, (tmp_path / "list.tsv",), ridge=0.3), tmp_path, context())
    assert result["validation.regression.spearman"] > result["validation.per_base.spearman"]
    barnacle("surface", EXAMPLE, "--model", tmp_path, "--out", tmp_path / "areas.tsv")
    assert pl.read_csv(tmp_path / "areas.tsv", separator="\t")["area"].is_between(80, 350).to_list() == [True] * 76

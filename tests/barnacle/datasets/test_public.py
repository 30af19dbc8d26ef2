import pytest
from support import CORPUS, EXAMPLE

from barnacle.contacts.labels import read_labelled
from barnacle.datasets import examples, public
from barnacle.io.families import read_families
from barnacle.io.profiles import read_profiles
from barnacle.io.structures import read_chain
from barnacle.surface.labels import surface_areas


def test_data_is_found_in_the_users_folder_unless_another_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("BARNACLE_DATA", "")
    rfam = tmp_path / "barnacle-rna" / public.RFAM
    rfam.parent.mkdir(parents=True)
    rfam.touch()
    assert public.found(public.RFAM, public.PDB_LIST) == (rfam,)
    monkeypatch.setenv("BARNACLE_DATA", str(tmp_path / "elsewhere"))
    assert public.found(public.RFAM) == ()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BARNACLE_CACHE", str(tmp_path))
    return tmp_path


def test_the_examples_are_those_of_the_checkout_and_can_be_read(cache):
    assert examples.example(examples.CORPUS).read_bytes() == CORPUS.read_bytes()
    assert examples.example(examples.ALIGNMENT).read_bytes() == EXAMPLE.read_bytes()
    assert examples.example(examples.PROFILES).is_relative_to(cache)
    assert len(list(read_profiles(examples.example(examples.PROFILES)))) == 120
    families = read_families([examples.example(examples.FAMILY_LIST)])
    assert {family.split for family in families} == {"train", "test"}
    assert all(read_labelled(family, 10)[1].contacts.any() for family in families)
    assert (surface_areas(read_chain(families[0].structure, "A")) > 0).all()

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from barnacle.datasets import rfam_index
from barnacle.datasets.aligning import read_unaligned
from barnacle.datasets.domains import families_like
from barnacle.datasets.public import RFAM
from barnacle.datasets.search import RfamSearch, is_shallow
from barnacle.datasets.simulation import CLOVERLEAF, simulate, stockholm_corpus
from barnacle.errors import InputError
from barnacle.io.alignments import read_alignment, read_alignments
from barnacle.rna.aligning import align_to_query
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, decode, encode
from barnacle.rna.kinship import related_rows

BASES = encode("ACGU")


@pytest.fixture
def rfam(tmp_path, monkeypatch):
    monkeypatch.setenv("BARNACLE_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "data/seeds.sto"
    path.parent.mkdir()
    path.write_text(stockholm_corpus(30, np.random.default_rng(0), range(60, 90), range(20, 30)))
    return path


def alone(*parts):
    return Alignment("query", np.concatenate(parts)[None])


def test_a_member_gets_its_familys_rows_and_structure_between_its_flanks(rfam):
    rng, seed = np.random.default_rng(0), list(read_alignments(rfam))[3]
    query = alone(rng.choice(BASES, 30), seed.tokens[0], rng.choice(BASES, 20))
    found, (placement,) = RfamSearch(rfam).with_relatives(query)
    assert (placement.name, placement.start, placement.stop) == (seed.name, 30, 30 + seed.length)
    assert placement.e_value < 1e-6
    assert f"{seed.name} at 130-{129 + seed.length}: {seed.depth} rows" in placement.described(first_number=100)
    np.testing.assert_array_equal(found.tokens, np.vstack([query.tokens, np.pad(seed.tokens, ((0, 0), (30, 20)))]))
    np.testing.assert_array_equal(found.with_columns(30 + np.arange(seed.length)).partners, seed.partners)
    assert is_shallow(query)
    assert not is_shallow(found)


def test_each_domain_is_placed_also_a_repeated_one_and_one_inside_another(rfam):
    outer, inner, repeated = (seed.tokens[0] for seed in list(read_alignments(rfam))[:3])
    spacer = np.random.default_rng(0).choice(BASES, 40)
    query = alone(repeated, spacer, outer[:35], inner, outer[35:], repeated)
    found, placements = RfamSearch(rfam).with_relatives(query)
    assert [each.name for each in placements] == ["simulated3", "simulated1", "simulated2", "simulated3"]
    assert (found.tokens[1:, len(repeated) + 5 : len(repeated) + 35] == GAP).all()
    assert related_rows(found.tokens).all()


def test_the_users_rows_and_structure_come_first(rfam):
    seed = next(read_alignments(rfam))
    own = Alignment("own", seed.tokens[:3], np.full(seed.length, UNPAIRED, np.int32))
    found, _ = RfamSearch(rfam).with_relatives(own)
    np.testing.assert_array_equal(found.tokens[:3], own.tokens)
    assert (found.name, found.depth, found.partners.max()) == ("own", 3 + seed.depth, UNPAIRED)


def test_shuffled_and_degenerate_sequences_find_nothing(rfam, monkeypatch):
    monkeypatch.setattr(rfam_index, "_CANDIDATES", 5)
    rng, search = np.random.default_rng(0), RfamSearch(rfam)
    shuffled = [rng.permutation(seed.tokens[0]) for seed in read_alignments(rfam)]
    for tokens in (*shuffled, *map(encode, ("A", "GC", "N" * 50, "A" * 200))):
        query = alone(tokens)
        assert search.with_relatives(query) == (query, ())


def test_the_filter_passes_the_right_family(rfam, monkeypatch):
    monkeypatch.setattr(rfam_index, "_CANDIDATES", 2)
    monkeypatch.setattr(rfam_index, "_CANDIDATES_PER_NT", 0)
    search = RfamSearch(rfam)
    for seed in read_alignments(rfam):
        assert families_like(search.index, seed.tokens[0]) == {seed.name}


def test_the_index_is_built_once_and_again_when_stale_or_damaged(rfam, tmp_path, capsys):
    def builds():
        query = alone(next(read_alignments(rfam)).tokens[0])
        assert RfamSearch(rfam).with_relatives(query)[1][0].name == "simulated1"
        return "indexing" in capsys.readouterr().err

    assert [builds(), builds()] == [True, False]
    (index,) = (tmp_path / "cache").rglob("*.h5")
    content = bytearray(index.read_bytes())
    content[len(content) // 2] ^= 1
    index.unlink()
    index.write_bytes(content)
    assert [builds(), builds()] == [True, False]
    rfam.write_text(stockholm_corpus(5, np.random.default_rng(1), range(60, 90), range(20, 30)))
    assert builds()
    assert list(rfam.parent.iterdir()) == [rfam]


def test_first_runs_may_race_and_the_cache_may_be_unusable(rfam, monkeypatch, capsys):
    with ThreadPoolExecutor(3) as pool:
        assert [len(index.names) for index in pool.map(rfam_index.RfamIndex.of, [rfam] * 3)] == [30] * 3
    monkeypatch.setenv("BARNACLE_CACHE", str(rfam / "cache"))
    assert RfamSearch(rfam).with_relatives(alone(next(read_alignments(rfam)).tokens[0]))[1]
    assert "set BARNACLE_CACHE" in capsys.readouterr().err


def test_yeast_trna_is_placed_in_rfam(data, tmp_path, monkeypatch):
    monkeypatch.setenv("BARNACLE_CACHE", str(tmp_path))
    query = read_alignment(data / "coconet/alignments/RF00005_1.fasta.gz")
    search = RfamSearch(data / RFAM)
    found, (placement,) = search.with_relatives(replace(query, tokens=query.tokens[:1]))
    assert placement.accession == "RF00005"
    assert found.depth > 900
    stems = {1: 72, 7: 66, 10: 25, 13: 22, 27: 43, 31: 39, 49: 65, 53: 61}
    assert {i: found.partners[i - 1] + 1 for i in stems} == stems
    np.testing.assert_array_equal(search.in_family(query.tokens[0], "RF00005").partners, found.partners)
    with pytest.raises(InputError, match="no family RF99999"):
        search.in_family(query.tokens[0], "RF99999")


def test_unaligned_relatives_are_aligned_and_strangers_set_aside(tmp_path):
    rng = np.random.default_rng(0)
    family = simulate("x", CLOVERLEAF, 40, rng).tokens
    flanked = (np.concatenate([rng.choice(BASES, rng.integers(30)), row[row != GAP]]) for row in family[1:])
    sequences = [*flanked, family[0], *rng.choice(BASES, (10, 80))]
    path = tmp_path / "relatives.fa"
    path.write_text("".join(f">s{n}\n{decode(each)}\n" for n, each in enumerate(sequences)))
    (tmp_path / "query.fa").write_text(f">q\n{decode(family[0])}\n")
    aligned = read_unaligned(path, "s39")
    paired = np.array(list(CLOVERLEAF)) != "."
    assert (aligned.tokens[:40] == family)[:, paired].mean() > 0.98
    assert related_rows(aligned.tokens).tolist() == [True] * 40 + [False] * 10
    np.testing.assert_array_equal(read_unaligned(path, tmp_path / "query.fa").tokens, aligned.tokens)


def test_aligning_makes_no_family_of_a_library():
    rng = np.random.default_rng(0)
    library = np.repeat(rng.choice(BASES, (1, 110)), 30, axis=0)
    library[2:, 25:85] = rng.choice(BASES, (28, 60))
    library[1, 30:80:7] = BASES[0]
    rows = align_to_query(library[0], list(library[1:]))
    np.testing.assert_array_equal(rows[:2], library[:2])
    assert (rows[2:] == GAP).all()


def test_a_lone_sequence_keeps_its_structure(tmp_path):
    (tmp_path / "one.fa").write_text(">q\nGGGAAACCC\n(((...)))\n")
    assert read_unaligned(tmp_path / "one.fa").partners.tolist() == [8, 7, 6, -1, -1, -1, 2, 1, 0]

import numpy as np
import pytest

from barnacle.datasets.simulation import CLOVERLEAF, simulate
from barnacle.io.alignments import read_alignment
from barnacle.rna.alphabet import GAP, encode
from barnacle.rna.kinship import related_rows
from barnacle.rna.rows import Pool, row_samples


def random_rows(rng, depth, length, letters="ACGU"):
    return rng.choice(encode(letters), (depth, length))


@pytest.mark.parametrize("letters", ["ACGU", "AAAAUUUUGC"])
@pytest.mark.parametrize(("relatives", "strangers"), [(0, 1), (0, 50), (20, 50), (20, 20000)])
def test_strangers_are_told_from_relatives_in_any_order(letters, relatives, strangers):
    rng = np.random.default_rng(0)
    family = np.repeat(random_rows(rng, 1, 90, letters), 1 + relatives, axis=0)
    changed = rng.random(family.shape) < 0.25
    family[changed] = rng.choice(encode(letters), changed.sum())
    order = np.append(0, 1 + rng.permutation(relatives + strangers))
    tokens = np.vstack([family, random_rows(rng, strangers, 90, letters)])[order]
    np.testing.assert_array_equal(related_rows(tokens), order <= relatives)


def test_a_distant_row_is_reached_through_nearer_ones():
    rng = np.random.default_rng(0)
    rows = [random_rows(rng, 1, 120)[0]]
    for step in range(6):
        rows.append(np.where(np.arange(120) % 6 == step, random_rows(rng, 1, 120)[0], rows[-1]))
    assert related_rows(np.stack(rows)).all()
    assert related_rows(np.stack([rows[0], rows[-1]])).tolist() == [True, False]


@pytest.mark.parametrize("designs", [5, 2000])
def test_common_ends_make_no_kinship_but_variants_of_one_design_stay(designs):
    rng = np.random.default_rng(0)
    library = np.repeat(random_rows(rng, 1, 110), designs + 2, axis=0)
    library[3:, 25:90] = random_rows(rng, designs - 1, 65)
    library[:, 70:82] = encode("AAAACCUUCGGG")  # a linker and a barcode's loop
    library[1, 50], library[2, 30:90:7] = GAP, encode("A")
    assert np.flatnonzero(related_rows(library)).tolist() == [0, 1, 2]


def test_fragments_stay_and_empty_rows_go():
    tokens = np.repeat(random_rows(np.random.default_rng(0), 1, 200), 4, axis=0)
    tokens[1, 40:], tokens[2] = GAP, GAP
    assert related_rows(tokens).tolist() == [True, True, False, True]


@pytest.mark.parametrize("subsampling", ["weighted", "uniform", "diverse"])
def test_strangers_change_no_weight_and_no_sample(subsampling):
    rng = np.random.default_rng(0)
    clean = simulate("x", CLOVERLEAF, 30, rng).tokens
    mixed = np.vstack([clean[:10], random_rows(rng, 50, 76), clean[10:]])
    pool, expected = Pool.of(mixed), Pool.of(clean)
    assert (pool.set_aside, expected.set_aside) == (50, 0)
    assert pool.weights.tolist() == expected.weights.tolist()
    np.testing.assert_array_equal(
        row_samples(mixed, pool, subsampling, 8, 2), row_samples(clean, expected, subsampling, 8, 2)
    )


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("faults/library5.fa", 1),
        ("faults/RF00634_plus_50_unrelated.fa", 1),
        ("coconet/alignments/RF00005_1.fasta.gz", 955),
    ],
)
def test_real_files(data, name, kept):
    assert related_rows(read_alignment(data / name).tokens).sum() == kept


def test_a_row_that_keeps_little_but_the_base_pairs_stays():
    query, covarying, broken = map(
        encode,
        (
            "GGCACGAGCUGAAAAGCUCGUGCCAUAGCGUCACCGUUCGCGGUGACGC",
            "GAGUGCAGGAGAAAUCCUGCACUCAUAUCCAGAGGGUUCGCCCUCUGGA",
            "GAGUGCAGGAGAAACACACAGCGCAUAUCCAGAGGGUUCGUACUGCAGU",
        ),
    )
    assert related_rows(np.stack([query, covarying])).all()
    assert related_rows(np.stack([query, broken])).tolist() == [True, False]

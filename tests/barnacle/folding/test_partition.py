import math
from functools import cache

import numpy as np
import pytest
import torch

from barnacle.folding.inference import fold
from barnacle.folding.partition import LONGEST, MAX_INTERIOR, TERMS, pair_probabilities, pairs_by_span
from barnacle.folding.storage import load_folding
from barnacle.rna.alphabet import encode
from barnacle.weights import SHIPPED_FOLDING


@cache
def structures(first, last):
    """Every nested structure on the stretch, as a list of its outermost pairs, each with what it encloses."""
    if last - first < 4:
        return [()]
    ending_in_a_pair = [
        (*before, (k, last, inside))
        for k in range(first, last - 3)
        for before in structures(first, k - 1)
        for inside in structures(k + 1, last - 1)
    ]
    return structures(first, last - 1) + ending_in_a_pair


def enumerated(scores, sizes, length):
    """The probabilities, by weighing each structure."""
    place = {pair: n for n, pair in enumerate(zip(*(x.tolist() for x in pairs_by_span(length, "cpu")), strict=True))}
    weight = {pair: dict(zip(TERMS, scores[n].exp(), strict=True)) for pair, n in place.items()}

    @cache
    def branches(pairs):
        return math.prod(weight[i, j]["opens_multiloop"] * closed(i, j, inside) for i, j, inside in pairs)

    @cache
    def closed(i, j, inside):
        total = weight[i, j]["closes_multiloop"] * branches(inside) + (0 if inside else weight[i, j]["hairpin"])
        if len(inside) == 1:
            k, m, _ = inside[0]
            left, unpaired = k - i - 1, k - i + j - m - 2
            loop = weight[i, j]["closes_interior"] * sizes[left, unpaired - 1].exp() * weight[k, m]["opens_interior"]
            total = total + (loop if unpaired else weight[i, j]["stack"]) * closed(*inside[0])
        return total

    def members(pairs):
        return [n for i, j, inside in pairs for n in (place[i, j], *members(inside))]

    every = structures(0, length - 1)
    weights = torch.stack([torch.as_tensor(branches(each), dtype=torch.float64) for each in every])
    holds = torch.zeros(len(every), len(place), dtype=torch.float64)
    for row, each in zip(holds, every, strict=True):
        row[members(each)] = 1
    return weights @ holds / weights.sum()


@pytest.mark.parametrize("length", [5, 9, 13])
def test_probabilities_and_their_gradients_are_those_of_all_structures(length):
    generator, pairs = torch.Generator().manual_seed(length), len(pairs_by_span(length, "cpu")[0])
    scores = torch.randn(pairs, len(TERMS), 2, dtype=torch.float64, generator=generator, requires_grad=True)
    sizes = torch.randn(MAX_INTERIOR + 1, MAX_INTERIOR, dtype=torch.float64, generator=generator, requires_grad=True)
    ours, expected = pair_probabilities(scores, sizes, length)[:, 1], enumerated(scores[..., 1], sizes, length)
    torch.testing.assert_close(ours, expected.float())
    direction = torch.randn(pairs, generator=generator)
    gradients = (
        torch.autograd.grad((x * direction).sum(), (scores, sizes), materialize_grads=True) for x in (ours, expected)
    )
    for found, exact in zip(*gradients, strict=True):  # a finite difference, so a few percent off
        torch.testing.assert_close(found, exact, rtol=0, atol=0.04 * exact.abs().max() + 1e-9)


@pytest.fixture(scope="module")
def network():
    return load_folding(SHIPPED_FOLDING)


def test_a_sequence_folds_the_same_in_any_batch(network):
    rng = np.random.default_rng(0)
    sequences = [encode("".join(rng.choice(list("ACGUN"), n, p=[0.24] * 4 + [0.04]))) for n in (1, 4, 5, 30, 77, 12)]
    for tokens, together in zip(sequences, fold(network, sequences), strict=True):
        torch.testing.assert_close(together, fold(network, [tokens])[0], atol=1e-5, rtol=0)
        assert together.sum(1).max() < 1 + 1e-5


@pytest.mark.parametrize(
    ("letters", "paired"),
    [
        ("G" * 298 + "UUCG" + "C" * 298, 0.97),
        ("GC" * 300, 0.9),
        ("GGGGCC" * 100, 0.5),
        ("A" * LONGEST, 0),
        ("N" * 600, 0),
    ],
)
def test_the_most_and_the_least_stable_long_sequences_stay_in_range(network, letters, paired):
    share = fold(network, [encode(letters)])[0].sum(1).mean()
    assert paired <= share <= (1.0001 if paired else 1e-6)


def test_the_shipped_network_finds_a_junction_and_an_interior_loop(network):
    structure = "((((((..((((.((....)).))))..(((((....)))))..))))))"
    (probabilities,) = fold(network, [encode("GGCAGCAAGCUCAGGUUCGCCAGAGCAACGGUCGAAAGACCGAAGCUGCC")])
    assert (
        "".join(".()"[(row.max() > 0.5) * (1 + (row.argmax() < i))] for i, row in enumerate(probabilities)) == structure
    )

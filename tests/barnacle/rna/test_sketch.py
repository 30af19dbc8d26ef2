import msgspec
import numpy as np

from barnacle.reactivity.similarity import relatives_of, resembles_the_library, sketch_of_library
from barnacle.rna.alphabet import encode
from barnacle.rna.similarity import resembles_a_chain, sketch_of_chain
from barnacle.rna.sketch import Sketch
from barnacle.rna.stretches import stretch_hashes

BASES = encode("ACGU")


def test_hashes_are_those_that_stored_sketches_hold():
    assert stretch_hashes(encode("GGCACGAGCUGA"), 12)[0].tolist() == [15004571395428631044]


def test_a_stored_sketch_knows_copies_variants_and_parts_and_no_strangers():
    rng = np.random.default_rng(0)
    chains, strangers = rng.choice(BASES, (2, 100, 150))
    stored = msgspec.json.encode(list(map(sketch_of_chain, chains)))
    assert len(stored) < 3 * chains.size
    sketch = msgspec.json.decode(stored, type=list[Sketch])
    variants = chains.copy()
    variants[:, ::16] = BASES[0]
    assert all(resembles_a_chain(chain, sketch) for chain in (*chains, *variants, *chains[:, 40:75]))
    assert not any(resembles_a_chain(chain, sketch) for chain in (*strangers, *strangers[:, :40]))
    assert not resembles_a_chain(chains[0], [sketch_of_chain(chains[0, :5])])


def test_a_librarys_relatives_are_found_by_their_designed_part_alone():
    rng = np.random.default_rng(0)
    library = rng.choice(BASES, (200, 130))
    library[:, :26], library[:, -22:] = library[0, :26], library[0, -22:]
    training, held = library[:150], library[150:]
    held[0], held[1, 30:55] = training[3], training[7, 60:85]
    lengths = np.full(200, 130)
    found = relatives_of(held.__getitem__, lengths[:50], training.__getitem__, lengths[:150])
    assert np.flatnonzero(found).tolist() == [3, 7]
    sketch = sketch_of_library(training.__getitem__, lengths[:150])
    assert all(resembles_the_library(tokens, sketch) for tokens in training)
    assert not any(resembles_the_library(tokens, sketch) for tokens in held[2:])

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from barnacle_kernels import Capacity, Packing, table

SHAPES = st.lists(st.tuples(st.integers(1, 300), st.integers(1, 300)), min_size=1, max_size=6)


@given(SHAPES)
def test_views_tile_the_buffers(shapes):
    packing = Packing.of(shapes)
    tokens, pairs = torch.arange(packing.capacity.tokens), torch.arange(packing.capacity.pairs)
    assert [tuple(view.shape) for view in packing.split_tokens(tokens)] == shapes
    assert torch.equal(torch.cat([view.flatten() for view in packing.split_tokens(tokens)]), tokens)
    assert [int(view[0, 0]) for view in packing.split_maps(pairs)] == packing.table[:-1, table.PAIR].tolist()


@given(SHAPES)
def test_scratch_buffers_hold_any_batch_of_a_capacity(shapes):
    packing = Packing.of(shapes)
    sizes = packing.capacity.tokens, packing.capacity.pairs
    assert packing.table[-1, table.PADDED] <= table.padded_size(*sizes)
    assert packing.table[-1, table.PARTIAL] <= table.partial_size(*sizes)


@pytest.mark.parametrize("shapes", [[], [(0, 3)], [(2, 6)], [(3, 1)], [(1, 1)] * 3])
def test_what_does_not_fit_is_refused(shapes):
    with pytest.raises(ValueError, match="batch"):
        Packing.of(shapes, Capacity(tokens=10, pairs=100, families=2, depth=2))

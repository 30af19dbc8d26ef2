"""Tied row attention and column attention, on packed, ragged batches of alignments or on dense ones."""

from barnacle_kernels.attention import Backend, RowAttention, column_attention, tied_row_attention
from barnacle_kernels.dense import dense_column_attention, dense_row_attention
from barnacle_kernels.fair_esm import swap_into_fair_esm
from barnacle_kernels.modules import ColumnAttention, TiedRowAttention
from barnacle_kernels.packing import Capacity, Packing, Shape
from barnacle_kernels.tuning import pinned, tune

__all__ = [
    "Backend",
    "Capacity",
    "ColumnAttention",
    "Packing",
    "RowAttention",
    "Shape",
    "TiedRowAttention",
    "column_attention",
    "dense_column_attention",
    "dense_row_attention",
    "pinned",
    "swap_into_fair_esm",
    "tied_row_attention",
    "tune",
]

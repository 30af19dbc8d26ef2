"""Cutting a packed batch into pieces, and moving a piece between the token buffers and dense matrices."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from barnacle_kernels.packing import Shape
from barnacle_kernels.table import ceil_div

# Elements of Q, K, V and the map in one piece, for each thread. A GPU wants few, large launches instead.
_CPU_PIECE = 2**20
_GPU_PIECE = 2**28
_SLAB_WIDTH = 2048  # channels of folded rows that a CPU multiplies at a time
_IN_PLACE_HEAD = 2**14  # elements of one head's columns, from which a call for each head beats copying them all
_TINY_PRODUCT = 400  # below this many multiplications a matrix, torch.bmm leaves BLAS for a scalar loop
_CACHE_LINE = 64  # bytes
_WORDS = {8: torch.int64, 16: torch.complex128}


class Piece(NamedTuple):
    """`batch * heads` attentions over `positions`, each with `fold` tokens folded into its width."""

    token: int
    pair: int
    batch: int
    batch_step: int  # all steps are in tokens
    positions: int
    position_step: int
    fold: int
    fold_step: int
    head: int = 0
    heads: int = 0
    interleaved: bool = False  # whether the matrices lie with the batch innermost in memory

    def tokens(self, buffer: Tensor) -> Tensor:
        """The view [batch, heads, positions, fold, head_dim] of a buffer [tokens, heads, head_dim]."""
        token, head, channel = buffer.stride()
        return buffer.as_strided(
            (self.batch, self.heads, self.positions, self.fold, buffer.shape[2]),
            (self.batch_step * token, head, self.position_step * token, self.fold_step * token, channel),
            buffer.storage_offset() + self.token * token + self.head * head,
        )

    def maps(self, buffer: Tensor) -> Tensor:
        """The view [batch, heads, positions, positions] of a buffer [heads, pairs]."""
        head, pair = buffer.stride()
        return buffer.as_strided(
            (self.batch, self.heads, self.positions, self.positions),
            (self.positions**2 * pair, head, self.positions * pair, pair),
            buffer.storage_offset() + self.pair * pair + self.head * head,
        )

    def gather(self, buffer: Tensor) -> Tensor:
        """Matrices [batch * heads, positions, fold * head_dim]: a view where strides allow one, and else a copy."""
        if self.interleaved:
            matrices = self.tokens(buffer).permute(2, 3, 4, 1, 0).contiguous()
            return matrices.view(self.positions, -1, self.heads * self.batch).permute(2, 0, 1)
        words = _as_words(buffer)
        matrices = self.tokens(words).reshape(self.batch * self.heads, self.positions, -1)
        return matrices if words is buffer else matrices.contiguous().view(buffer.dtype)

    def scatter(self, buffer: Tensor, matrices: Tensor) -> None:
        """The inverse of `gather`."""
        if self.interleaved:
            self.tokens(buffer).copy_(self.unbatch(matrices).unsqueeze(3))
            return
        words = _as_words(buffer)
        target = self.tokens(words)
        target.copy_((matrices if words is buffer else matrices.view(words.dtype)).view(target.shape))

    def unbatch(self, matrices: Tensor) -> Tensor:
        """The view [batch, heads, positions, width] of matrices [batch * heads, positions, width]."""
        if self.interleaved:
            return matrices.view(self.heads, self.batch, self.positions, -1).transpose(0, 1)
        return matrices.view(self.batch, self.heads, self.positions, -1)


def _as_words(buffer: Tensor) -> Tensor:
    """A narrow head as one wide element, which a CPU copies three times as fast as its channels."""
    size = buffer.shape[2] * buffer.itemsize
    if size not in _WORDS or not buffer.is_cpu or buffer.stride(2) != 1:
        return buffer
    aligned = not buffer.data_ptr() % size and not any(
        step % buffer.shape[2] for step in (*buffer.stride()[:2], buffer.storage_offset())
    )
    return buffer.view(_WORDS[size]) if aligned else buffer


def pieces(shapes: tuple[Shape, ...], rows: bool, q: Tensor) -> list[list[Piece]]:
    """Each piece of the batch, as its slabs: runs of its folded rows, whose products add up to its logits."""
    return _pieces(shapes, rows, q.shape[1], q.shape[2], q.itemsize, torch.get_num_threads() if q.is_cpu else 0)


@lru_cache(maxsize=16)  # every block of a model asks for the same pieces
def _pieces(
    shapes: tuple[Shape, ...], rows: bool, heads: int, head_dim: int, itemsize: int, threads: int
) -> list[list[Piece]]:
    whole = []
    token = pair = 0
    for (depth, length), equal in groupby(shapes):
        count, size = len(list(equal)), depth * length
        if rows:
            whole.append(Piece(token, pair, count, size, length, 1, depth, length))
        else:
            tiny = bool(threads) and depth * depth * head_dim < _TINY_PRODUCT
            column = Piece(token, 0, length, 1, depth, length, 1, 0, interleaved=tiny)
            whole += [column._replace(token=token + n * size) for n in range(count)]
        token += count * size
        pair += count * length * length
    return [slabs for attention in whole for slabs in _cut(attention, heads, head_dim, itemsize, threads)]


def _cut(whole: Piece, heads: int, head_dim: int, itemsize: int, threads: int) -> Iterator[list[Piece]]:
    fold = _even(whole.fold, _SLAB_WIDTH // head_dim) if threads else whole.fold
    budget = _CPU_PIECE * threads or _GPU_PIECE
    attentions = max(1, budget // (whole.positions * (whole.positions + 3 * fold * head_dim)))
    if fold * head_dim >= whole.positions:  # the tokens outweigh the map, so read whole cache lines of them
        attentions = max(attentions, _CACHE_LINE // (head_dim * itemsize))
    large = min(whole.batch, attentions) * whole.positions * head_dim >= _IN_PLACE_HEAD * threads
    wide = head_dim >= 16 and whole.positions <= 2 * head_dim  # else the copies are little beside the map
    in_place = threads and large and wide and whole.fold == 1 and not whole.interleaved
    head_count = 1 if in_place else _even(heads, attentions)
    batch = _even(whole.batch, attentions // head_count)
    for first in range(0, whole.batch, batch):
        for head in range(0, heads, head_count):
            yield [
                whole._replace(
                    token=whole.token + first * whole.batch_step + row * whole.fold_step,
                    pair=whole.pair + first * whole.positions**2,
                    batch=min(batch, whole.batch - first),
                    fold=min(fold, whole.fold - row),
                    head=head,
                    heads=min(head_count, heads - head),
                )
                for row in range(0, whole.fold, fold)
            ]


def _even(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return ceil_div(total, ceil_div(total, max(1, most)))

"""Which kernels run, in which order, on which buffers."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from barnacle_kernels import table as fields
from barnacle_kernels.call import Call, split_qkv
from barnacle_kernels.dropout import threshold
from barnacle_kernels.triton_path.candidates import candidates, default_setting
from barnacle_kernels.triton_path.common import clear_unused
from barnacle_kernels.triton_path.launching import launch
from barnacle_kernels.triton_path.row_products import map_mix, map_product
from barnacle_kernels.triton_path.row_softmax import map_softmax, map_softmax_backward
from barnacle_kernels.triton_path.shallow_columns import shallow_backward, shallow_forward
from barnacle_kernels.triton_path.streaming import (
    streaming_backward_keys,
    streaming_backward_queries,
    streaming_forward,
)
from barnacle_kernels.tuning.choices import TUNER, Choice, SizeClass


class Options(NamedTuple):
    """A `Call` as plain values, which a registered operator can take. Of the batch it has only the capacity."""

    rows: bool
    keep_logits: bool
    pairs: int
    depth: int  # no alignment is deeper
    padded: bool
    scale: float
    dropout: float

    @staticmethod
    def of(call: Call) -> "Options":
        room, padded = call.packing.capacity, call.packing.padded
        scale, dropout = float(call.scale), float(call.dropout)  # a launch takes no other kind of number
        return Options(call.rows, call.keep_logits, room.pairs, room.depth, padded, scale, dropout)

    @property
    def stores_map(self) -> bool:
        """At depth 1 the map is larger than Q, so it is stored only for a caller who wants it."""
        return self.rows and (self.keep_logits or self.depth > 1)

    @property
    def streams(self) -> bool:
        return not self.stores_map if self.rows else self.depth > fields.SHALLOW_TILE


def forward_buffers(projection: Tensor, options: Options) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the logits, and what the backward needs: the maps before and after dropout, or the log-sum-exp."""
    tokens, heads, head_dim = projection.shape[0], *projection.shape[-2:]
    if options.stores_map:
        saved = projection.new_empty(2 if options.dropout else 1, heads, fields.padded_size(tokens, options.pairs))
    else:
        saved = projection.new_empty(heads, tokens if options.streams else 0, dtype=torch.float32)
    logits = projection.new_empty(heads, options.pairs if options.keep_logits else 0, dtype=torch.float32)
    return projection.new_empty(tokens, heads, head_dim), logits, saved


def backward_buffers(projection: Tensor, bias_dtype: torch.dtype | None, options: Options) -> tuple[Tensor, Tensor]:
    """The gradients of Q, K and V, and of a bias that wants one."""
    tokens, heads, head_dim = projection.shape[0], *projection.shape[-2:]
    d_bias = projection.new_empty(heads, options.pairs if bias_dtype else 0, dtype=bias_dtype)
    return projection.new_empty(tokens, 3, heads, head_dim), d_bias


@cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


class Schedule:
    """One call of an operator, with the tuner's choice for its size class."""

    def __init__(
        self, projections: Sequence[Tensor], table: Tensor, seed: Tensor | None, biased: bool, options: Options
    ) -> None:
        projections = [_token_major(x) for x in projections]
        if len({x.stride() for x in projections}) > 1:
            projections = [x.clone(memory_format=torch.contiguous_format) for x in projections]
        q, k, v = split_qkv(projections)
        # Triton knows a pointer's alignment only if it is 16 bytes, so packed K and V are reached from Q.
        starts, part = ((q, q, q), projections[0].stride(1)) if len(projections) == 1 else ((q, k, v), 0)
        self._qkv = (*starts, q.stride(0), part, q.stride(1))
        self.q, self.k, self.v, self.options = q, k, v, options
        self.tokens, self.heads, self.head_dim = q.shape
        self.families = table.shape[0] - 1
        self.size_class = SizeClass.of(q.shape, q.dtype, self.families, biased, options)
        self.choice: Choice = TUNER.choice(self.size_class, q.device)
        self._extent = (self.size_class, self.tokens, self.families, options.depth, multiprocessors(q.device))
        self._batch = (table, self.families)
        self._boost = 1 / (1 - options.dropout)
        self._softmax = (options.scale, seed, threshold(options.dropout))

    def forward(self, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Fills `forward_buffers`."""
        options, bias = self.options, _dense(bias)
        output, logits, saved = forward_buffers(self.q, options)
        wanted = logits if options.keep_logits else None
        with torch.cuda.device_of(self.q):  # Triton launches on the current device
            if options.stores_map:
                partial, probabilities, kept = self._product(self.q, self.k), saved[0], saved[-1]
                maps = (bias, wanted, options.pairs, probabilities, kept, kept.shape[1])
                self._run(map_softmax, partial, partial.shape[1], *maps, *self._softmax)
                self._mix(kept, self.v, output, self._boost, 0.0, transpose=False)
            if not options.rows:
                self._run(shallow_forward, *self._qkv, output, bias, *self._softmax, self._boost)
            if options.streams:
                buffers = (*self._qkv, output, bias, options.pairs, saved, self.tokens)
                self._run(streaming_forward, *buffers, *self._softmax, self._boost, ROWS=options.rows)
            self._clear_unused(output, wanted)
        return output, logits, saved

    def backward(
        self,
        d_output: Tensor,
        d_logits: Tensor | None,
        bias_dtype: torch.dtype | None,
        saved: Tensor,
        bias: Tensor | None,
        output: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Fills `backward_buffers`. A stored map needs no `bias`, and only streaming needs the `output`."""
        options, bias, d_output = self.options, _dense(bias), _token_major(d_output)
        d_qkv, d_bias = backward_buffers(self.q, bias_dtype, options)
        wanted = d_bias if bias_dtype else None
        tokens = (*self._qkv, *_strided(d_output), d_qkv)
        with torch.cuda.device_of(self.q):
            if options.stores_map:
                self._map_backward(d_output, _dense(d_logits), saved[0], saved[-1], d_qkv, wanted)
            if not options.rows:
                self._run(shallow_backward, *tokens, bias, *self._softmax, self._boost)
            if options.streams:
                rest = (bias, options.pairs, saved, torch.empty_like(saved), self.tokens, *self._softmax, self._boost)
                self._run(streaming_backward_queries, *tokens, output, wanted, *rest, ROWS=options.rows)
                self._run(streaming_backward_keys, *tokens, *rest, ROWS=options.rows)
            self._clear_unused(d_qkv, wanted)
        return d_qkv, d_bias

    def launch(self, kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        launch(kernel, programs, arguments, constants)

    def _map_backward(
        self,
        d_output: Tensor,
        d_logits: Tensor | None,
        probabilities: Tensor,
        kept: Tensor,
        d_qkv: Tensor,
        d_bias: Tensor | None,
    ) -> None:
        d_q, d_k, d_v = d_qkv.unbind(1)
        partial, d_map = self._product(d_output, self.v), torch.empty_like(kept)
        self._mix(kept, d_output, d_v, self._boost, 0.0, transpose=True)  # while dO is still in L2
        maps = (d_logits, d_bias, self.options.pairs, probabilities, kept, d_map, d_map.shape[1])
        self._run(map_softmax_backward, partial, partial.shape[1], *maps, self._boost)
        self._mix(d_map, self.k, d_q, self.options.scale, -0.5, transpose=False)
        self._mix(d_map, self.q, d_k, self.options.scale, -0.5, transpose=True)

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        partial = left.new_empty(self.heads, fields.partial_size(self.tokens, self.options.pairs), dtype=torch.float32)
        self._run(map_product, *_strided(left), *_strided(right), partial, partial.shape[1])
        return partial

    def _mix(
        self, maps: Tensor, source: Tensor, target: Tensor, scale: float, depth_power: float, transpose: bool
    ) -> None:
        buffers = (maps, maps.shape[1], *_strided(source), target, target.stride(0))
        self._run(map_mix, *buffers, scale, depth_power, TRANSPOSE=transpose)

    def _clear_unused(self, tokens: Tensor, pairs: Tensor | None) -> None:
        if not self.options.padded:
            return
        programs = 2 * multiprocessors(self.q.device)
        self.launch(clear_unused, programs, tokens, *self._batch, self.tokens, tokens.stride(0), 1, FIELD=fields.TOKEN)
        if pairs is not None:
            self.launch(clear_unused, programs, pairs, *self._batch, pairs.shape[1], 1, self.heads, FIELD=fields.PAIR)

    def _run(self, kernel: Any, *arguments: Any, **constants: Any) -> None:
        name = kernel.__name__
        setting = tuple(self.choice.get(name) or default_setting(name, self.size_class))
        programs, by_head, compiled = _grid(name, setting, *self._extent)
        if programs:
            self.launch(kernel, programs, *arguments, *self._batch, by_head, **constants, **compiled)


@lru_cache(2**12)
def _grid(
    kernel: str, setting: tuple[int, ...], size: SizeClass, tokens: int, families: int, depth: int, processors: int
) -> tuple[int, int, dict[str, int]]:
    """For a `Setting`: the number of programs, the order of their tasks, and the kernel's constants."""
    index, per_multiprocessor, by_head = setting
    tiling, compiled = candidates(kernel, size)[index]
    if size.layout == "uniform":
        items = families * tiling.items(depth, tokens // (families * depth))
    else:  # only the table knows, and the host does not wait for it
        items = families + tokens // fields.SOFTMAX_ROWS
    tasks = items * (size.heads // compiled.get("GROUP", 1))
    constants = {"H": size.heads, "D": size.head_dim, "ITEM": fields.ITEM_FIELDS[tiling], **compiled}
    return min(tasks, per_multiprocessor * processors), by_head, constants


def _token_major(tensor: Tensor) -> Tensor:
    """Any slice of a wider projection is read in place. Other layouts have strides that change with the batch."""
    strides = tensor.stride()
    in_place = strides[-1] == 1 and strides[0] == max(strides)
    return tensor if in_place else tensor.clone(memory_format=torch.contiguous_format)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def _strided(tensor: Tensor) -> tuple[Any, ...]:
    return tensor, *tensor.stride()[:-1]

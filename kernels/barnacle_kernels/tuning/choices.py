"""What the tuner chose, by card and size class: in this process, in Triton's cache, or pinned by a run."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from math import isqrt
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
from torch import Tensor

from barnacle_kernels.call import Call, needs_gradients

if TYPE_CHECKING:
    from barnacle_kernels.triton_path.schedules import Options

Choice = dict[str, Any]
"""A `Setting` under each kernel's name, and the quickest backend under "training" and "inference". What is absent
has its default."""
Choices = dict[str, Choice]
"""By card, versions and size class. It is plain JSON."""
Timer = Callable[[Callable[[], object]], float]

SECONDS = 100.0  # that a process may spend on tuning
_SECONDS_A_CLASS = 55.0  # so that rows leave time for columns


class SizeClass(NamedTuple):
    """Calls that are alike enough to share a choice. Sizes are rounded up to a power of two, tokens to one of four."""

    rows: bool
    dtype: torch.dtype
    heads: int
    head_dim: int
    layout: Literal["uniform", "ragged", "padded"]
    depth: int
    length: int  # the root mean square
    tokens: int
    bias: bool
    logits: bool
    dropout: bool

    @staticmethod
    @lru_cache(2**10)
    def of(shape: torch.Size, dtype: torch.dtype, families: int, bias: bool, options: "Options") -> "SizeClass":
        """`shape` and `dtype` are a projection's."""
        tokens, heads, head_dim = shape[0], *shape[-2:]
        # By Cauchy-Schwarz, the tokens reach this bound only if all alignments have one shape.
        uniform = tokens**2 == options.depth**2 * families * options.pairs
        return SizeClass(
            options.rows,
            dtype,
            heads,
            head_dim,
            "padded" if options.padded else "uniform" if uniform else "ragged",
            _round_up(options.depth, 1),
            _round_up(isqrt(options.pairs // families), 1),
            _round_up(tokens, 2),
            bias,
            options.keep_logits,
            options.dropout > 0,
        )


def _round_up(size: int, bits: int) -> int:
    """To a power of 2**bits."""
    exponent = max(size - 1, 0).bit_length()
    return 1 << (exponent + -exponent % bits)


@cache
def _card(device: torch.device) -> str:
    """All that a timing depends on besides the call. The slices of a divided card differ in their multiprocessors."""
    import triton

    package = Path(__file__).parent.parent
    sources = b"".join(path.read_bytes() for path in sorted(package.glob("triton_path/*.py")))
    name = device.type
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        name = f"{card.name} with {card.multi_processor_count} SMs"
    versions = f"torch {torch.__version__}, triton {triton.__version__}"
    return f"{name}, {versions}, kernels {hashlib.sha256(sources).hexdigest()[:12]}"


@cache
def _key(size: SizeClass, device: torch.device) -> str:
    return f"{_card(device)}: " + " ".join(f"{name}={value}" for name, value in size._asdict().items())


def _stored(key: str) -> Any:
    """The key's folder in Triton's cache. It replaces files whole, so processes can share it."""
    from triton.runtime.cache import get_cache_manager

    return get_cache_manager(hashlib.sha256(key.encode()).hexdigest())


@dataclass
class Tuner:
    """Its state is the process's and not a thread's, since autograd runs a card's backward pass in another thread."""

    timer: Timer | None = None  # by default CUDA events, and no tuning elsewhere
    seconds_left: float = SECONDS
    stores_choices: bool = True  # in Triton's cache; false in a process whose timings are disturbed by others
    known: dict[str, Choice | None] = field(default_factory=dict)  # None where nothing is cached
    fixed: Choices | None = None  # inside `pinned`
    collected: Choices | None = None  # inside `tune`

    def choice(self, size: SizeClass, device: torch.device) -> Choice:
        """Never tunes, so it is safe in a compiled or captured graph."""
        key = _key(size, device)
        if self.fixed is not None:
            return self.fixed.get(key, {})
        if key not in self.known:
            self.known[key] = None
            if self.tunes(device) and (path := _stored(key).get_file("choice.json")):
                with suppress(ValueError):  # a damaged file is tuned again
                    self.known[key] = json.loads(Path(path).read_text())
        return self.known[key] or {}

    def backend(self, projections: Sequence[Tensor], bias: Tensor | None, call: Call) -> str:
        """The quickest backend for an eager call, after tuning its class if that is due."""
        from barnacle_kernels.triton_path.schedules import Options

        first, training = projections[0], needs_gradients(projections, bias)
        device = first.device
        size = SizeClass.of(
            first.shape, first.dtype, call.packing.capacity.families, bias is not None, Options.of(call)
        )
        choice = self.choice(size, device)
        if self.fixed is None and self.tunes(device):
            key = _key(size, device)
            due = self.known[key] is None and (training or self.collected is not None) and self.seconds_left > 0
            if due and not (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
                choice = self._search(key, projections, bias, call)
            if self.collected is not None:
                self.collected[key] = choice
        return choice.get("training" if training else "inference", "triton")

    def tunes(self, device: torch.device) -> bool:
        return device.type == "cuda" or self.timer is not None

    def _search(self, key: str, projections: Sequence[Tensor], bias: Tensor | None, call: Call) -> Choice:
        from barnacle_kernels.tuning.search import Search, gpu_time

        start = monotonic()
        choice = self.known[key] = {}
        search = Search(choice, self.timer or gpu_time, start + min(self.seconds_left, _SECONDS_A_CLASS))
        # A search that was cut short is not stored. The next process finds its kernels compiled, and gets further.
        if search.run(projections, bias, call) and self.stores_choices:
            _stored(key).put(json.dumps(choice), "choice.json", binary=False)
        self.seconds_left -= monotonic() - start
        return choice


TUNER = Tuner()


def needs_tuning(choices: Choices, device: torch.device) -> bool:
    """Whether the device can be tuned, and none of the choices is for its card and these versions."""
    return TUNER.tunes(device) and not any(key.startswith(f"{_card(device)}: ") for key in choices)


@contextmanager
def tune() -> Iterator[Choices]:
    """Tune the class of every eager call in the block, with gradients or without, and collect the choices.

    The block has the whole time limit anew.
    """
    collected: Choices = {}
    before = TUNER.fixed, TUNER.collected
    TUNER.fixed, TUNER.collected, TUNER.seconds_left = None, collected, SECONDS
    try:
        yield collected
    finally:
        TUNER.fixed, TUNER.collected = before


@contextmanager
def pinned(choices: Choices) -> Iterator[None]:
    """Use these choices in the block and the defaults for all else, whatever is cached. Nothing is tuned."""
    before, TUNER.fixed = TUNER.fixed, choices
    try:
        yield
    finally:
        TUNER.fixed = before

"""The shapes that are timed, and the least work that each needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from barnacle_kernels.packing import Capacity
from barnacle_kernels.table import PADDED as PADDED_FIELD
from barnacle_kernels.table import PARTIAL as PARTIAL_FIELD
from barnacle_kernels.table import SHALLOW_TILE, build_table

# A random draw of Rfam 14.9's seed alignments, cropped as the paper does, that fills a pack of 20,480 tokens.
RFAM_PACK = (
    *((19, 83), (25, 144), (2, 28), (10, 87), (11, 100), (3, 105), (3, 86), (3, 84), (2, 90), (3, 96), (2, 78)),
    *((2, 154), (4, 178), (3, 88), (2, 82), (28, 174), (3, 47), (3, 95), (14, 84), (2, 71), (2, 75), (3, 67)),
    *((12, 92), (5, 126), (4, 204)),
)


@dataclass(frozen=True)
class Case:
    name: str
    shapes: Sequence[tuple[int, int]]
    heads: int = 12
    head_dim: int = 64
    bias: bool = False

    @property
    def size(self) -> Capacity:
        return Capacity.of(self.shapes)

    @property
    def ragged(self) -> bool:
        return len(set(self.shapes)) > 1

    def operations(self, operator: str, backward: bool) -> float:
        """Floating-point operations of the matrix products: two forward, and four more backward."""
        scores = sum(depth * length * (length if operator == "row" else depth) for depth, length in self.shapes)
        return (12 if backward else 4) * scores * self.heads * self.head_dim

    def least_bytes(self, backward: bool, itemsize: int) -> float:
        """Q, K and V in and O out; backward also Q, K, V and dO in and three gradients out. A bias likewise."""
        tensor, bias = self.size.tokens * self.head_dim, self.size.pairs * self.bias
        return self.heads * itemsize * ((11 * tensor + 3 * bias) if backward else (4 * tensor + bias))

    def schedule_bytes(self, operator: str, backward: bool, itemsize: int) -> float:
        """What the Triton schedule moves, if each kernel reads and writes each of its buffers once."""
        tensor = self.size.tokens * self.heads * self.head_dim * itemsize
        bias = self.size.pairs * self.heads * itemsize * self.bias
        if operator == "column" and self.size.depth <= SHALLOW_TILE:
            return (11 if backward else 4) * tensor
        if operator == "column" or self.size.depth == 1:  # streamed: its backward is two kernels of six tensors
            return 16 * tensor + 4 * bias if backward else 4 * tensor + bias
        totals = build_table(self.shapes, len(self.shapes))[-1].tolist()
        partial = 4 * self.heads * totals[PARTIAL_FIELD]
        probabilities = itemsize * self.heads * totals[PADDED_FIELD]
        forward = 4 * tensor + 2 * partial + 2 * probabilities + bias
        return forward + backward * (8 * tensor + 2 * partial + 5 * probabilities + bias)


def cases(quick: bool, gpu: bool) -> list[Case]:
    """A CPU gets two heads of the large cases. Heads are independent, so time scales with their number."""
    small = [
        Case("typical", [(5, 95)]),
        Case("awkward", [(37, 111)], heads=5, head_dim=24),
        Case("small-preset", [(12, 200)], heads=4, head_dim=8),
    ]
    large = [Case("paper", [(50, 400)]), Case("rfam-packed", RFAM_PACK)]
    if quick:
        short = Case("reactivity-8x206-bias", [(1, 206)] * 8, heads=6, head_dim=32, bias=True)
        return [*small, *(case if gpu else replace(case, heads=1) for case in large), short]
    large += [Case("deep", [(1024, 128)]), Case("long", [(16, 2048)])]
    reactivity = [
        Case(f"reactivity-{count}x{length}{'-bias' * bias}", [(1, length)] * count, 6 if gpu else 2, 32, bias)
        for count, length in ((128, 206), (32, 457))
        for bias in (False, True)
    ]
    return [*small, *(case if gpu else replace(case, heads=2) for case in large), *reactivity]

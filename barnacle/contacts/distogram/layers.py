"""The full-resolution layers of the pair track. Each reads the pair state z, [length, length, width], and returns an
update to it. `base_pairs` is the current guess at their probabilities, a symmetric [length, length]. Both may have a
batch dimension in front.

The attributes' names are those of the stored weights.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, pad

RESISTANCE_PLANES = 4
_MAX_RESISTANCE = 30.0  # backbone steps; training sees few longer paths
_POOLED, _SPAN, _HIDDEN, _PRODUCTS = 16, 5, 48, 8
_MIN_HAIRPIN = 3  # the least j - i of a base pair


def resistance_distances(base_pairs: Tensor, positions: Tensor) -> Tensor:
    """R[i, j] = G[i, i] + G[j, j] - 2 G[i, j], where G inverts the Laplacian of the backbone and the base pairs.

    It is the mean squared distance of i and j in a Gaussian network model. One graph trusts all likely pairs and
    one only the sure ones, and each is given on two scales: [length, length, RESISTANCE_PLANES].
    """
    backbone = torch.diag_embed(1 / positions.diff(), 1)
    edges = backbone + backbone.mT + torch.stack([2 * base_pairs, 8 * base_pairs.square()]).float()
    laplacian = edges.sum(-1).diag_embed() - edges
    inverse = _inverse(laplacian + 1 / positions.shape[-1])  # the constant makes it invertible, and cancels in R
    own = inverse.diagonal(dim1=-2, dim2=-1)
    resistance = (own[..., None, :] + own[..., None] - 2 * inverse).clamp(0, _MAX_RESISTANCE)
    return torch.cat([resistance.log1p() - 1.5, 2 * (-resistance / 2).exp()]).movedim(0, -1)


def _inverse(matrices: Tensor) -> Tensor:
    if matrices.is_cuda:
        return torch.linalg.inv_ex(matrices).inverse  # unlike inv, it does not wait for the GPU
    # MKL's batched LU fails on large matrices once the number of threads has been set.
    return torch.stack([torch.linalg.inv_ex(each).inverse for each in matrices.flatten(0, -3)]).view_as(matrices)


def offsets_of(positions: Tensor) -> Tensor:
    """j - i along the backbone, [length, length]."""
    return positions[..., None, :] - positions[..., None]


def over_pairs(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Two states of positions, [length, width], as views that broadcast to those of i and of j in a pair state."""
    return rows.unsqueeze(-2), columns.unsqueeze(-3)


def one_partner(base_pairs: Tensor) -> Tensor:
    """Scale symmetric probabilities down until no position's add up to more than one."""
    sums = base_pairs.sum(-1, keepdim=True).clamp_min(1)
    return base_pairs / torch.maximum(sums, sums.mT)


def channel_dropout(x: Tensor, rate: float, axes: int = 2) -> Tensor:
    """Neighbouring pairs are too alike for dropping single entries to matter. `axes` of x run along the sequence."""
    return x * dropout(x.new_ones(*x.shape[: -1 - axes], *[1] * axes, x.shape[-1]), rate) if rate else x


def convolve(convolution: nn.Module, z: Tensor) -> Tensor:
    """A 2D convolution of a state whose channels are last."""
    images = z.reshape(-1, *z.shape[-3:]).permute(0, 3, 1, 2)
    return convolution(images).permute(0, 2, 3, 1).reshape(z.shape)


class PairNorm(nn.LayerNorm):
    fused = False  # set for training on a GPU, where torch's own kernel takes nearly half of a step

    def forward(self, z: Tensor) -> Tensor:
        if not self.fused:
            return super().forward(z)
        from barnacle_kernels.norm import layer_norm  # Triton is absent from macOS, and slow to import

        return layer_norm(z, self.weight, self.bias, self.eps)


class DilatedConvolution(nn.Module):
    """A residual unit, as in trRosetta: z += Linear(ReLU(Conv3x3(LayerNorm(z))))."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = PairNorm(width)
        self.convolution = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.project = nn.Linear(width, width)

    def forward(self, z: Tensor, base_pairs: Tensor) -> Tensor:
        return self.project(convolve(self.convolution, self.norm(z)).relu())


class TriangleUpdate(nn.Module):
    """A gated triangle update: z[i, j] += Σ_k gate[i, k] · value[k, j] for each channel, and the same transposed.

    Half of the channels learn their gates, and the other half take the base pairs as theirs.
    """

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.norm = PairNorm(width)
        self.expand = nn.Linear(width, 3 * channels)
        self.project = nn.Linear(4 * channels, width)

    def forward(self, z: Tensor, base_pairs: Tensor) -> Tensor:
        gates, gated, paired = self.expand(self.norm(z)).movedim(-1, 0).contiguous().split(self.channels)
        gates = (2 * gates - 4).sigmoid()  # mostly closed, so that the sum does not grow with the length
        summed = torch.cat([gates @ gated.relu() / (1 + gates.sum(-1, keepdim=True)).sqrt(), base_pairs @ paired])
        return self.project(torch.cat([summed, summed.mT]).movedim(0, -1))


class AxialMaxPooling(nn.Module):
    """z[i, j] += a[i] + b[j] + Linear(c[i] · d[j]), where a to d are read from each position's maxima over its row
    and column, its neighbours' and its partner's. It is how a pair learns of competitors for its two positions.
    """

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.norm = PairNorm(width)
        self.claims = nn.Linear(width, _POOLED)
        self.pooled_norm = nn.LayerNorm(2 * _POOLED)
        self.along = nn.Linear(2 * _POOLED * _SPAN, _HIDDEN)
        self.spread = nn.Linear(2 * _HIDDEN, 2 * (width + _PRODUCTS))
        self.project = nn.Linear(_PRODUCTS, width)

    def forward(self, z: Tensor, base_pairs: Tensor) -> Tensor:
        scores, width = self.claims(self.norm(z)), z.shape[-1]
        # A maximum, since a sum would grow with the length and mislead on RNAs longer than a crop.
        pooled = self.pooled_norm(torch.cat([scores.max(-3).values, scores.max(-2).values], -1))
        windows = pad(pooled, (0, 0, _SPAN // 2, _SPAN // 2)).unfold(-2, _SPAN, 1).flatten(-2)
        hidden = channel_dropout(self.along(windows).relu(), self.rate if self.training else 0, axes=1)
        spread = self.spread(torch.cat([hidden, base_pairs @ hidden], -1))
        rows, columns, left, right = spread.split([width, width, _PRODUCTS, _PRODUCTS], -1)
        rows, columns = over_pairs(rows, columns)
        return self.project(torch.mul(*over_pairs(left, right))) + rows + columns


class BasePairHead(nn.Module):
    """Predicts the base pairs in mid-network, and gives later layers the resistance distances along them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = PairNorm(width)
        self.head = nn.Linear(width, 1)
        nn.init.constant_(self.head.bias, -1.5)
        self.project = nn.Linear(RESISTANCE_PLANES + 1, width)

    def forward(self, z: Tensor, prior: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The update, and the base pairs' log-odds and probabilities. `prior` is log-odds too."""
        logits = self.head(self.norm(z)).squeeze(-1).float()
        logits = logits + logits.mT + prior.clamp(-10, 6) / 2
        base_pairs = one_partner(logits.sigmoid() * (offsets_of(positions).abs() >= _MIN_HAIRPIN))
        planes = torch.cat([resistance_distances(base_pairs, positions), 2 * base_pairs[..., None]], -1)
        return self.project(planes), logits, base_pairs

"""The dense operators with their projections, as layers for x of [batch, depth, length, width]."""

from torch import Tensor, nn

from barnacle_kernels.attention import Backend, RowAttention
from barnacle_kernels.dense import dense_column_attention, dense_row_attention


class _Attention(nn.Module):
    """The parameters have fair-esm's names, so its weights load as they are."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0, *, backend: Backend = "auto") -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"a width of {width} cannot be split into {heads} heads")
        self.heads, self.dropout, self.backend = heads, dropout, backend
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.q_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Q, K and V, each [batch, depth, length, heads, head_dim]."""
        if x.dim() != 4:
            raise ValueError(f"x must be [batch, depth, length, width], not {list(x.shape)}")
        x = x.contiguous()  # or each projection would copy it
        q, k, v = (linear(x).unflatten(3, (self.heads, -1)) for linear in (self.q_proj, self.k_proj, self.v_proj))
        return q, k, v

    @property
    def rate(self) -> float:
        return self.dropout if self.training else 0.0


class TiedRowAttention(_Attention):
    """out_proj(dense_row_attention(q_proj(x), k_proj(x), v_proj(x))).

    >>> import torch
    >>> output, logits = TiedRowAttention(64, heads=4)(torch.randn(2, 5, 30, 64), keep_logits=True)
    >>> output.shape, logits.shape
    (torch.Size([2, 5, 30, 64]), torch.Size([2, 4, 30, 30]))
    """

    def forward(
        self,
        x: Tensor,
        padding_mask: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        scale: float | None = None,
        keep_logits: bool = False,
    ) -> RowAttention:
        q, k, v = self.project(x)
        mixed, logits = dense_row_attention(
            q, k, v, padding_mask, bias, scale=scale, dropout=self.rate, keep_logits=keep_logits, backend=self.backend
        )
        return RowAttention(self.out_proj(mixed.flatten(3)), logits)


class ColumnAttention(_Attention):
    """out_proj(dense_column_attention(q_proj(x), k_proj(x), v_proj(x)))."""

    def forward(self, x: Tensor, padding_mask: Tensor | None = None, *, scale: float | None = None) -> Tensor:
        q, k, v = self.project(x)
        mixed = dense_column_attention(q, k, v, padding_mask, scale=scale, dropout=self.rate, backend=self.backend)
        return self.out_proj(mixed.flatten(3))

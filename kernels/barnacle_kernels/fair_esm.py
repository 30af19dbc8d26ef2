"""Our attention layers inside fair-esm's MSA Transformer."""

from typing import Any

import torch
from torch import Tensor, nn

from barnacle_kernels.attention import Backend
from barnacle_kernels.modules import ColumnAttention, TiedRowAttention


def swap_into_fair_esm[Model: nn.Module](model: Model, backend: Backend = "auto") -> Model:
    """Replace every row and column attention within `model`, in place, and return it.

    The new layers hold the same parameters under the same names, so checkpoints and optimisers stay valid.
    """
    from esm.axial_attention import ColumnSelfAttention, RowSelfAttention
    from esm.modules import AxialTransformerLayer

    replacements = {RowSelfAttention: _Rows, ColumnSelfAttention: _Columns}
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if type(child) in replacements:
                setattr(parent, name, _adopted(replacements[type(child)], child, backend))
        if isinstance(parent, AxialTransformerLayer) and _pass_on_need not in parent._forward_pre_hooks.values():
            parent.register_forward_pre_hook(_pass_on_need, with_kwargs=True)
    if not any(isinstance(module, _Rows | _Columns) for module in model.modules()):
        raise ValueError(f"{type(model).__name__} has no RowSelfAttention or ColumnSelfAttention of fair-esm within it")
    return model


def _adopted(kind: type[nn.Module], theirs: Any, backend: Backend) -> nn.Module:
    with torch.device("meta"):
        ours = kind(theirs.num_heads * theirs.head_dim, theirs.num_heads, theirs.dropout_module.p, backend=backend)
    ours.training = theirs.training
    for name in ("q_proj", "k_proj", "v_proj", "out_proj"):
        setattr(ours, name, getattr(theirs, name))
    return ours


def _pass_on_need(layer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    """fair-esm's attention always returns its maps, and its layer drops those that nobody asked for."""
    needed = arguments[3] if len(arguments) > 3 else options.get("need_head_weights", False)
    layer.row_self_attention.layer.returns_maps = layer.column_self_attention.layer.returns_maps = needed


def _batch_first(x: Tensor, self_attn_mask: Tensor | None) -> Tensor:
    """fair-esm's x is [depth, length, batch, width]."""
    if self_attn_mask is not None:
        raise NotImplementedError("self_attn_mask is not supported, here or in fair-esm")
    return x.permute(2, 0, 1, 3)


class _Rows(TiedRowAttention):
    returns_maps = True  # [heads, batch, length, length], before dropout

    def forward(  # type: ignore[override]
        self, x: Tensor, self_attn_mask: Tensor | None = None, self_attn_padding_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        scale = (len(x) * x.shape[3] / self.heads) ** -0.5  # fair-esm counts the rows of padding too
        output, logits = super().forward(
            _batch_first(x, self_attn_mask), self_attn_padding_mask, scale=scale, keep_logits=self.returns_maps
        )
        maps = logits.transpose(0, 1).softmax(-1).to(output.dtype) if self.returns_maps else None
        return output.permute(1, 2, 0, 3), maps


class _Columns(ColumnAttention):
    returns_maps = True  # [heads, length, batch, depth, depth], before dropout

    def forward(  # type: ignore[override]
        self, x: Tensor, self_attn_mask: Tensor | None = None, self_attn_padding_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        x = _batch_first(x, self_attn_mask)
        output = super().forward(x, self_attn_padding_mask)
        return output.permute(1, 2, 0, 3), self._maps(x, self_attn_padding_mask) if self.returns_maps else None

    def _maps(self, x: Tensor, padding_mask: Tensor | None) -> Tensor:
        """The operator never stores these, so they are computed beside it."""
        q, k = (linear(x).unflatten(3, (self.heads, -1)) for linear in (self.q_proj, self.k_proj))
        logits = torch.einsum("bilhd,bjlhd->hlbij", q * q.shape[4] ** -0.5, k)
        if padding_mask is not None:
            logits = logits.masked_fill(padding_mask.permute(2, 0, 1)[:, :, None], torch.finfo(logits.dtype).min)
        return logits.softmax(-1)

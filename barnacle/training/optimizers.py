"""Adam and Muon."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from barnacle.training.config import TrainingConfig


class Muon(Optimizer):
    """Nesterov momentum whose update is made nearly orthogonal, and scaled to the size of Adam's.

    A convolution's kernel counts as the matrix [outputs, everything else]. PyTorch's own Muon takes one matrix at
    a time and always in bf16, which most CPUs must emulate.
    """

    def __init__(self, weights: list[nn.Parameter], weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        defaults = {"lr": 0.0, "momentum": 0.95, "weight_decay": weight_decay}
        super().__init__([{"params": equal} for equal in by_shape.values()], defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = group["params"]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
            gradients = [weight.grad for weight in weights]
            velocities = [self.state[weight]["velocity"] for weight in weights]
            torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
            directions = torch.stack(gradients).lerp_(torch.stack(velocities), group["momentum"])
            updates = _orthogonalise(directions.flatten(2))
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, list(updates.float().reshape(directions.shape)), alpha=-group["lr"] * size)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with the coefficients of Jordan et al. (2024)."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def make_optimizers(model: nn.Module, config: TrainingConfig) -> list[Optimizer]:
    """The matrices and convolutions of a network's `blocks` decay; embeddings, heads, norms and biases do not."""
    undecayed, decayed, orthogonalised = [], [], []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        # Each channel of a depthwise convolution has a filter of its own: they form no linear map to orthogonalise.
        depthwise = parameter.dim() > 2 and parameter.shape[1] == 1
        if "blocks." not in name or parameter.dim() < 2:
            undecayed.append(parameter)
        elif config.optimizer == "muon" and not depthwise:
            orthogonalised.append(parameter)
        else:
            decayed.append(parameter)
    groups = [{"params": undecayed, "weight_decay": 0.0}, {"params": decayed, "weight_decay": config.weight_decay}]
    adam = AdamW(groups, fused=True)
    return [adam, Muon(orthogonalised, config.weight_decay)] if orthogonalised else [adam]

"""Adds each gradient into its weight's `.grad` as soon as it is complete, where nothing could tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from cutline.torch import _private_memory


def is_plain_leaf(weight: Any) -> bool:
    return type(weight) in (torch.nn.Parameter, torch.Tensor) and weight.is_leaf and weight.requires_grad


def can_add_into(weight: Any) -> bool:
    if not is_plain_leaf(weight):
        return False
    total = weight.grad
    return (
        type(total) is torch.Tensor
        and total.layout == torch.strided
        and total.dtype == weight.dtype
        and not total.requires_grad
        and not _private_memory.has_gradient_hooks(weight)
    )


class Accumulator:
    """Serves one backward pass. Autograd still visits each weight afterwards, as DDP needs."""

    def __init__(
        self, weights: Mapping[str, torch.Tensor], homes: dict[str, torch.Tensor], retain: bool
    ) -> None:
        self._homes = homes
        # A pass that keeps its graph may be building another, and anomaly mode looks at what it returns.
        is_plain = not retain and not torch.is_anomaly_enabled()
        self._weights = {
            name: weight
            for name, weight in weights.items()
            if is_plain and can_add_into(weight) and _private_memory.will_accumulate_unobserved(weight)
        }
        self.unplanned = sum(
            weight.nbytes
            for name, weight in weights.items()
            if name not in self._weights and name not in homes and weight.grad is not None
        )
        # What to give autograd in place of each gradient that has been taken.
        self.remainders: dict[str, torch.Tensor | None] = {}

    def __bool__(self) -> bool:
        return bool(self._weights or self._homes)

    def take(self, names: Sequence[str], gradients: Sequence[torch.Tensor]) -> bool:
        if not all(name in self._weights or name in self._homes for name in names):
            return False
        for name, gradient in zip(names, gradients, strict=True):
            home, weight = self._homes.pop(name, None), self._weights.get(name)
            if weight is not None and weight.grad is not None:
                weight.grad.add_(gradient)
                self.remainders[name] = _nothing_for(weight)
            else:
                self.remainders[name] = gradient if home is None else home.copy_(gradient)
        return True


def _nothing_for(weight: torch.Tensor) -> torch.Tensor | None:
    """Only for a gradient that is there does autograd call post-accumulate hooks, and join streams."""
    on_side_stream = weight.is_cuda and (
        torch.cuda.current_stream(weight.device) != torch.cuda.default_stream(weight.device)
    )
    if not on_side_stream and not _private_memory.has_accumulation_hooks(weight):
        return None
    # Adding it leaves every number as it is, and adding +0 would not.
    return weight.new_full((), -0.0).expand(weight.shape)

"""Whose bytes lie outside the graphs. It looks through all of Python's objects, which is slow."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from cutline.torch import _private, _private_memory


class Holdings(NamedTuple):
    weights: int
    gradients: int
    state: int
    # The weights that get gradients.
    trained: int
    # An estimate, for optimizers that have yet to take a step.
    state_to_come: int
    has_optimizer: bool


def holdings_on(device: torch.device) -> Holdings:
    # `isinstance` would ask each object for its class, and wake lazy modules.
    found: list[Any] = [
        one for one in gc.get_objects() if issubclass(type(one), torch.nn.Parameter | torch.optim.Optimizer)
    ]
    optimizers = [
        one for one in found if isinstance(one, torch.optim.Optimizer) and "param_groups" in vars(one)
    ]
    groups = [(one, group) for one in optimizers for group in one.param_groups]
    weights = [one for one in found if isinstance(one, torch.Tensor)]
    weights += [weight for _, group in groups for weight in group["params"]]
    to_come = sum(
        _copies_kept(one, group)
        * _bytes_on(device, (weight for weight in group["params"] if weight.requires_grad))
        for one, group in groups
        if not one.state
    )
    return Holdings(
        weights=_bytes_on(device, weights),
        gradients=_bytes_on(device, (one.grad for one in weights if one.is_leaf)),
        state=_bytes_on(device, _private.tree_leaves([[*one.state.values()] for one in optimizers])),
        trained=_bytes_on(device, (one for one in weights if one.requires_grad)),
        state_to_come=to_come,
        has_optimizer=bool(optimizers),
    )


def _copies_kept(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> int:
    """As many as Adam, unless it is known to keep fewer."""
    if isinstance(optimizer, torch.optim.SGD):
        return 1 if group["momentum"] else 0
    return 3 if group.get("amsgrad") else 2


def _bytes_on(device: torch.device, values: Iterable[object]) -> int:
    parts = [
        part for one in values if isinstance(one, torch.Tensor) for part in _private_memory.real_parts(one)
    ]
    storages = [part.untyped_storage() for part in parts if part.device == device]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

"""PyTorch's `_foreach_` ops, which optimizers use, as one op for each tensor.

Whole, each would hold its results for all the tensors at once. Apart, they fuse, and update in place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

_SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""
_OTHERS: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": torch.ops.aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "zero": torch.zeros_like,
}


def decompositions() -> dict[Any, Callable[..., Any]]:
    rules = {name: getattr(torch, name) for name in _SAME_NAME.split()} | _OTHERS
    table: dict[Any, Callable[..., Any]] = {}
    for name, rule in rules.items():
        packet = getattr(torch.ops.aten, f"_foreach_{name}")
        for overload in packet.overloads():
            # The Tensor forms of these two keep a number for each tensor in one tensor.
            if not overload.endswith("out") and not (name.startswith("addc") and overload == "Tensor"):
                table[getattr(packet, overload)] = functools.partial(_for_each, rule)
    return table


def _for_each(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    count = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    return [
        rule(*(arg[i] if isinstance(arg, list | tuple) else arg for arg in args), **kwargs)
        for i in range(count)
    ]

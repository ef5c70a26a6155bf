"""Ops whose traced result is laid out otherwise than the real kernel's. A script sees that in `view`.

The rules differ between devices and releases, so the kernel itself is asked, and only for inputs that are not
row-major.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch

from cutline.torch import _private, _private_sizes

from .layouts import copy_in_order, layout_of, memory_order_of

_NAMES = """
    binary_cross_entropy channel_shuffle copysign floor_divide native_batch_norm _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training native_group_norm pixel_shuffle
    pixel_unshuffle reflection_pad2d reflection_pad3d replication_pad2d replication_pad3d roll
    log_sigmoid_forward special_xlog1py xlogy
"""

_tracing = threading.local()


def corrected(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    packets = [getattr(torch.ops.aten, name) for name in _NAMES.split()]
    ops = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    ops = [op for op in ops if _private.is_functional_kernel(op)]
    ops += [torch.ops.aten.div.Tensor_mode, torch.ops.aten.pow.Scalar]
    return {
        **decompositions,
        **{op: functools.partial(_like_eager, op, decompositions.get(op)) for op in ops},
    }


def _like_eager(op: Any, rule: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> Any:
    tensors = [one for one in args if isinstance(one, torch.Tensor)]
    is_row_major = all(_order_of(one) == _dims_of(one) for one in tensors)
    if is_row_major or vars(_tracing).get("op") is op or any(map(_private_sizes.depends_on_data, tensors)):
        return rule(*args, **kwargs) if rule else NotImplemented
    _tracing.op = op
    try:
        results = (rule or op)(*args, **kwargs)
    finally:
        _tracing.op = None
    real = _private.run_for_real(lambda: op(*_private.tree_map(_ones_like, args), **kwargs))
    if isinstance(results, torch.Tensor):
        return _laid_out_like(results, real)
    return (_laid_out_like(results[0], real[0]), *results[1:])


def _dims_of(tensor: torch.Tensor) -> list[int]:
    """Those whose stride matters."""
    shape, strides, _ = layout_of(tensor)
    return [dim for dim in range(len(shape)) if shape[dim] > 1 and strides[dim] > 0]


def _order_of(tensor: torch.Tensor) -> list[int]:
    strides = layout_of(tensor).strides
    return sorted(_dims_of(tensor), key=lambda dim: -strides[dim])


def _ones_like(example: Any) -> Any:
    if not isinstance(example, torch.Tensor):
        return _private_sizes.hint(example)
    shape, strides, _ = layout_of(example)
    span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
    return torch.ones(span, dtype=example.dtype, device=example.device).as_strided(shape, strides)


def _laid_out_like(result: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    return result if _order_of(result) == _order_of(real) else copy_in_order(result, memory_order_of(real))

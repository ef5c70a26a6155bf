"""Where the tracer says that a tensor's elements lie."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from cutline import _core
from cutline.torch import _private, fx_nodes


class Layout(NamedTuple):
    shape: list[int]
    strides: list[int]
    offset: int


def layout_of(example: torch.Tensor, symbols: Mapping[str, int] | None = None) -> Layout:
    return Layout(
        [_private.hint(size, symbols) for size in example.shape],
        [_private.hint(stride, symbols) for stride in example.stride()],
        _private.hint(example.storage_offset(), symbols),
    )


def bytes_of(example: torch.Tensor, symbols: Mapping[str, int] | None = None) -> int:
    return math.prod(layout_of(example, symbols).shape) * example.itemsize


def is_dense(example: torch.Tensor, symbols: Mapping[str, int] | None = None) -> bool:
    """Whether it is row-major once its dimensions are put in some order."""
    shape, strides, _ = layout_of(example, symbols)
    expected = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return expected > 0


def overlaps_itself(example: Any) -> bool:
    is_strided = (
        isinstance(example, torch.Tensor) and example.layout == torch.strided and not example.is_nested
    )
    return is_strided and _core.may_overlap(*layout_of(example)[:2])


def base_of(node: fx.Node) -> fx.Node:
    """The earliest node of which this one is a view with the same element type."""
    while node.op == "call_function":
        view = node.all_input_nodes[0] if fx_nodes.is_selection(node) else node
        if not fx_nodes.is_view(view):
            break
        source = view.all_input_nodes[0]
        mine, theirs = fx_nodes.value_of(node), fx_nodes.value_of(source)
        if not _private.same_storage(mine, theirs) or _kind_of(mine) != _kind_of(theirs):
            break
        node = source
    return node


def _kind_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.is_conj(), tensor.is_neg()

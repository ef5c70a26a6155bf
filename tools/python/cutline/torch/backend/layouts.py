"""Where the tracer says that a tensor's elements lie."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import fx

from cutline import _core
from cutline.torch import _private, _private_sizes, fx_nodes

_PATTERN = "cutline_pattern"


class Layout(NamedTuple):
    shape: list[int]
    strides: list[int]
    offset: int


def layout_of(example: torch.Tensor, symbols: Mapping[str, int] | None = None) -> Layout:
    """The result is shared, and must not be changed."""
    if symbols and ((pattern := vars(example).get(_PATTERN)) or _private.is_fake(example)):
        return (pattern or pattern_of(example)).at(symbols)
    return _evaluated((example.shape, example.stride(), example.storage_offset()), symbols)


class Pattern:
    """A layout in formulas. A graph has few distinct ones, and each new size asks for them all."""

    def __init__(self, example: torch.Tensor, formulas: tuple[Any, ...]) -> None:
        self._parts = example.shape, example.stride(), example.storage_offset()
        self.is_symbolic = any(type(one) is not int for one in formulas)
        self._latest: tuple[Mapping[str, int] | None, Layout | None] = None, None

    def at(self, symbols: Mapping[str, int]) -> Layout:
        known, layout = self._latest
        if layout is None or (known is not symbols and self.is_symbolic):
            layout = _evaluated(self._parts, symbols)
            self._latest = symbols, layout
        return layout


_patterns: weakref.WeakValueDictionary[tuple[Any, ...], Pattern] = weakref.WeakValueDictionary()


def pattern_of(example: torch.Tensor) -> Pattern:
    """For a value of a joint graph, which nothing changes in place."""
    if _PATTERN not in vars(example):
        numbers = (*example.shape, *example.stride(), example.storage_offset())
        key = tuple(one if type(one) is int else _private_sizes.formula_of(one) for one in numbers)
        vars(example)[_PATTERN] = _patterns.get(key) or _patterns.setdefault(key, Pattern(example, key))
    return vars(example)[_PATTERN]  # type: ignore[no-any-return]


def _evaluated(parts: tuple[Any, Any, Any], symbols: Mapping[str, int] | None) -> Layout:
    shape, strides, offset = parts
    return Layout(
        [_private_sizes.hint(size, symbols) for size in shape],
        [_private_sizes.hint(stride, symbols) for stride in strides],
        _private_sizes.hint(offset, symbols),
    )


def memory_order_of(example: torch.Tensor) -> list[int]:
    """Its dimensions, from the outermost."""
    strides = layout_of(example).strides
    return sorted(range(len(strides)), key=lambda dim: -strides[dim])


def copy_in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """A dense copy whose dimensions lie in memory in that order."""
    copy = tensor.permute(order).clone(memory_format=torch.contiguous_format)
    return copy.permute([order.index(dim) for dim in range(len(order))])


def bytes_of(example: torch.Tensor, symbols: Mapping[str, int] | None = None) -> int:
    return math.prod(layout_of(example, symbols).shape) * example.itemsize


def is_dense(example: torch.Tensor, symbols: Mapping[str, int] | None = None) -> bool:
    """Whether it is row-major once its dimensions are put in some order."""
    shape, strides, _ = layout_of(example, symbols)
    return _is_dense((*shape,), (*strides,))


@functools.lru_cache(256)
def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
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

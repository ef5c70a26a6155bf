"""Attention by groups of heads, so that what a kernel takes besides its operands is that of one group."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, fx_nodes
from cutline.torch.fx_graph import JointGraph

from . import workspaces
from .cpu_values import CpuValues
from .external import ExternalCall, as_tensor, laid_out
from .layouts import bytes_of, layout_of

_MOST_PIECES = 8
# Queries, over all of a piece's heads: a tile of 128 for each of a large card's multiprocessors.
_LEAST_ROWS_ON_CARD = 1 << 14
# Kernels take these with any strides between their rows.
_STRIDED = ("query", "key", "value")
# And may count on these having no gaps.
_DENSE = ("grad_out", "grad_out_", "out", "logsumexp")


def workspace(node: fx.Node, symbols: Mapping[str, int]) -> int | None:
    """What the call takes while it runs in pieces, if it can."""
    if not workspaces.is_attention(node) or _private.argument_named(node, "dropout_p") not in (None, 0):
        return None
    groups = _groups_of(node, symbols)
    if len(groups) < 2:
        return None
    made = [*(one for one in fx_nodes.value_of(node) if isinstance(one, torch.Tensor))]
    made += [fx_nodes.value_of(one) for one in _named(node, _DENSE)]
    whole = workspaces.library_workspace(node, symbols) + sum(bytes_of(one, symbols) for one in made)
    return whole * len(groups[0]) // groups[-1].stop


class CallInPieces(ExternalCall):
    """It is given its results after its operands, and one of them may lie where an operand does."""

    def __init__(
        self, joint: JointGraph, call: Mapping[str, Any], device: torch.device, cpu_values: CpuValues | None
    ) -> None:
        super().__init__(joint, call, device, cpu_values)
        node = self._node = joint.nodes[call["name"]]
        strided, dense = ({joint.names[one] for one in _named(node, names)} for names in (_STRIDED, _DENSE))
        self._is_laid_out_by_piece = [name in strided | dense for name in self.operands]
        self._dense = {joint.names[one]: fx_nodes.value_of(one) for one in _named(node, _DENSE)}
        self._groups: list[range] = []
        self._orders: dict[str, list[int]] = {}

    def at(self, symbols: Mapping[str, int]) -> CallInPieces:
        sized = super().at(symbols)
        sized.strides = [
            None if by_piece else whole
            for whole, by_piece in zip(sized.strides, self._is_laid_out_by_piece, strict=True)
        ]
        sized.result_bytes, sized._groups = 0, _groups_of(self._node, symbols)
        sized._orders = {name: layout_of(one, symbols).strides for name, one in self._dense.items()}
        return sized

    def __call__(self, buffers: Sequence[torch.Tensor], on_cpu: dict[str, Any]) -> list[torch.Tensor]:
        operands = self._operands_from(buffers[: len(self.operands)], on_cpu)
        for group in self._groups:
            self._run_piece(group, operands, buffers[len(operands) :], on_cpu)
        return []

    def _run_piece(
        self, group: range, operands: Sequence[Any], results: Sequence[torch.Tensor], on_cpu: dict[str, Any]
    ) -> None:
        given = [self._piece_of(one, group) for one in operands]
        for place, name in enumerate(self.operands):
            if name in self._orders:
                given[place] = laid_out(given[place], _dense_like(given[place].shape, self._orders[name]))
            elif self._is_laid_out_by_piece[place]:
                given[place] = laid_out(given[place], [0, 0, 0, 1])
        for name, value, whole in zip(self.paths, self._run(given), results, strict=True):
            result = as_tensor(value)
            if self.cpu_values and result.is_cpu:
                result = self.cpu_values.buffer_for(name, result, on_cpu)
            self._piece_of(whole, group).view(result.dtype).copy_(result)

    def _piece_of(self, tensor: Any, group: range) -> Any:
        """A seed has no heads, and a mask may have one for all."""
        if not isinstance(tensor, torch.Tensor) or tensor.dim() < 3:
            return tensor
        dim = _dim_of_heads(self._node, tensor.dim())
        each = tensor.shape[dim] // self._groups[-1].stop
        return tensor.narrow(dim, group.start * each, len(group) * each) if each else tensor


def _named(node: fx.Node, names: Sequence[str]) -> list[fx.Node]:
    return [one for name in names if (one := _private.argument_named(node, name)) is not None]


def _dim_of_heads(node: fx.Node, rank: int) -> int:
    """The flash kernel itself has heads after the length, but not in its row statistics."""
    return 2 if rank == 4 and fx_nodes.op_name(node).startswith("_flash_attention") else 1


def _groups_of(node: fx.Node, symbols: Mapping[str, int]) -> list[range]:
    """Of the keys' heads, the longest first."""
    query, key, value = map(fx_nodes.value_of, _named(node, _STRIDED))
    queries, keys, values = (layout_of(one, symbols).shape for one in (query, key, value))
    if len(queries) != 4 or 0 in (*queries, *keys) or keys[:3] != values[:3]:
        return []
    heads = keys[_dim_of_heads(node, 4)]
    most = _MOST_PIECES if query.is_cpu else min(_MOST_PIECES, math.prod(queries[:3]) // _LEAST_ROWS_ON_CARD)
    each = -(-heads // max(most, 1))
    return [range(start, min(start + each, heads)) for start in range(0, heads, each)]


def _dense_like(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """With the dimensions in the order that those strides give them. A broadcast one goes by its place."""
    order = sorted(range(len(shape)), key=lambda dim: (strides[dim] if all(strides) else 0, -dim))
    dense, step = [0] * len(shape), 1
    for dim in order:
        dense[dim], step = step, step * shape[dim]
    return dense

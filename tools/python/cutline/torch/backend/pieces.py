"""Attention by groups of heads, so that what a kernel takes besides its operands is that of one group."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from cutline.torch import _private, fx_nodes
from cutline.torch.fx_graph import JointGraph

from . import workspaces
from .cpu_values import CpuValues
from .external import ExternalCall, as_tensor, needs_copy
from .layouts import bytes_of, layout_of

_MOST_PIECES = 8
# Queries, over all of a piece's heads: a tile of 128 for each of a large card's multiprocessors.
_LEAST_ROWS_ON_CARD = 1 << 14
_ALIGNMENT = 16
# Kernels take these with any strides that keep their rows aligned.
_STRIDED = ("query", "key", "value")
# And may count on these having no gaps.
_DENSE = ("grad_out", "grad_out_", "out", "logsumexp")
_MASKS = ("attn_mask", "attn_bias")


class Workspace(NamedTuple):
    own: int
    # Of the copies that would put the whole call's operands in their layouts.
    share_of_copies: float


def workspace(node: fx.Node, symbols: Mapping[str, int]) -> Workspace | None:
    """What the call takes while it runs in pieces, if it can."""
    if not workspaces.is_attention(node) or _private.argument_named(node, "dropout_p") not in (None, 0):
        return None
    groups = _groups_of(node, symbols)
    others = [fx_nodes.value_of(one) for one in {*node.all_input_nodes} - {*_named(node, _STRIDED + _DENSE)}]
    others = [one for one in others if isinstance(one, torch.Tensor) and one.is_floating_point()]
    # A mask is the only other operand whose heads are known to lie where the queries' do.
    if len(groups) < 2 or len(others) > len(_named(node, _MASKS)):
        return None
    made = [one for one in fx_nodes.value_of(node) if isinstance(one, torch.Tensor)]
    made += [fx_nodes.value_of(one) for one in _named(node, _DENSE)]
    whole = workspaces.library_workspace(node, symbols) + sum(bytes_of(one, symbols) for one in made)
    share = len(groups[0]) / groups[-1].stop
    return Workspace(
        int(whole * share), 1 if any(all(layout_of(one, symbols).strides) for one in others) else share
    )


class CallInPieces(ExternalCall):
    """It is given its results after its operands, and one of them may lie where an operand does."""

    def __init__(
        self, joint: JointGraph, call: Mapping[str, Any], device: torch.device, cpu_values: CpuValues | None
    ) -> None:
        super().__init__(joint, call, device, cpu_values)
        node = self.node
        self._dense = {joint.names[one] for one in _named(node, _DENSE)}
        # Those that are laid out piece by piece.
        self._examples = {joint.names[one]: fx_nodes.value_of(one) for one in _named(node, _STRIDED + _DENSE)}
        self._groups: list[range] = []
        self._orders: dict[str, list[int]] = {}

    def at(self, symbols: Mapping[str, int]) -> CallInPieces:
        sized = super().at(symbols)
        sized.strides = [
            None if name in self._examples else whole
            for whole, name in zip(sized.strides, self.operands, strict=True)
        ]
        sized.result_bytes, sized._groups = 0, _groups_of(self.node, symbols)
        sized._orders = {name: layout_of(one, symbols).strides for name, one in self._examples.items()}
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
                given[place] = _usable(given[place], self._orders[name], name in self._dense)
        for name, value, whole in zip(self.paths, self._run(given), results, strict=True):
            result = as_tensor(value)
            if self.cpu_values and result.is_cpu:
                result = self.cpu_values.buffer_for(name, result, on_cpu)
            self._piece_of(whole, group).view(result.dtype).copy_(result)

    def _piece_of(self, tensor: Any, group: range) -> Any:
        """A seed has no heads, and a mask may have one for all."""
        if not isinstance(tensor, torch.Tensor) or tensor.dim() < 3:
            return tensor
        dim = _dim_of_heads(self.node, tensor.dim())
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


def _usable(piece: torch.Tensor, traced: Sequence[int], must_be_dense: bool) -> torch.Tensor:
    dense = _dense_like(piece.shape, traced)
    offsets = [piece.data_ptr(), *(one * piece.itemsize for one in piece.stride()[:-1])]
    is_aligned = piece.is_cpu or not any(one % _ALIGNMENT for one in offsets[: 1 if must_be_dense else None])
    wanted = dense if must_be_dense else [0, 0, 0, 1]
    if is_aligned and not needs_copy(piece.shape, piece.stride(), wanted):
        return piece
    return piece.new_empty_strided(piece.shape, dense).copy_(piece)


def _dense_like(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """With the dimensions in the order that those strides give them. A broadcast one goes by its place."""
    order = sorted(range(len(shape)), key=lambda dim: (strides[dim] if all(strides) else 0, -dim))
    dense, step = [0] * len(shape), 1
    for dim in order:
        dense[dim], step = step, step * shape[dim]
    return dense

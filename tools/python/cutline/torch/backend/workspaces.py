"""What PyTorch's kernels take while they run, besides their operands and results."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from torch import fx

from cutline.plan import Plan
from cutline.torch import _private, _private_memory, fx_nodes
from cutline.torch.fx_graph import JointGraph

from .external import example_of, needs_copy, strides_wanted
from .layouts import layout_of

# oneDNN pads channels to whole vectors.
_CHANNEL_BLOCK = 16


def library_workspaces(joint: JointGraph, symbols: Mapping[str, int]) -> dict[str, int]:
    """Estimates, by the call's name. The libraries do not say."""
    return {
        name: _convolution(node, symbols)
        for name, node in joint.nodes.items()
        if node.op == "call_function" and fx_nodes.op_name(node) in ("convolution", "convolution_backward")
    }


def layout_copies(joint: JointGraph, plan: Plan, symbols: Mapping[str, int]) -> dict[str, int]:
    """The bytes of the operands that each call must have copied into other strides."""
    copies = {}
    for name, all_strides in plan._plan.operand_strides().items():
        node, size = joint.nodes.get(name), 0
        for operand, strides in zip(joint.operands.get(name, ()), all_strides, strict=False):
            example = example_of(joint, operand)
            wanted = strides_wanted(node, example, symbols) if node else None
            if wanted and len(wanted) == len(strides):
                shape = layout_of(example, symbols).shape
                size += math.prod(shape) * example.itemsize if needs_copy(shape, strides, wanted) else 0
        if size:
            copies[name] = size
    return copies


def _convolution(node: fx.Node, symbols: Mapping[str, int]) -> int:
    def argument(name: str) -> Any:
        given = fx.map_arg(_private.argument_named(node, name), fx_nodes.value_of)
        return (
            [_private.hint(one, symbols) for one in given]
            if isinstance(given, list)
            else _private.hint(given, symbols)
        )

    is_backward = fx_nodes.op_name(node) == "convolution_backward"
    source, weight = argument("input"), argument("weight")
    result = argument("grad_output") if is_backward else fx_nodes.value_of(node)
    before, filters, after = (layout_of(one, symbols).shape for one in (source, weight, result))
    if not source.is_cpu:
        # cuDNN turns each tensor to channels-last, and takes no more than it can get beyond that.
        return int(sum(map(math.prod, (before, filters, after))) * source.itemsize)
    settings = [*map(argument, ("stride", "padding", "dilation", "transposed", "output_padding", "groups"))]
    if _private_memory.convolves_with_onednn(before, filters, source.dtype, settings):
        padded = [_padded(before, 1), _padded(_padded(filters, 0), 1), _padded(after, 1)]
        return int(sum(map(math.prod, padded)) * source.itemsize)
    # PyTorch's own kernels unfold the whole batch into a matrix.
    positions = (before if argument("transposed") else after)[2:]
    unfolded = before[0] * math.prod(filters[1:]) * math.prod(positions) * argument("groups")
    return int((unfolded + math.prod(before) + math.prod(after)) * source.itemsize)


def _padded(shape: list[int], dim: int) -> list[int]:
    size = shape[dim] if shape[dim] == 1 else -(-shape[dim] // _CHANNEL_BLOCK) * _CHANNEL_BLOCK
    return [*shape[:dim], size, *shape[dim + 1 :]]

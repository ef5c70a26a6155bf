"""What PyTorch's kernels take while they run, besides their operands and results."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

from cutline.plan import Plan
from cutline.torch import _private, _private_memory, _private_sizes, fx_nodes
from cutline.torch.fx_graph import JointGraph

from .external import example_of, needs_copy, strides_wanted
from .layouts import bytes_of, layout_of

# oneDNN pads channels to whole vectors.
_CHANNEL_BLOCK = 16
_CONVOLUTIONS = ("convolution", "convolution_backward")


def has_one(node: fx.Node) -> bool:
    return fx_nodes.op_name(node) in _CONVOLUTIONS or is_attention(node)


def is_attention(node: fx.Node) -> bool:
    op = fx_nodes.op_name(node)
    return op.startswith(("_scaled_dot_product", "_flash_attention")) and "math" not in op


def library_workspace(node: fx.Node, symbols: Mapping[str, int]) -> int:
    """An estimate. The libraries do not say."""
    return (_convolution if fx_nodes.op_name(node) in _CONVOLUTIONS else _attention)(node, symbols)


class LayoutCopies:
    """The bytes of the operands that each call must have copied into other strides."""

    def __init__(self, joint: JointGraph) -> None:
        @functools.cache
        def operands_of(call: str) -> list[tuple[Any, Callable[[Mapping[str, int]], list[int] | None]]]:
            examples = [example_of(joint, operand) for operand in joint.operands.get(call, ())]
            return [(one, strides_wanted(joint.nodes[call], one)) for one in examples]

        self._operands_of = operands_of

    def under(self, plan: Plan, symbols: Mapping[str, int]) -> dict[str, int]:
        copies: Counter[str] = Counter()
        for name, all_strides in plan._plan.operand_strides().items():
            for (example, wants), strides in zip(self._operands_of(name), all_strides, strict=False):
                wanted = wants(symbols)
                if not wanted or wanted == strides or len(wanted) != len(strides):
                    continue
                if needs_copy(layout_of(example, symbols).shape, strides, wanted):
                    copies[name] += bytes_of(example, symbols)
        return copies


def _attention(node: fx.Node, symbols: Mapping[str, int]) -> int:
    query, key = (fx_nodes.value_of(_private.argument_named(node, name)) for name in ("query", "key"))
    queries, keys = (layout_of(one, symbols).shape for one in (query, key))
    is_backward = "backward" in fx_nodes.op_name(node)
    if query.is_cpu:
        # Each thread has a tile of scores, and in backward one of their gradients.
        tile = min(queries[-2], 256) * (min(keys[-2], 512) + queries[-1]) * (max(query.itemsize, 4) + 2)
        return int(
            torch.get_num_threads() * tile * (1 + is_backward)
            + is_backward * math.prod(queries) * query.itemsize
        )
    if not is_backward:
        return 0
    # The queries' gradient is summed in f32, and grouped keys' and values' are first made for every head.
    is_grouped = any(ours != theirs for ours, theirs in zip(queries[1:3], keys[1:3], strict=True))
    return int(math.prod(queries) * (4 + 2 * query.itemsize * is_grouped))


def _convolution(node: fx.Node, symbols: Mapping[str, int]) -> int:
    def argument(name: str) -> Any:
        given = fx.map_arg(_private.argument_named(node, name), fx_nodes.value_of)
        return (
            [_private_sizes.hint(one, symbols) for one in given]
            if isinstance(given, list)
            else _private_sizes.hint(given, symbols)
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

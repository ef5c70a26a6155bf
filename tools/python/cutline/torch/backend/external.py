"""Calls to PyTorch's own kernels, between Cutline's."""

from __future__ import annotations

import copy
import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, cast

import torch
from torch import fx

from cutline.torch import _private, _private_sizes, fx_nodes
from cutline.torch.fx_graph import DTYPES, JointGraph

from .channels_last import has_channels_last
from .collectives import is_waited_for_later
from .cpu_values import CpuValues
from .layouts import bytes_of, is_dense, layout_of

# Most of ATen's kernels may count on a `contiguous()` that was traced before them. These take any strides.
_TAKES_ANY_STRIDES = re.compile(
    r"convolution|_?(adaptive_)?(avg|max)_pool|upsample_|sort|topk|_foreach_|copy_"
)
# These depend on more than the order of dimensions.
_STRIDE_BOUND = re.compile(
    r"_?(scaled_|flash_attention|efficient_attention|cudnn|mkldnn|grouped_mm|view|as_strided)"
)


class Boundary:
    """Turns what a step's buffer holds back into the value that was traced.

    A buffer is on the step's device, holds a number as a tensor, and has an integer type in place of one that
    Cutline lacks.
    """

    def __init__(self, example: Any, device: torch.device) -> None:
        self.is_number = not isinstance(example, torch.Tensor)
        self.dtype = None if self.is_number or example.dtype in DTYPES else example.dtype
        self.device = None if self.is_number or example.device == device else example.device
        self.is_needed = self.is_number or self.dtype is not None or self.device is not None

    def __call__(self, tensor: torch.Tensor) -> Any:
        if not self.is_needed:
            return tensor
        if self.is_number:
            return tensor.item()
        return (tensor.view(self.dtype) if self.dtype else tensor).to(self.device).detach()


def as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return _private.in_memory(value)
    if value is None:
        # An effect's token.
        return torch.empty(0, device="cpu")
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")


class Operand:
    """Marks a place in a call's arguments."""

    def __init__(self, position: int) -> None:
        self.position = position


class ExternalCall:
    """It can be called once `at` has given it sizes."""

    def __init__(
        self, joint: JointGraph, call: Mapping[str, Any], device: torch.device, cpu_values: CpuValues | None
    ) -> None:
        node, operands = joint.nodes[call["name"]], joint.operands[call["name"]]

        def prepare(given: fx.Node) -> Any:
            if given in joint.names:
                return Operand(operands.index(joint.names[given]))
            return fx_nodes.value_of(given)

        self.node, self.target = node, cast("Any", node.target)
        self.arguments = fx.node.map_arg((node.args, node.kwargs), prepare)
        self._has_sizes = any(one not in joint.names for one in node.all_input_nodes)
        examples = self.examples = [example_of(joint, name) for name in operands]
        self.boundaries = [Boundary(example, device) for example in examples]
        self._wants = [strides_wanted(node, example) for example in examples]
        self.paths = {
            one["name"]: joint.results[one["name"]][1] for one in call.get("results", [call]) if one
        }
        self.operands, self.cpu_values = operands, cpu_values
        results = [example_of(joint, name) for name in self.paths]
        self._results = [
            one for one in results if isinstance(one, torch.Tensor) and one.layout == torch.strided
        ]
        self.result_boundaries = [Boundary(one, device) for one in results]
        self.waits = fx_nodes.is_collective(node) and not is_waited_for_later(node)
        self.strides: list[list[int] | None] = []
        self.result_bytes = 0

    def at(self, symbols: Mapping[str, int]) -> Self:
        sized = copy.copy(self)
        if self._has_sizes:
            sized.arguments = fx.node.map_aggregate(
                self.arguments, lambda one: _private_sizes.hint(one, symbols)
            )
        sized.strides = [wanted(symbols) for wanted in self._wants]
        sized.result_bytes = sum(bytes_of(one, symbols) for one in self._results)
        return sized

    def __call__(self, buffers: Sequence[torch.Tensor], on_cpu: dict[str, Any]) -> list[torch.Tensor]:
        """A GPU's kernel may give its seed on the CPU, whatever was traced. Its backward reads it there."""
        results: list[torch.Tensor] = []
        for name, value in zip(self.paths, self._run(self._operands_from(buffers, on_cpu)), strict=True):
            result = as_tensor(value)
            if self.cpu_values and result.is_cpu:
                result = self.cpu_values.buffer_for(name, result, on_cpu)
            # The step frees and overwrites each buffer by itself.
            shared = any(_private.same_storage(result, other) for other in (*buffers, *results))
            results.append(result.clone() if shared else result)
        return results

    def _operands_from(self, buffers: Sequence[torch.Tensor], on_cpu: dict[str, Any]) -> list[Any]:
        operands = []
        for name, buffer, boundary, strides in zip(
            self.operands, buffers, self.boundaries, self.strides, strict=True
        ):
            if name in on_cpu:
                operands.append(on_cpu[name].item() if boundary.is_number else on_cpu[name])
            else:
                operands.append(boundary(_laid_out(buffer, strides) if strides else buffer))
        return operands

    def _run(self, operands: Sequence[Any]) -> list[Any]:
        args, kwargs = fx.node.map_aggregate(
            self.arguments, lambda given: operands[given.position] if isinstance(given, Operand) else given
        )
        returned = self.target(*args, **kwargs)
        if self.waits:
            # The next kernel may overwrite an operand, and knows nothing of work in flight.
            _private.wait_for(returned)
        return [functools.reduce(operator.getitem, path, returned) for path in self.paths.values()]


def example_of(joint: JointGraph, name: str) -> Any:
    node, path = joint.results[name]
    value = fx_nodes.value_of(node)
    for key in path:
        value = value[key]
    return value


def strides_wanted(node: fx.Node, example: Any) -> Callable[[Mapping[str, int]], list[int] | None]:
    """By size. Cutline chooses the layout of what it computes, which may not be the traced one."""
    name, is_aten = fx_nodes.op_name(node), fx_nodes.is_builtin(node)
    if not isinstance(example, torch.Tensor):
        return lambda _: None
    # An image's layout decides that of the results.
    if is_aten and _TAKES_ANY_STRIDES.match(name) and not has_channels_last(example):
        return lambda _: None
    is_attention, is_cpu = name.startswith("_scaled_dot_product"), example.is_cpu
    needs_gaps_too = not is_aten or _STRIDE_BOUND.match(name)

    def wanted(symbols: Mapping[str, int]) -> list[int] | None:
        strides = layout_of(example, symbols).strides
        if is_attention and (is_cpu or not all(strides)):
            return [0] * (len(strides) - 1) + [1] if strides[-1:] == [1] else None
        return strides if (needs_gaps_too and all(strides)) or is_dense(example, symbols) else None

    return wanted


def needs_copy(shape: Sequence[int], strides: Sequence[int], wanted: Sequence[int]) -> bool:
    """A wanted stride of 0 stands for any."""
    return any(
        size > 1 and one not in (0, has) for size, has, one in zip(shape, strides, wanted, strict=True)
    )


def _laid_out(tensor: torch.Tensor, strides: list[int]) -> torch.Tensor:
    if not needs_copy(tensor.shape, tensor.stride(), strides):
        return tensor
    if not all(strides):
        return tensor.contiguous()
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)

"""Every use of Inductor's private API."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._inductor import config, ir, lowering
from torch._inductor.codegen.wrapper import EfficientPeakEstimate, NullLine, PythonWrapperCodegen
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V

from ._required import require_attribute, require_names

require_names(__name__)
require_attribute(PythonWrapperCodegen.run_wrapper_ir_passes, "estimate_peak")
require_attribute(EfficientPeakEstimate.__init__, "overall_peak_memory")
require_attribute(GraphLowering.__init__, "additional_buffer_deps")
require_attribute(GraphLowering.__init__, "operations")


def calls_aten(target: object) -> bool:
    """Whether Inductor leaves the op to PyTorch's own kernel."""
    return target in lowering.fallbacks or target not in lowering.lowerings


def redraws_alike(device: torch.device) -> bool:
    """Whether a seed gives the same numbers in any kernel. In Triton's they depend on the block size."""
    return device.type == "cpu" and config.cpu_backend == "cpp" and not config.fallback_random


# Registered on import, since a graph that comes from a cache may name it.
_library: Any = torch.library.Library("cutline", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("fence(Tensor[] stored, int? peak_bytes) -> ()", tags=(torch.Tag.flexible_layout,))
_library.impl("fence", lambda stored, peak_bytes: None, "CompositeExplicitAutograd")
fx.node.has_side_effect(torch.ops.cutline.fence.default)


@functools.cache
def fence() -> Any:
    """An op that generates no code. Inductor puts its operands in memory, and moves nothing across it.

    Inductor holds on to dead buffers for later use, as far as its own estimate of the peak allows. That
    estimate counts a buffer twice if it is overwritten in place, so `peak_bytes` lowers it.

    `control_deps` orders single calls only, and a graph that has it is never cached.
    """

    @dataclasses.dataclass
    class LimitReuse(NullLine):
        node: Any

        def plan(self, state: Any) -> Any:
            if config.allow_buffer_reuse:
                estimate = self.wrapper.estimate_peak  # type: ignore[has-type]
                estimate.overall_peak_memory = min(estimate.overall_peak_memory, self.node.peak_bytes)
            return NullLine(self.wrapper)

    class Fence(ir.ExternKernel):
        def __init__(self, device: torch.device | None, peak_bytes: int | None) -> None:
            super().__init__(None, ir.NoneLayout(device=device), [])
            self.peak_bytes = peak_bytes
            self.name = V.graph.register_buffer(self)
            V.graph.register_operation(self)

        def should_allocate(self) -> bool:
            return False

        def has_side_effects(self) -> bool:
            return True

        def codegen(self, wrapper: Any) -> None:
            if self.peak_bytes is not None:
                wrapper.writeline(LimitReuse(wrapper, self))

    def lower(stored: list[Any], peak_bytes: int | None) -> None:
        for value in stored:
            value.realize()
        operations = V.graph.operations
        last = next((i for i in reversed(range(len(operations))) if isinstance(operations[i], Fence)), None)
        stretch = operations[last or 0 :]
        devices = [device for operation in stretch if (device := operation.get_device())]
        if devices:
            _order_between(stretch, Fence(devices[-1], peak_bytes), opens_with_fence=last is not None)

    lowering.register_lowering(torch.ops.cutline.fence.default, type_promotion_kind=None)(lower)
    return torch.ops.cutline.fence.default


def _order_between(stretch: Sequence[Any], closing: Any, opens_with_fence: bool) -> None:
    """These dependencies only order. They keep no buffer alive."""
    waits_for = V.graph.additional_buffer_deps
    for operation in stretch[1:] if opens_with_fence else ():
        waits_for[operation.get_operation_name()].add(stretch[0].get_name())
    # A buffer that the fence waits for cannot be overwritten before it, so it waits for the last ones only.
    kernels = [operation for operation in stretch if isinstance(operation, ir.ComputedBuffer)]
    read = {name for kernel in kernels for name in kernel.get_read_names() if name != kernel.get_name()}
    for operation in stretch:
        names = [buffer.get_name() for buffer in operation.get_outputs()]
        if read.isdisjoint(names):
            waits_for[closing.get_operation_name()].update(names)

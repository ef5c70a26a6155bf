"""Values that lie on the CPU beside a GPU's step: a scalar, a changing float, attention's seed.

The step has a buffer on the GPU for each, and bringing that back would make the host wait. So each call also
keeps them as they came, and fills the buffer only for our own kernels.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private_joint, fx_nodes
from cutline.torch.fx_graph import JointGraph


class CpuValues:
    def __init__(
        self, module: fx.GraphModule, joint: JointGraph, external: Collection[str], device: torch.device
    ) -> None:
        self._device = device
        calls, run = {call["name"]: call["op"] for call in joint.document["nodes"]}, set(external)
        # Where the compiler has merged equal calls, one reads a buffer under another name.
        merged = {op for name, op in calls.items() if name not in run}
        self._in_buffers = {
            *(operand for name in calls if name not in run for operand in joint.operands.get(name, ())),
            *(name for name, (node, _) in joint.results.items() if calls.get(node.name) in merged),
            *joint.document["gradients"].values(),
        }
        self._updates: Mapping[str, str] = joint.document.get("updates", {})
        self._in_buffers |= {
            value for name, value in self._updates.items() if not _is_on_cpu(joint.nodes[name])
        }
        self.were_traced = any(map(_is_on_cpu, joint.names))
        self._inputs = {
            joint.names[node]
            for node in module.graph.nodes
            if node in joint.names and node.op in ("placeholder", "get_attr") and _is_on_cpu(node)
        }

    def buffer_for(self, name: str, value: torch.Tensor, on_cpu: dict[str, Any]) -> torch.Tensor:
        """Keeps `value`, and gives what stands for it on the GPU."""
        on_cpu[name] = value
        buffer = torch.empty_like(value, device=self._device)
        if name not in self._in_buffers:
            return buffer
        # A copy from pageable memory waits for the stream, whereas a number travels with the launch.
        if value.numel() == 1:
            return buffer.fill_(value.item())
        return buffer.copy_(value, non_blocking=value.is_pinned())

    def take_inputs(self, names: Sequence[str], tensors: list[Any], on_cpu: dict[str, Any]) -> None:
        for position, name in enumerate(names if self._inputs else ()):
            if name in self._inputs:
                on_cpu[f"{name}.given"] = given = tensors[position]
                # Backward may read it after the script has changed it.
                copy = torch.empty_like(given, pin_memory=given.is_pinned()).copy_(given.detach())
                tensors[position] = self.buffer_for(name, copy, on_cpu)

    def give_results(self, places: Mapping[str, int], tensors: list[Any], on_cpu: dict[str, Any]) -> None:
        for name, value in on_cpu.items():
            if name in places:
                tensors[places[name]] = on_cpu.get(f"{name}.given", value)
        for name in self._inputs.intersection(self._updates):
            on_cpu[f"{name}.given"].copy_(on_cpu[self._updates[name]])


def _is_on_cpu(node: fx.Node) -> bool:
    value = fx_nodes.value_of(node)
    return not _private_joint.is_backward_input(node) and (
        not isinstance(value, torch.Tensor) or value.is_cpu
    )

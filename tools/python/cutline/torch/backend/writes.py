"""The tensors of Dynamo's graph that are ever changed in place, and so hold different values at times."""

from __future__ import annotations

import torch
from torch import fx

from cutline.torch import _private, _private_joint


class Writes:
    """It goes by storage, since `.data` counts its writes apart, and a Triton kernel counts none."""

    def __init__(self, module: fx.GraphModule) -> None:
        graphs = [one.graph for one in module.modules() if isinstance(one, fx.GraphModule)]
        nodes = [node for graph in graphs for node in graph.nodes]
        operands = {
            one for node in nodes if _private_joint.launches_triton(node) for one in node.all_input_nodes
        }
        self._storages = {
            _private_joint.storage_id(example)
            for node in nodes
            if _private.is_plain_example(example := _private.example_of(node))
            and (node in operands or _private_joint.may_be_written(example))
        }

    def spare(self, example: torch.Tensor) -> bool:
        """Whether it is an ordinary tensor that nothing writes."""
        return _private.is_plain_example(example) and _private_joint.storage_id(example) not in self._storages

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from cutline.torch import _private_joint, fx_nodes

from . import tangents
from .limits import device_of


@dataclass(frozen=True)
class Source:
    """A joint graph as AOTAutograd traced it. One with no backward counts all its results as forward's."""

    module: fx.GraphModule
    num_fwd_outputs: int
    # Among the placeholders, a module's parameters and buffers.
    parameters: Collection[int] = ()
    # Among the inputs of Dynamo's graph, the parameters and the other leaves that get a gradient.
    weights: Collection[int] = ()
    # The function that Dynamo traced, and what its code calls each result.
    name: str = "the step"
    result_names: Sequence[str] = ()
    # Whether the caller turns stand-ins into deferred tensors.
    may_defer: bool = False

    # Each of these walks the graph, and every new size asks for them.

    @functools.cached_property
    def device(self) -> torch.device:
        return device_of(self.module)

    @functools.cached_property
    def input_places(self) -> dict[fx.Node, int]:
        return {node: place for place, node in enumerate(fx_nodes.forward_inputs(self.module))}

    @functools.cached_property
    def tangent_places(self) -> dict[fx.Node, int]:
        return {node: place for place, node in enumerate(tangents.tangent_nodes(self.module))}

    @functools.cached_property
    def results(self) -> list[Any]:
        return [node for node, _ in _private_joint.joint_outputs(self.module.graph)]

    @functools.cached_property
    def tangents_behind(self) -> dict[fx.Node, int]:
        return tangents.sources_of(self.module)

    @functools.cached_property
    def offset_sources(self) -> set[int]:
        return tangents.offset_sources(self.module, self.tangents_behind)

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from torch import fx


@dataclass(frozen=True)
class Source:
    """A joint graph as AOTAutograd traced it. One with no backward counts all its results as forward's."""

    module: fx.GraphModule
    num_fwd_outputs: int
    # Among the placeholders, a module's parameters and buffers.
    parameters: Collection[int] = ()
    # Among the inputs of Dynamo's graph, the parameters and the other leaves that get a gradient.
    weights: Collection[int] = ()

from __future__ import annotations

from collections.abc import Collection, Sequence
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
    # The function that Dynamo traced, and what its code calls each result.
    name: str = "the step"
    result_names: Sequence[str] = ()
    # Whether the caller turns stand-ins into deferred tensors.
    may_defer: bool = False

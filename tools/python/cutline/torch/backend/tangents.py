"""An output that gets no gradient has no tangent. Zeros would give NaN where a slope is infinite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import fx

from cutline.torch import _private


def tangent_nodes(module: fx.GraphModule) -> list[fx.Node]:
    return [node for node in module.graph.find_nodes(op="placeholder") if _private.is_backward_input(node)]


def may_be_absent(module: fx.GraphModule) -> bool:
    """AOTAutograd cannot take a tensor subclass's tangent apart unless it is there."""
    tangents = [node for node in tangent_nodes(module) if not _private.is_token(node)]
    return len(tangents) > 1 and not any(map(_private.is_part_of_subclass, tangents))


def sources_of(module: fx.GraphModule) -> dict[fx.Node, int]:
    """For each node, the tangents that it depends on, with one bit for each."""
    sources = {node: 1 << i for i, node in enumerate(tangent_nodes(module)) if not _private.is_token(node)}
    for node in module.graph.nodes:
        for operand in node.all_input_nodes:
            if operand in sources:
                sources[node] = sources.get(node, 0) | sources[operand]
    return sources


def absent_among(tangents: Sequence[Any]) -> int:
    return sum(1 << position for position, tangent in enumerate(tangents) if tangent is None)


def is_absent(sources: int, absent: int) -> bool:
    return sources != 0 and sources & ~absent == 0

"""An output that gets no gradient has no tangent. Zeros would give NaN where a slope is infinite."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private_joint, _private_sizes, fx_nodes

# How many of its first arguments a sum takes as they are.
_TERMS = {"add": 2, "sub": 2, "rsub": 2, "lerp": 2, "addcmul": 1, "addcdiv": 1, "addmm": 1}
_CONSTANT_SOURCES = "cutline_sources"
_ZEROS = ("zeros", "zeros_like", "new_zeros", "_efficientzerotensor")


def tangent_nodes(module: fx.GraphModule) -> list[fx.Node]:
    return [
        node for node in module.graph.find_nodes(op="placeholder") if _private_joint.is_backward_input(node)
    ]


def may_be_absent(module: fx.GraphModule) -> bool:
    """AOTAutograd cannot take a tensor subclass's tangent apart unless it is there."""
    tangents = [node for node in tangent_nodes(module) if not _private_joint.is_token(node)]
    return len(tangents) > 1 and not any(map(_private_joint.is_part_of_subclass, tangents))


def sources_of(module: fx.GraphModule) -> dict[fx.Node, int]:
    """For each node, the tangents that it depends on, with one bit for each."""
    sources = {
        node: 1 << i for i, node in enumerate(tangent_nodes(module)) if not _private_joint.is_token(node)
    }
    for node in module.graph.nodes:
        if _CONSTANT_SOURCES in node.meta:
            sources[node] = node.meta[_CONSTANT_SOURCES]
        for operand in node.all_input_nodes:
            if operand in sources:
                sources[node] = sources.get(node, 0) | sources[operand]
    return sources


def trace_constant_gradients(joint: fx.GraphModule) -> None:
    """The gradient of `x ** 0` reads no tangent, yet it is there only if an output that `x` feeds has one."""
    sources, results = sources_of(joint), _private_joint.joint_outputs(joint.graph)
    inputs = {_private_joint.description_of(node): node for node in fx_nodes.forward_inputs(joint)}
    outputs = {description: node for node, description in results}
    described = map(_private_joint.description_of, tangent_nodes(joint))
    ends = [outputs.get(_private_joint.output_of_tangent(one)) for one in described]
    for gradient, description in results:
        owner = _private_joint.differentiated_input(description)
        if isinstance(gradient, fx.Node) and gradient not in sources and owner and owner in inputs:
            fed = fx_nodes.closure([inputs[owner]], lambda one: one.users)
            bits = sum(1 << i for i, end in enumerate(ends) if end is None or end in fed)
            gradient.meta[_CONSTANT_SOURCES] = gradient.meta.get(_CONSTANT_SOURCES, 0) | bits


def absent_among(tangents: Sequence[Any]) -> int:
    return sum(1 << position for position, tangent in enumerate(tangents) if tangent is None)


def is_absent(sources: int, absent: int) -> bool:
    return sources != 0 and sources & ~absent == 0


def offset_sources(module: fx.GraphModule, sources: Mapping[fx.Node, int]) -> set[int]:
    """The sources of each gradient to which a hand-written backward adds a term of its own."""
    return {
        sources[node]
        for node in module.graph.nodes
        if node in sources
        and any(_is_own_term(term, sources) for term in node.args[: _TERMS.get(fx_nodes.op_family(node), 0)])
    }


def needing_zeros(offsets: Collection[int], absent: int) -> int:
    """Such a term counts even where the gradient is absent, since its function may run for another output."""
    return functools.reduce(operator.or_, (one for one in offsets if is_absent(one, absent)), 0)


def zeros_for(node: fx.Node, symbols: Mapping[str, int]) -> torch.Tensor:
    value = fx_nodes.value_of(node)
    shape = [_private_sizes.hint(size, symbols) for size in value.shape]
    return torch.zeros(shape, dtype=value.dtype, device=value.device)


def _is_own_term(term: object, sources: Mapping[fx.Node, int]) -> bool:
    return (
        term not in sources and fx_nodes.op_family(term) not in _ZEROS
        if isinstance(term, fx.Node)
        else term != 0
    )

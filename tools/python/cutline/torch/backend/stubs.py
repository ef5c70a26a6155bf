"""The forward and backward graphs that AOTAutograd is given for a compiled step.

It reads the calling convention from them: forward gives its outputs, the saved tensors and then the saved
sizes, and backward takes the sizes, the tensors and then the tangents. It never runs them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, _private_joint, _private_sizes, fx_nodes

from .step import CompiledStep

_PASS = "cutline_pass"


def make(
    joint: fx.GraphModule, num_fwd_outputs: int, step: CompiledStep
) -> tuple[fx.GraphModule, fx.GraphModule]:
    results = [node for node, _ in _private_joint.joint_outputs(joint.graph)]
    record = {"val": _private_sizes.unknown_size()}

    forward, call = _stub(
        lambda args: step.forward(args), [node.meta for node in fx_nodes.forward_inputs(joint)]
    )
    outputs = _select(call, results[:num_fwd_outputs])
    saved = [
        forward.call_function(operator.getitem, (call, num_fwd_outputs + i))
        for i in range(step.saved_count + 1)
    ]
    # DDP's splitter wants an example of every result. Any but an input's would pass for a buffer that
    # backward may reuse, which forbids `retain_graph`.
    examples = map(fx_nodes.value_of, fx_nodes.forward_inputs(joint))
    example = next(one for one in examples if isinstance(one, torch.Tensor))
    for node in saved:
        node.meta = {"val": example}
    saved[-1].meta = record
    forward.output((*outputs, *saved))

    tangents = [node.meta for node in joint.graph.nodes if _private_joint.is_backward_input(node)]
    backward, call = _stub(lambda args: step.backward(args), [record, *tangents])
    backward.output(tuple(_select(call, results[num_fwd_outputs:])))
    return fx.GraphModule({}, forward), fx.GraphModule({}, backward)


def callable_of(stub: fx.GraphModule) -> Callable[[list[Any]], Any]:
    """The pass that it stands for."""
    return _private.boxed(next(node.meta[_PASS] for node in stub.graph.nodes if _PASS in node.meta))


def _stub(run: Callable[[list[Any]], Any], inputs: list[dict[str, Any]]) -> tuple[fx.Graph, fx.Node]:
    graph = fx.Graph()
    placeholders = [graph.placeholder(f"input_{i}") for i in range(len(inputs))]
    for placeholder, meta in zip(placeholders, inputs, strict=True):
        placeholder.meta = {"val": meta.get("val")}
    call = graph.call_function(list, (placeholders,))
    call.meta[_PASS] = run
    return graph, call


def _select(call: fx.Node, results: Sequence[object]) -> list[Any]:
    selections: list[Any] = [*results]
    for position, result in enumerate(results):
        if isinstance(result, fx.Node):
            selections[position] = call.graph.call_function(operator.getitem, (call, position))
            selections[position].meta = {"val": result.meta.get("val")}
    return selections

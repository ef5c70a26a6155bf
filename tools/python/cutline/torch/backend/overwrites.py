"""Between the passes, a script may overwrite any tensor that eager's backward would not read."""

from __future__ import annotations

import re
from collections.abc import Collection

import torch
from torch import fx

from cutline.torch import _private, _private_joint, fx_nodes

_READS_NO_ELEMENT = re.compile(r"sym_|new_|\w+_like$")


def storage_of(node: fx.Node) -> fx.Node:
    """The node that made the memory."""
    while fx_nodes.is_view(node) or (
        fx_nodes.is_selection(node) and fx_nodes.is_view(node.all_input_nodes[0])
    ):
        node = node.all_input_nodes[0]
    return node


def saved_by_eager(module: fx.GraphModule) -> set[fx.Node]:
    """A checkpoint keeps what goes into it, and nothing that it makes."""
    read = {
        storage_of(operand)
        for node in module.graph.nodes
        if (_private_joint.was_traced_in_backward(node) or _is_checkpointed(node)) and _reads_elements(node)
        for operand in node.all_input_nodes
    }
    return {node for node in read if not _is_checkpointed(node)}


def volatile_inputs(
    module: fx.GraphModule, saved: Collection[fx.Node], weights: Collection[int], parameters: Collection[int]
) -> list[fx.Node]:
    """Only an optimizer writes to `weights`, unless the script shows otherwise by a copy."""
    lasting = {*weights, None}
    cloned = {
        storage_of(node.all_input_nodes[0])
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.clone.default)
        if "memory_format" not in node.kwargs
    }
    # Autocast casts every parameter, and keeping those copies would cost half the model again.
    inputs = fx_nodes.forward_inputs(module)
    cloned |= {
        storage_of(node.all_input_nodes[0])
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten._to_copy.default)
    } - {inputs[position] for position in parameters}
    coefficients = _coefficients(module, saved)
    return [
        node
        for node in inputs
        if isinstance(fx_nodes.value_of(node), torch.Tensor)
        and node not in saved
        and not coefficients.issuperset(node.users)
        and (node in cloned or _private_joint.position_of_argument(node) not in lasting)
    ]


def _coefficients(module: fx.GraphModule, saved: Collection[fx.Node]) -> set[fx.Node]:
    """Arithmetic on several inputs that need no gradient, whose result eager saves.

    It is no snapshot of any one of them, and keeping it would cost memory where they cost none.
    """
    trained = [
        _private_joint.differentiated_input(one)
        for node, one in _private_joint.joint_outputs(module.graph)
        if node
    ]
    fixed = {
        node for node in fx_nodes.forward_inputs(module) if _private_joint.description_of(node) not in trained
    }
    mixtures = []
    for node in module.graph.nodes:
        is_pointwise = _private.is_operator(node.target) and torch.Tag.pointwise in node.target.tags
        if is_pointwise and len(node.all_input_nodes) > 1 and fixed.issuperset(node.all_input_nodes):
            fixed.add(node)
            mixtures.append(node)
    found: set[fx.Node] = set()
    for node in reversed(mixtures):
        value = fx_nodes.value_of(node)
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        if is_float and (node in saved or found.issuperset(node.users)):
            found.add(node)
    return found


def _is_checkpointed(node: fx.Node) -> bool:
    return node.op == "call_function" and _private_joint.checkpoint_policy(node).endswith("RECOMPUTE")


def _reads_elements(node: fx.Node) -> bool:
    return node.op == "call_function" and not _READS_NO_ELEMENT.match(fx_nodes.op_name(node))

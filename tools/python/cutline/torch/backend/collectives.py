"""Lets a collective travel while work that does not need it goes on."""

from __future__ import annotations

import torch
from torch import fx

from cutline.torch import _private_joint, fx_nodes
from cutline.torch.fx_graph import DTYPES, JointGraph

from . import tangents
from .layouts import layout_of

_WAITED_FOR_LATER = "cutline_waited_for_later"


def is_waited_for_later(node: fx.Node) -> bool:
    return _WAITED_FOR_LATER in node.meta


def put_off_waits(module: fx.GraphModule) -> None:
    """As far as the next effect or draw, so that their order holds and one collective travels at most."""
    waits = [node for node in module.graph.nodes if _is_wait(node)]
    gradients = tangents.sources_of(module) if waits else {}
    for wait in waits:
        start = wait.all_input_nodes[0]
        if not (fx_nodes.is_collective(start) and len(start.users) == 1 and _is_same_pass(start, wait)):
            continue
        if not _is_kept_as_it_comes(fx_nodes.value_of(start)):
            continue
        # Backward may drop a forward value and make it again, and the first copy would then not be held.
        if _private_joint.was_traced_in_backward(start) and not all(
            one in gradients for one in _tensors_read(start)
        ):
            continue
        start.meta[_WAITED_FOR_LATER] = True
        waiting, node = {wait}, wait.next
        while node.op == "call_function" and not _is_barrier(node, wait):
            following = node.next
            if waiting.intersection(node.all_input_nodes):
                waiting.add(node)
            else:
                wait.prepend(node)
            node = following


def hold_operands(joint: JointGraph) -> None:
    """A wait is made to read its collective's operands, so that no kernel overwrites them before it."""
    for call in joint.document["nodes"]:
        wait = joint.nodes.get(call["name"])
        if wait and _is_wait(wait) and is_waited_for_later(start := wait.all_input_nodes[0]):
            held = [joint.names[one] for one in _tensors_read(start)]
            call.setdefault("kwargs", {})["held"] = [f"%{name}" for name in held]
            joint.operands[call["name"]] += held


def _is_wait(node: fx.Node) -> bool:
    return fx_nodes.op_name(node) == "_c10d_functional.wait_tensor"


def _is_kept_as_it_comes(result: object) -> bool:
    """A wait finds its collective by the result's storage, so the step must not copy or wrap that."""
    if not isinstance(result, torch.Tensor) or result.dtype not in DTYPES:
        return False
    shape, strides, _ = layout_of(result)
    return 0 not in shape and tuple(strides) == torch.empty(shape, device="meta").stride()


def _tensors_read(node: fx.Node) -> list[fx.Node]:
    return [one for one in node.all_input_nodes if isinstance(fx_nodes.value_of(one), torch.Tensor)]


def _is_same_pass(a: fx.Node, b: fx.Node) -> bool:
    return _private_joint.was_traced_in_backward(a) == _private_joint.was_traced_in_backward(b)


def _is_barrier(node: fx.Node, wait: fx.Node) -> bool:
    return not _is_same_pass(node, wait) or fx_nodes.has_effect(node) or fx_nodes.draws_from_generator(node)

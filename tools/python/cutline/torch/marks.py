"""The `recompute` mark of each node: the user's checkpoint policies, and what may not run twice."""

from __future__ import annotations

import torch
from torch import fx

from . import _private, _private_joint, _private_sizes, fx_nodes

_MARK_OF_POLICY = {
    "MUST_SAVE": "never",
    "MUST_CPU_OFFLOAD": "never",
    "PREFER_SAVE": "avoid",
    "PREFER_CPU_OFFLOAD": "avoid",
    "PREFER_RECOMPUTE": "prefer",
    "MUST_RECOMPUTE": "always",
}
_OFFLOAD_OF_POLICY = {"MUST_CPU_OFFLOAD": "must", "PREFER_CPU_OFFLOAD": "prefer"}
_RECOMPUTED = ("prefer", "always")


def find_marks(forward_side: list[fx.Node], stateful: set[fx.Node]) -> dict[fx.Node, str]:
    """Marks for the nodes that need no tangent. `stateful` are those that advance a generator."""
    marks = {node: _MARK_OF_POLICY[policy] for node in forward_side if (policy := _policy_of(node))}
    for boundary in [node for node in marks if _ends_region(node, marks)]:
        _keep(boundary, marks)
    for node in forward_side:
        if node.op != "call_function" or fx_nodes.is_selection(node):
            continue
        if isinstance(fx_nodes.value_of(node), torch.SymFloat):
            # AOTAutograd cannot hand a symbolic float to backward.
            marks[node] = "always"
        elif node in stateful or _runs_once(node, marks.get(node) in _RECOMPUTED):
            marks[node] = "never"
        elif _private.is_higher_order(node.target):
            # What its subgraphs cost is not known, and may be a great deal.
            marks.setdefault(node, "avoid")
    return marks


def offload_mark(node: fx.Node) -> str | None:
    """What lies on the CPU has nowhere to go."""
    mark = _OFFLOAD_OF_POLICY.get(_policy_of(node))
    values = _private.tree_leaves(fx_nodes.value_of(node)) if mark else ()
    return mark if any(isinstance(one, torch.Tensor) and not one.is_cpu for one in values) else None


def _policy_of(node: fx.Node) -> str:
    policy = _private_joint.checkpoint_policy(node)
    return policy if policy in _MARK_OF_POLICY and node.op == "call_function" else ""


def _ends_region(node: fx.Node, marks: dict[fx.Node, str]) -> bool:
    """Whether it is the input of a later checkpoint, which eager PyTorch keeps."""
    region = _private_joint.checkpoint_region(node)
    if region is None or marks[node] not in _RECOMPUTED:
        return False
    views = fx_nodes.closure([node], lambda one: filter(fx_nodes.is_view, one.users))
    readers = [user for view in views for user in view.users if user in marks]
    return any((_private_joint.checkpoint_region(user) or region) > region for user in readers)


def _keep(node: fx.Node, marks: dict[fx.Node, str]) -> None:
    """To keep a view is to keep its base."""
    while marks.get(node) in _RECOMPUTED:
        marks[node] = "avoid"
        if not fx_nodes.is_alias(node):
            return
        node = node.all_input_nodes[0]


def _runs_once(node: fx.Node, checkpointed: bool) -> bool:
    if fx_nodes.has_effect(node) or _private_sizes.binds_symbols(node):
        return True
    if fx_nodes.is_number(node):
        # Cheaper to keep than the tensor whose size it is.
        return any(not fx_nodes.is_number(arg) for arg in node.all_input_nodes)
    inner = [one for one in fx_nodes.subgraph_nodes(node) if one.op == "call_function"]
    if any(fx_nodes.draws_from_generator(one) or fx_nodes.has_effect(one) for one in inner):
        return True
    # A custom op may hide a random draw or a counter. One that the user checkpoints is theirs to vouch for.
    parts = [one for one in inner if _private.is_operator(one.target)] if inner else [node]
    return not checkpointed and not all(map(fx_nodes.is_builtin, parts))

"""Splits a joint FX graph into the forward and backward modules that a plan describes.

The plan decides what is saved and in which order work runs. What a node reads is always taken from the FX
graph, so the modules compute the right values even where the plan's picture of an op is rough.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import fx

from cutline.errors import UserError
from cutline.plan import Plan

from . import _private, _private_joint, _private_sizes, fx_nodes
from .fx_graph import JointGraph
from .fx_nodes import closure

# For each node of a pass, the node of the joint graph that it is a copy of.
Origins = dict[fx.Node, fx.Node]


class Split:
    """Changes `module`, which AOTAutograd does not use again."""

    def __init__(self, module: fx.GraphModule, joint: JointGraph, plan: Plan, num_fwd_outputs: int) -> None:
        self.joint = joint
        self.stored_names = {value["name"] for value in plan.summary["saved_values"]}
        self.snapshots = self._snapshot_updated_inputs(module.graph)
        self.in_forward = {node for node in module.graph.nodes if self._belongs_to_forward(node)}
        saved = self._find_saved(module.graph, num_fwd_outputs)
        self._drop_unused_snapshots(saved)
        self.originals = {node.name: node for node in module.graph.nodes}
        forward, backward = _private.split_joint(module, saved, num_fwd_outputs)
        self.origins: Origins = {}
        self.forward = self._reorder(forward, plan.forward, is_backward=False)
        self.backward = self._reorder(backward, plan.backward, is_backward=True)

    def copies_of(self, values: Iterable[str]) -> set[fx.Node]:
        """The nodes of either pass that stand for these values of the plan."""
        names = set(values)
        return {copy for copy, origin in self.origins.items() if self.joint.names.get(origin) in names}

    def _snapshot_updated_inputs(self, graph: fx.Graph) -> dict[fx.Node, fx.Node]:
        """Has every reader of an input that forward overwrites read a copy, which backward can be given."""
        snapshots: dict[fx.Node, fx.Node] = {}
        start = next(node for node in graph.nodes if node.op != "placeholder")
        updated = [self.joint.nodes[name] for name in self.joint.document.get("updates", ())]
        for target in updated:
            with graph.inserting_before(start):
                copy = graph.create_node(
                    "call_function", torch.ops.aten.clone.default, (target,), name="before"
                )
            example = fx_nodes.value_of(target)
            with example.fake_mode:
                copy.meta["val"] = example.clone()
            snapshots[copy] = target
            for user in list(target.users):
                if user is not copy and user.op != "output" and not _overwrites(user, target):
                    user.replace_input_with(target, copy)
        return snapshots

    def _drop_unused_snapshots(self, saved: list[fx.Node]) -> None:
        kept = closure(saved, lambda node: node.all_input_nodes[:1] if fx_nodes.is_alias(node) else ())
        for copy, target in self.snapshots.items():
            if copy not in kept:
                copy.replace_all_uses_with(target)
                copy.graph.erase_node(copy)

    def _belongs_to_forward(self, node: fx.Node) -> bool:
        """Whether it may run only once, and there."""
        if node.op == "placeholder":
            return not _private_joint.is_backward_input(node)
        if node in self.joint.backward or fx_nodes.is_alias(node):
            return False
        if fx_nodes.draws_from_generator(node):
            return node in self.joint.forward or not _private_joint.was_traced_in_backward(node)
        return node in self.snapshots or (
            node in self.joint.forward and self.joint.marks.get(node) == "never"
        )

    def _comes_from_forward(self, node: fx.Node) -> bool:
        if node in self.joint.backward or node.op == "get_attr":
            return False
        if fx_nodes.is_tuple(node):
            return False
        if fx_nodes.is_number(node) and not isinstance(fx_nodes.value_of(node), _private_sizes.Symbolic):
            return False
        maker = node
        while fx_nodes.is_selection(maker):
            maker = maker.all_input_nodes[0]
        if maker in self.in_forward:
            return True
        # A number that the plan keeps may be arithmetic on others, which costs nothing to do again.
        return self.joint.names.get(node) in self.stored_names and not fx_nodes.is_number(node)

    def _find_saved(self, graph: fx.Graph, num_fwd_outputs: int) -> list[fx.Node]:
        results = [node for node, _ in _private_joint.joint_outputs(graph)[num_fwd_outputs:]]
        effects = [node for node in graph.nodes if node in self.joint.backward and fx_nodes.has_effect(node)]
        roots = [node for node in results if isinstance(node, fx.Node)] + effects
        needed = closure(roots, lambda node: () if self._comes_from_forward(node) else node.all_input_nodes)
        return [node for node in graph.nodes if node in needed and self._comes_from_forward(node)]

    def _reorder(self, module: fx.GraphModule, schedule: list[str], is_backward: bool) -> fx.GraphModule:
        calls = {node.name: node for node in module.graph.nodes if node.op == "call_function"}
        origin = {node: self.originals.get(name, node) for name, node in calls.items()}
        ordered = [node for node in calls.values() if self._keeps_its_turn(node, origin[node], is_backward)]
        writer = _PassWriter(module.graph, ordered)
        for name in schedule:
            node = calls.get(self.joint.nodes[name].name) if name in self.joint.nodes else None
            if node is not None and node.op == "call_function":
                once = origin[node] in self.joint.backward or self.joint.marks.get(origin[node]) == "never"
                writer.run(node, again=is_backward and not once)
        module.graph = writer.finish()
        self.origins |= {copy: origin[node] for copy, node in writer.sources.items() if node in origin}
        return _private.thread_generators(module, is_backward)

    def _keeps_its_turn(self, node: fx.Node, origin: fx.Node, is_backward: bool) -> bool:
        """Effects and draws run in the order of the program. The other pass's are dropped."""
        if fx_nodes.has_effect(node):
            return (origin in self.joint.backward) == is_backward
        return fx_nodes.draws_from_generator(node) and (origin in self.in_forward) != is_backward


def _overwrites(node: fx.Node, target: fx.Node) -> bool:
    return _private.mutates(node.target) and bool(node.args) and node.args[0] is target


def check_functional(graph: fx.Graph) -> None:
    for node in graph.nodes:
        if _private.mutates(node.target) and node.args and isinstance(node.args[0], fx.Node):
            target = node.args[0]
            if target.op == "call_function" and not _private.mutates(target.target):
                raise UserError(
                    f"node '{node.name}' ({fx_nodes.op_name(node)}) overwrites '{target.name}'; the "
                    "partitioner needs a functionalised graph, in which only inputs are overwritten"
                )


class _PassWriter:
    """Copies a graph in a new order. An operand means the latest copy of its node."""

    def __init__(self, graph: fx.Graph, ordered: list[fx.Node]) -> None:
        self.old, self.new = graph, fx.Graph()
        self.latest: dict[fx.Node, fx.Node] = {}
        self.sources: Origins = {}
        # Inputs are overwritten last, when nothing can need their contents again.
        self.mutations = [node for node in ordered if _private.mutates(node.target)]
        self.ordered = [node for node in ordered if not _private.mutates(node.target)]
        self.previous = dict(zip(self.ordered[1:], self.ordered, strict=False))
        self.previous |= dict(zip(self.mutations[1:], self.mutations, strict=False))
        for node in graph.find_nodes(op="placeholder"):
            self._copy(node)

    def run(self, node: fx.Node, again: bool) -> None:
        if _private.mutates(node.target):
            return
        if again and node in self.latest:
            for stale in closure([node], lambda one: filter(fx_nodes.is_alias, one.users)):
                self.latest.pop(stale, None)
        self._provide([node])

    def finish(self) -> fx.Graph:
        output = self.old.output_node()
        self._provide(self.ordered)
        after = closure(self.mutations, lambda node: node.users)
        read = [
            arg for node in self.old.nodes if node in after or node is output for arg in node.all_input_nodes
        ]
        self._provide(node for node in read if node not in after)
        self._provide([*self.mutations, output])
        needed = {self.latest[node] for node in (*self.ordered, *self.mutations, output)}
        for node in reversed(self.new.nodes):
            if not node.users and node not in needed and node.op != "placeholder":
                self.new.erase_node(node)
                del self.sources[node]
        return self.new

    def _provide(self, nodes: Iterable[fx.Node]) -> None:
        pending = list(nodes)[::-1]
        while pending:
            node = pending[-1]
            before = [self.previous[node]] if node in self.previous else []
            missing = [one for one in (*before, *node.all_input_nodes) if one not in self.latest]
            if node in self.latest:
                pending.pop()
            elif missing:
                pending.extend(reversed(missing))
            else:
                self._copy(node)
                # Run one by one, a call's results all live for as long as any is still to be selected.
                pending.extend(user for user in reversed(node.users) if fx_nodes.is_selection(user))

    def _copy(self, node: fx.Node) -> None:
        self.latest[node] = self.new.node_copy(node, self.latest.__getitem__)
        self.sources[self.latest[node]] = node

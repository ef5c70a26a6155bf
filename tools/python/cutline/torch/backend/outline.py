"""A joint graph as the planner reads it. Reading is slow, so one reading serves many sizes."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import fx

from cutline import _core
from cutline.torch import _private, _private_sizes, fx_nodes
from cutline.torch.fx_graph import JointGraph
from cutline.torch.size_formulas import formulas_in

from . import collectives, overwrites, pieces, workspaces
from .cpu_values import CpuValues
from .deferral import Recipe, defer_outputs
from .external import ExternalCall
from .layouts import base_of, is_dense, layout_of, pattern_of
from .native_calls import Describe, describer
from .source import Source


class Calls(NamedTuple):
    by_name: dict[str, ExternalCall]
    # For those that need no Python.
    native: dict[str, Describe]
    # On a GPU, what they leave on the CPU.
    cpu_values: CpuValues | None


class Outline:
    def __init__(
        self, source: Source, joint: JointGraph, deferred: Sequence[Recipe], symbols: Mapping[str, int]
    ) -> None:
        """`joint` was read at these sizes. The `deferred` outputs are left out."""
        self.joint, self.deferred, self._source = joint, deferred, source
        self.copies = workspaces.LayoutCopies(joint)
        self._calls: dict[Hashable, Calls] = {}
        collectives.hold_operands(joint)
        rare_tangents = defer_outputs(joint, deferred)
        # The value that holds each output's elements.
        self.carriers = {name: _carrier_of(joint, name, symbols) for name in joint.outputs if name}
        self._outputs = _put_carriers_out(joint, self.carriers)
        self._gradients = _examples_of(joint, joint.document["gradients"])
        trace = _core.parse_trace(joint.to_json(), "graph")
        _note_volatile_tensors(trace, joint, source)
        trace.rare_tangents, self._volatile_inputs = rare_tangents, trace.volatile_inputs

        self._trace: _core.Trace | _core.SizedTrace = trace
        self._layouts = _symbolic_layouts(source.module) if symbols else []
        self._facts = self._facts_at(symbols)
        if symbols:
            numbered = {key: formulas_in(joint.document[key]) for key in ("inputs", "nodes")}
            self._trace = _core.SizedTrace(
                trace, _core.parse_trace(json.dumps(joint.document | numbered), "formulas")
            )
        self._with_flops = _alike(joint, (one["name"] for one in joint.document["nodes"] if "flops" in one))
        self._with_workspace = _alike(
            joint, filter(lambda name: workspaces.has_one(joint.nodes[name]), joint.operands)
        )

    def fits(self, symbols: Mapping[str, int]) -> bool:
        return self._facts_at(symbols) == self._facts

    def trace_at(
        self, symbols: Mapping[str, int], copies: Mapping[str, int], let_go: Sequence[str]
    ) -> _core.Trace:
        """Valid until the next call. `copies` are the bytes that calls take to lay out their operands.

        Backward reads the inputs that are `let_go` through copies, as if the script might overwrite them.
        """

        def by_name(groups: list[list[str]], measure: Callable[[fx.Node], int | None]) -> dict[str, int]:
            sizes = [measure(self.joint.nodes[names[0]]) or 0 for names in groups]
            return {name: size for names, size in zip(groups, sizes, strict=True) for name in names}

        def dense_strides(examples: Mapping[str, torch.Tensor]) -> dict[str, list[int]]:
            return {
                name: layout_of(one, symbols).strides
                for name, one in examples.items()
                if is_dense(one, symbols)
            }

        trace = self._trace
        if isinstance(trace, _core.SizedTrace):
            flops = by_name(
                self._with_flops,
                lambda node: fx_nodes.flops_of(node, lambda one: _private_sizes.hint(one, symbols)),
            )
            trace = trace.at(self.joint.formulas.at(symbols), flops)
        own = by_name(self._with_workspace, lambda node: workspaces.library_workspace(node, symbols))
        trace.workspaces = {name: own.get(name, 0) + copies.get(name, 0) for name in {*own, *copies}}
        trace.workspaces_in_pieces = {
            name: split.own + int(split.share_of_copies * copies.get(name, 0))
            for names in self._with_workspace
            if (split := pieces.workspace(self.joint.nodes[names[0]], symbols))
            for name in names
        }
        trace.volatile_inputs = [*dict.fromkeys([*self._volatile_inputs, *let_go])]
        # Outputs get the strides that were traced, and gradients those of their inputs, as autograd wants.
        trace.output_strides = dense_strides(self._outputs)
        trace.gradient_strides = dense_strides(self._gradients)
        return trace

    def external_calls(self, in_pieces: Mapping[str, bool]) -> Calls:
        """Those that a program makes, whole or in pieces."""
        key, joint, device = frozenset(in_pieces.items()), self.joint, self._source.device
        if key not in self._calls:
            on_cpu = (
                CpuValues(self._source.module, joint, in_pieces, device) if device.type == "cuda" else None
            )
            written = {call["name"]: call for call in joint.document["nodes"]}
            calls = {
                name: (pieces.CallInPieces if is_split else ExternalCall)(
                    joint, written[name], device, on_cpu
                )
                for name, is_split in in_pieces.items()
            }
            native = {
                name: how for name, call in calls.items() if not in_pieces[name] and (how := describer(call))
            }
            self._calls[key] = Calls(calls, native, on_cpu)
        return self._calls[key]

    def _facts_at(self, symbols: Mapping[str, int]) -> list[object]:
        """All that reading took from the sizes, other than numbers."""
        facts = self.joint.formulas.unmarked_at(symbols)
        for example in self._layouts:
            shape, strides, _ = layout_of(example, symbols)
            facts.append(is_dense(example, symbols))
            step = 1
            for size, stride in zip(reversed(shape), reversed(strides), strict=True):
                facts.append((min(size, 2), size <= 1 or stride == step))
                step *= size
        return facts


def example_node(joint: JointGraph, name: str) -> fx.Node:
    """The FX node whose result is that value alone."""
    node, path = joint.results[name]
    return next((user for user in node.users if joint.names.get(user) == name), node) if path else node


def _symbolic_layouts(module: fx.GraphModule) -> list[torch.Tensor]:
    """One example of each."""
    values = _private.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    examples = {
        pattern_of(one): one
        for one in values
        if isinstance(one, torch.Tensor) and _private.is_fake(one) and one.layout == torch.strided
    }
    return [example for pattern, example in examples.items() if pattern.is_symbolic]


def _alike(joint: JointGraph, names: Iterable[str]) -> list[list[str]]:
    """The calls, in groups that have the same op and arguments at every size."""

    def describe(value: object) -> Hashable:
        if isinstance(value, torch.Tensor):
            return value.dtype, str(value.device), *map(_private_sizes.formula_of, value.shape)
        return str(value)

    groups = defaultdict(list)
    for name in names:
        node = joint.nodes[name]
        given = fx.map_arg((node.args, node.kwargs), fx_nodes.value_of)
        groups[node.target, *map(describe, _private.tree_leaves(given))].append(name)
    return [*groups.values()]


def _carrier_of(joint: JointGraph, name: str, symbols: Mapping[str, int]) -> str:
    """As in eager, an output that is a view shares its base."""
    node, path = joint.results[name]
    if target := _updated_with(example_node(joint, name), joint):
        return target
    if path and not fx_nodes.is_view(node):
        return name
    base = base_of(example_node(joint, name))
    example = fx_nodes.value_of(base)
    if base not in joint.names or not isinstance(example, torch.Tensor):
        return name
    if target := _updated_with(base, joint):
        return target
    return joint.names[base] if base.op == "placeholder" or is_dense(example, symbols) else name


def _updated_with(node: fx.Node, joint: JointGraph) -> str | None:
    """The input that holds this value once forward has run, laid out as it was traced."""
    for user in node.users:
        if user.target is torch.ops.aten.copy_.default and user.args[1] is node:
            target = user.all_input_nodes[0]
            is_alike = layout_of(fx_nodes.value_of(target))[:2] == layout_of(fx_nodes.value_of(node))[:2]
            if is_alike and joint.document.get("updates", {}).get(joint.names[target]) == joint.names[node]:
                return joint.names[target]
    return None


def _note_volatile_tensors(trace: _core.Trace, joint: JointGraph, source: Source) -> None:
    if not joint.backward:
        return
    saved, updated = overwrites.saved_by_eager(source.module), joint.document.get("updates", ())
    volatile = overwrites.volatile_inputs(source.module, saved, source.weights, source.parameters)
    inputs = [joint.names[node] for node in volatile]
    trace.volatile_inputs = [name for name in inputs if name not in updated]
    trace.volatile_outputs = [
        name
        for name in joint.document["outputs"]
        if name not in joint.kept.values() and overwrites.storage_of(example_node(joint, name)) not in saved
    ]


def _examples_of(joint: JointGraph, names: Collection[str]) -> dict[str, torch.Tensor]:
    examples = {name: fx_nodes.value_of(example_node(joint, name)) for name in names if name in joint.results}
    return {name: one for name, one in examples.items() if isinstance(one, torch.Tensor)}


def _put_carriers_out(joint: JointGraph, carriers: Mapping[str, str]) -> dict[str, torch.Tensor]:
    """Makes them the document's outputs, with what deferred outputs keep, and gives an example of each."""
    document = joint.document
    inputs = {entry["name"] for entry in document["inputs"]}
    outputs = dict.fromkeys(carriers[name] for name in document["outputs"])
    document["outputs"] = [name for name in outputs if name not in inputs]
    for entry in document["inputs"]:
        if entry.get("tangent_of") not in document["outputs"]:
            entry.pop("tangent_of", None)
    examples = _examples_of(joint, document["outputs"])
    document["outputs"] += joint.kept.values()
    return examples | {name: fx_nodes.value_of(node) for node, name in joint.kept.items()}

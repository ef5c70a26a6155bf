"""From a joint FX graph at known sizes to a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import fx

from cutline import _core
from cutline.errors import UserError
from cutline.graph import Graph
from cutline.plan import CutOptions, Plan, partition
from cutline.torch import _private, fx_nodes
from cutline.torch.fx_graph import JointGraph, read_joint

from . import collectives, einsum, overwrites, refusals, workspaces
from .deferral import Recipe, defer_outputs
from .layouts import base_of, is_dense, layout_of
from .source import Source

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)


class Traced(NamedTuple):
    joint: JointGraph
    graph: Graph
    # The outputs that it leaves out.
    deferred: Sequence[Recipe] = ()


class Planner:
    """For one set of sizes."""

    def __init__(self, source: Source, cut: CutOptions, symbols: Mapping[str, int]) -> None:
        self._source, self._cut, self._symbols = source, cut, symbols
        # Ops that Cutline knows by name, but not on these types.
        self._refused: set[object] = set()
        self._copies: dict[str, int] = {}

    def fastest(self) -> tuple[Traced, Plan]:
        """Within the budgets that the options put on this graph by itself."""
        with einsum.as_aten(self._source.module):
            traced, plan = self._partition()
            self._copies = workspaces.layout_copies(traced.joint, plan, self._symbols)
            # Only a plan tells the layouts. Small copies are left to the slack, unless the peak is promised.
            least = 0 if self._cut.get("peak_memory") is not None else plan._plan.totals.peak_bytes // 32
            return self._partition() if max(self._copies.values(), default=0) > least else (traced, plan)

    def for_tight_budgets(self, deferred: Sequence[Recipe], taken_early: Collection[str]) -> Traced:
        with einsum.as_aten(self._source.module):
            traced = self._trace(self._read(), deferred)
        traced.graph._trace.gradients_taken_early = [*taken_early]
        return traced

    def _partition(self) -> tuple[Traced, Plan]:
        while True:
            joint = self._read()
            try:
                traced = self._trace(joint, ())
                return traced, partition(traced.graph, **self._cut)
            except UserError as error:
                blamed = joint.nodes.get(error.node or "")
                if blamed is None or _form_of(blamed) in self._refused:
                    raise
                self._refused.add(_form_of(blamed))

    def _read(self) -> JointGraph:
        source, refused, on_gpu = self._source, self._refused, self._cut["target"] == "cuda"
        return read_joint(
            source.module,
            source.num_fwd_outputs,
            opaque=lambda node: (
                _is_left_to_pytorch(node)
                or (on_gpu and _is_on_cpu(node))
                or (bool(refused) and _form_of(node) in refused)
            ),
            stateful_random=False,
            parameters=source.parameters,
            symbols=self._symbols,
        )

    def _trace(self, joint: JointGraph, deferred: Sequence[Recipe]) -> Traced:
        collectives.hold_operands(joint)
        rare_tangents = defer_outputs(joint, deferred)
        graph = _graph_of(joint, self._symbols)
        _note_volatile_tensors(graph, joint, self._source)
        graph._trace.rare_tangents = rare_tangents
        graph._trace.workspaces = Counter(workspaces.library_workspaces(joint, self._symbols)) + Counter(
            self._copies
        )
        return Traced(joint, graph, deferred)


def carrier_of(joint: JointGraph, name: str, symbols: Mapping[str, int]) -> str:
    """The value that holds an output's elements. As in eager, an output that is a view shares its base."""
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


def example_node(joint: JointGraph, name: str) -> fx.Node:
    """The FX node whose result is that value alone."""
    node, path = joint.results[name]
    return next((user for user in node.users if joint.names.get(user) == name), node) if path else node


def _form_of(node: fx.Node) -> object:
    values = [fx_nodes.value_of(one) for one in (node, *node.all_input_nodes)]
    return node.target, *(value.dtype for value in values if isinstance(value, torch.Tensor))


def _is_left_to_pytorch(node: fx.Node) -> bool:
    name = fx_nodes.op_name(node)
    if name.startswith("_scaled_dot_product") or refusals.may_be_refused(node):
        return True
    if fx_nodes.draws_from_generator(node):
        return not _core.knows_op(name) or node.kwargs.get("generator") is not None
    values = _private.tree_leaves([fx_nodes.value_of(one) for one in (node, *node.all_input_nodes)])
    return any(isinstance(value, torch.Tensor) and value.dtype in _FLOAT8 for value in values)


def _is_on_cpu(node: fx.Node) -> bool:
    """Beside a GPU's step, PyTorch computes these where they are, so that none is waited for."""
    values = [one for one in _private.tree_leaves(fx_nodes.value_of(node)) if isinstance(one, torch.Tensor)]
    return bool(values) and all(value.is_cpu for value in values)


def _note_volatile_tensors(graph: Graph, joint: JointGraph, source: Source) -> None:
    if not joint.backward:
        return
    saved, updated = overwrites.saved_by_eager(source.module), joint.document.get("updates", ())
    volatile = overwrites.volatile_inputs(source.module, saved, source.weights, source.parameters)
    inputs = [joint.names[node] for node in volatile]
    graph._trace.volatile_inputs = [name for name in inputs if name not in updated]
    graph._trace.volatile_outputs = [
        name
        for name in joint.document["outputs"]
        if name not in joint.kept.values() and overwrites.storage_of(example_node(joint, name)) not in saved
    ]


def _graph_of(joint: JointGraph, symbols: Mapping[str, int]) -> Graph:
    """Outputs get the strides that were traced, and gradients those of their inputs, as autograd wants."""

    def dense_strides(names: Collection[str]) -> dict[str, list[int]]:
        examples = {
            name: fx_nodes.value_of(example_node(joint, name)) for name in names if name in joint.results
        }
        return {
            name: layout_of(example, symbols).strides
            for name, example in examples.items()
            if isinstance(example, torch.Tensor) and is_dense(example, symbols)
        }

    document = joint.document
    inputs = {entry["name"] for entry in document["inputs"]}
    carriers = dict.fromkeys(carrier_of(joint, name, symbols) for name in document["outputs"])
    document["outputs"] = [name for name in carriers if name not in inputs]
    for entry in document["inputs"]:
        if entry.get("tangent_of") not in document["outputs"]:
            entry.pop("tangent_of", None)
    strides = dense_strides(document["outputs"])
    for node, name in joint.kept.items():
        document["outputs"].append(name)
        if is_dense(fx_nodes.value_of(node), symbols):
            strides[name] = layout_of(fx_nodes.value_of(node), symbols).strides
    graph = Graph.from_json(joint.to_json())
    graph._trace.output_strides = strides
    graph._trace.gradient_strides = dense_strides(document["gradients"])
    return graph

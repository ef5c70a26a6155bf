"""An AOTAutograd joint graph as a graph document, with the way back from its names to the FX nodes.

- A call with several results names each after the `getitem` that takes it.
- A symbolic size is written as its hint. A number that depends on data is a value with no dimensions, and
  calls that touch such a number or size are opaque.
- Forward's `copy_` into an input becomes an entry of `updates`.
- A small constant is written out, and any other becomes an input.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from . import _private, _private_joint, _private_sizes, fx_nodes
from .fx_nodes import closure, value_of
from .marks import find_marks, offload_mark
from .size_formulas import SizeFormulas

# Put before an ATen op's name, it makes the op one that Cutline does not know.
EXTERNAL = "external."

DTYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
    torch.float8_e4m3fn: "f8e4m3",
    torch.float8_e5m2: "f8e5m2",
}
# Any other type is written as an integer of its size, and only opaque calls touch it.
_STAND_INS = {1: "u8", 2: "i16", 4: "i32", 8: "i64", 16: "i64"}
_PLACEMENT_KEYWORDS = ("device", "layout", "pin_memory", "memory_format", "non_blocking")
_LARGEST_WRITTEN_CONSTANT = 256

Json = dict[str, Any]
# The indices that lead from what a call returns to one result.
ResultPath = tuple[int | str, ...]


@dataclass
class JointGraph:
    document: Json = field(default_factory=dict)
    # The FX node of each input and node of the document. An input may be a `get_attr`. One that is absent
    # here is a stand-in, which exists only to own a gradient and which nothing reads.
    nodes: dict[str, fx.Node] = field(default_factory=dict)
    # The value that each FX node stands for. Sizes, tuples and objects have none.
    names: dict[fx.Node, str] = field(default_factory=dict)
    # For each value, the FX node that makes it and where it lies in that node's result.
    results: dict[str, tuple[fx.Node, ResultPath]] = field(default_factory=dict)
    # For each node, the values that it reads in order of mention: the operands of an opaque call.
    operands: dict[str, list[str]] = field(default_factory=dict)
    # For each forward result of the FX graph its value, or None if it is not a tensor.
    outputs: list[str | None] = field(default_factory=list)
    # For each backward result its key in the document's `gradients`, or None.
    gradients: list[str | None] = field(default_factory=list)
    # Values that forward gives besides its results, for making a deferred one.
    kept: dict[fx.Node, str] = field(default_factory=dict)
    marks: dict[fx.Node, str] = field(default_factory=dict)
    # The nodes that forward must run, and those that only backward can.
    forward: set[fx.Node] = field(default_factory=set)
    backward: set[fx.Node] = field(default_factory=set)
    # Of the document's numbers.
    formulas: SizeFormulas = field(default_factory=SizeFormulas)

    def to_json(self) -> str:
        return json.dumps(self.document, separators=(",", ":"), allow_nan=False)


@dataclass(frozen=True)
class ReadOptions:
    name: str = "step"
    # Calls to write as opaque, with their FLOPs, even if Cutline knows the op.
    opaque: Callable[[fx.Node], bool] = lambda _: False
    # Whether PyTorch's generators draw the random numbers. Opaque random ops always count as stateful.
    stateful_random: bool = True
    # Whether to write the marks that ask for offloading.
    offloads: bool = True
    # The positions of the parameters among the placeholders.
    parameters: Collection[int] = ()
    # Names to use in place of the FX nodes' own.
    rename: Mapping[fx.Node, str] = field(default_factory=dict)
    # Values for symbolic sizes, by the symbol's name, in place of the tracer's hints.
    symbols: Mapping[str, int] | None = None


def read_joint(module: fx.GraphModule, num_fwd_outputs: int, **options: Any) -> JointGraph:
    """Leaves `module` as it is. For a graph with no backward, every result counts in `num_fwd_outputs`.

    `options` are the fields of ReadOptions.
    """
    return _Reader(module.graph, num_fwd_outputs, ReadOptions(**options)).read()


def _leaves(value: Any, path: ResultPath = ()) -> Iterator[tuple[ResultPath, Any]]:
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _is_foreign(value: Any) -> bool:
    """Whether no lowering can be trusted with it."""
    if isinstance(value, torch.Tensor):
        return (
            value.dtype not in DTYPES
            or value.layout != torch.strided
            or _private_sizes.depends_on_data(value)
        )
    return isinstance(value, complex) or (isinstance(value, torch.dtype) and value not in DTYPES)


class _Reader:
    def __init__(self, graph: fx.Graph, num_fwd_outputs: int, options: ReadOptions) -> None:
        self.graph, self.options, self.joint = graph, options, JointGraph()
        results = _private_joint.joint_outputs(graph)
        self.forward_results, self.backward_results = results[:num_fwd_outputs], results[num_fwd_outputs:]
        self.placeholders = list(graph.find_nodes(op="placeholder"))
        self.described = {_private_joint.description_of(node): node for node in self.placeholders}
        self.described.pop(None, None)
        self.inputs: list[Json] = []
        self.calls: list[Json] = []
        self.updates: dict[str, str] = {}
        # For a call with several results, or a selection of several, the names of those that are read.
        self.tuples: dict[fx.Node, list[str]] = {}
        self.reserved = set(options.rename.values())
        self.live = self._find_passes()

    def read(self) -> JointGraph:
        order = self._in_pass_order()
        self.runtime_numbers = self._find_runtime_numbers(order)
        stateful = {node for node in order if self._is_stateful(node)}
        early = [node for node in order if node not in self.joint.backward]
        self.joint.marks = find_marks(early, stateful)
        for position, node in enumerate(self.placeholders):
            self._add_input(node, position in self.options.parameters)
        for node in order:
            if node.op == "get_attr":
                self._add_constant(node)
            elif node.op == "call_function" and not fx_nodes.is_selection(node):
                self._add_call(node)
        outputs, gradients = self._connect_outputs(), self._connect_gradients()
        self.joint.document = {
            "format": "cutline-graph",
            "version": 1,
            "name": self.options.name,
            "inputs": self.inputs,
            "nodes": self.calls,
            "outputs": outputs,
            "gradients": gradients,
        } | ({"updates": self.updates} if self.updates else {})
        return self.joint

    def _find_passes(self) -> set[fx.Node]:
        """Returns the nodes that either pass needs."""
        effects = [node for node in self.graph.nodes if fx_nodes.has_effect(node)]
        results = [node for node, _ in self.forward_results if isinstance(node, fx.Node)]
        needed = closure(results, lambda node: node.all_input_nodes)
        late = [
            node for node in effects if _private_joint.was_traced_in_backward(node) and node not in needed
        ]
        late += filter(_private_joint.is_backward_input, self.placeholders)
        self.joint.backward = closure(late, lambda node: node.users)
        results += [node for node in effects if node not in self.joint.backward]
        self.joint.forward = closure(results, lambda node: node.all_input_nodes)
        results += effects + [node for node, _ in self.backward_results if isinstance(node, fx.Node)]
        return closure(results, lambda node: node.all_input_nodes)

    def _in_pass_order(self) -> list[fx.Node]:
        """AOTAutograd puts forward's mutations last, but an effect's place in a document tells its pass."""
        nodes = [node for node in self.graph.nodes if node in self.live and node.op != "placeholder"]
        start = next((i for i, node in enumerate(nodes) if node in self.joint.backward), len(nodes))
        return nodes[:start] + sorted(nodes[start:], key=lambda node: node not in self.joint.forward)

    def _find_runtime_numbers(self, order: list[fx.Node]) -> set[fx.Node]:
        numbers: set[fx.Node] = set()
        for node in filter(fx_nodes.is_number, [*self.placeholders, *order]):
            if (
                _private_sizes.depends_on_data(value_of(node))
                or node.target is torch.ops.aten._local_scalar_dense.default
                or not numbers.isdisjoint(node.all_input_nodes)
            ):
                numbers.add(node)
        return numbers

    def _is_opaque(self, node: fx.Node) -> bool:
        if not fx_nodes.is_builtin(node) or fx_nodes.has_effect(node) or self.options.opaque(node):
            return True
        if any(one in self.runtime_numbers for one in (node, *node.all_input_nodes)):
            return True
        given = fx.node.map_arg((node.args, node.kwargs, node), value_of)
        return any(_is_foreign(leaf) for _, leaf in _leaves(given))

    def _is_stateful(self, node: fx.Node) -> bool:
        return fx_nodes.draws_from_generator(node) and (self.options.stateful_random or self._is_opaque(node))

    def _hint(self, value: Any) -> Any:
        return self.joint.formulas.marked(value, _private_sizes.hint(value, self.options.symbols))

    def _name(self, node: fx.Node) -> str:
        if node in self.options.rename:
            return self.options.rename[node]
        return f"{node.name}.value" if node.name in self.reserved else node.name

    def _type(self, value: Any) -> Json:
        if not isinstance(value, torch.Tensor):
            kinds = {torch.SymFloat: "f64", float: "f64", torch.SymBool: "bool", bool: "bool"}
            return {"dtype": kinds.get(type(value), "i64"), "shape": []}
        shape = [max(self._hint(size), 0) for size in value.shape]
        described: Json = {"dtype": DTYPES.get(value.dtype) or _STAND_INS[value.itemsize], "shape": shape}
        if value.dtype == torch.complex128:
            shape.append(2)
        elif value.layout == torch.strided and 0 not in shape:
            strides = [max(self._hint(stride), 0) for stride in value.stride()]
            if any(size > 1 and strides[i] != math.prod(shape[i + 1 :]) for i, size in enumerate(shape)):
                described["strides"] = strides
        return described

    def _define(self, name: str, node: fx.Node, path: ResultPath = ()) -> None:
        self.joint.results[name] = node, path
        if not path:
            self.joint.names[node] = name

    def _is_value(self, node: fx.Node) -> bool:
        return isinstance(value_of(node), torch.Tensor) or node in self.runtime_numbers

    def _add_input(self, node: fx.Node, is_parameter: bool = False) -> None:
        if not self._is_value(node):
            return
        name = self._name(node)
        role = (
            "tangent" if _private_joint.is_backward_input(node) else "parameter" if is_parameter else "data"
        )
        self.inputs.append({"name": name, "role": role, **self._type(value_of(node))})
        self.joint.nodes[name] = node
        self._define(name, node)

    def _add_constant(self, node: fx.Node) -> None:
        value = value_of(node)
        is_plain = type(value) is torch.Tensor and not value.is_meta and not _is_foreign(value)
        if not is_plain or value.numel() > _LARGEST_WRITTEN_CONSTANT or not value.is_contiguous():
            self._add_input(node)
            return
        name = self._name(node)
        numbers = self._argument(_private.values_of(value), [])
        self.calls.append({"name": name, "op": "constant", "args": [numbers], **self._type(value)})
        self.joint.nodes[name] = node
        self._define(name, node)

    def _add_call(self, node: fx.Node) -> None:
        if self._add_update(node):
            return
        operands: list[str] = []
        args = self._argument(node.args, operands)
        keywords = [key for key in node.kwargs if key not in _PLACEMENT_KEYWORDS]
        kwargs = {key: self._argument(node.kwargs[key], operands) for key in keywords}
        name, op = self._name(node), fx_nodes.op_name(node)
        results = self._results(node)
        if not results and not (operands and fx_nodes.has_effect(node)) and not self._is_bare_effect(node):
            return
        call: Json = {"name": name, "op": op, "args": args, "kwargs": kwargs}
        if self._is_opaque(node):
            call["op"] = EXTERNAL + op if fx_nodes.is_builtin(node) else op
            call["flops"] = fx_nodes.flops_of(node, self._hint)
        call |= {"scope": fx_nodes.scope_of(node), "source": fx_nodes.source_of(node)}
        call["recompute"] = self.joint.marks.get(node)
        call["offload"] = offload_mark(node) if self.options.offloads and call["recompute"] else None
        self.calls.append({key: item for key, item in call.items() if item} | (results or {"results": []}))
        self.joint.nodes[name], self.joint.operands[name] = node, operands

    def _is_bare_effect(self, node: fx.Node) -> bool:
        """An effect with no tensor in or out, other than a check on sizes."""
        return fx_nodes.has_effect(node) and not fx_nodes.is_builtin(node)

    def _add_update(self, node: fx.Node) -> bool:
        overwrites = node.target is torch.ops.aten.copy_.default or fx_nodes.replaces_storage(node)
        if not overwrites or node in self.joint.backward:
            return False
        target, source = node.args[:2]
        if not (isinstance(target, fx.Node) and isinstance(source, fx.Node) and self._update(target, source)):
            return False
        self.joint.names[node] = self.joint.names[source]
        return True

    def _update(self, target: fx.Node, source: fx.Node) -> bool:
        old, new = self._type(value_of(target)), self._type(value_of(source))
        if target.op != "placeholder" or (old["dtype"], old["shape"]) != (new["dtype"], new["shape"]):
            return False
        self.updates[self.joint.names[target]] = self.joint.names[source]
        return True

    def _results(self, node: fx.Node) -> Json:
        """The keys that give the call's result types, or none if it has no result to speak of."""
        value = value_of(node)
        if self._is_value(node):
            if fx_nodes.has_effect(node) and not node.users:
                return {"results": [None]}
            self._define(self._name(node), node)
            return self._type(value)
        if not isinstance(value, list | tuple | dict):
            return {}
        selections = self._selections(node)
        results = [self._result(node, path, leaf, selections) for path, leaf in _leaves(value)]
        return {"results": results} if any(results) else {}

    def _selections(self, call: fx.Node) -> dict[fx.Node, ResultPath]:
        """The live nodes that stand for a part of the call's result and are read as they are."""
        paths: dict[fx.Node, ResultPath] = {call: ()}
        pending = [call]
        while pending:
            whole = pending.pop()
            for user in whole.users:
                if user in self.live and fx_nodes.is_selection(user) and user.args[0] is whole:
                    key: Any = user.args[1]
                    key = key % len(value_of(whole)) if isinstance(key, int) else key
                    paths[user] = (*paths[whole], key)
                    pending.append(user)
        return {
            node: path
            for node, path in paths.items()
            if any(user.op == "output" or (user in self.live and user not in paths) for user in node.users)
        }

    def _result(
        self, call: fx.Node, path: ResultPath, leaf: Any, selections: dict[fx.Node, ResultPath]
    ) -> Json | None:
        takers = [node for node, prefix in selections.items() if path[: len(prefix)] == prefix]
        exact = [node for node in takers if selections[node] == path]
        if not takers or not (isinstance(leaf, torch.Tensor) or not self.runtime_numbers.isdisjoint(exact)):
            return None
        name = self._name(exact[0]) if exact else ".".join(map(str, (call.name, *path)))
        self._define(name, call, path)
        for node in takers:
            if node in exact:
                self.joint.names[node] = name
            else:
                self.tuples.setdefault(node, []).append(name)
        return {"name": name, **self._type(leaf)}

    def _argument(self, given: Any, operands: list[str]) -> Any:
        if isinstance(given, fx.Node):
            if given in self.joint.names:
                operands.append(self.joint.names[given])
                return f"%{operands[-1]}"
            if given in self.tuples:
                operands.extend(self.tuples[given])
                return [f"%{name}" for name in self.tuples[given]]
            given = value_of(given) if fx_nodes.is_number(given) else given.name
        if isinstance(given, list | tuple | dict):
            items = given.values() if isinstance(given, dict) else given
            return [self._argument(item, operands) for item in items]
        given = self._hint(given)
        if isinstance(given, float):
            return given if math.isfinite(given) else str(given)
        if given is None or isinstance(given, int):
            return given
        if isinstance(given, torch.dtype | torch.device | torch.layout | torch.memory_format | str | complex):
            return DTYPES.get(given, str(given).lstrip("%"))  # type: ignore[arg-type]
        # Not its repr, which may hold an address and so differ between ranks.
        return type(given).__name__

    def _connect_outputs(self) -> list[str]:
        tangents = {
            _private_joint.output_of_tangent(
                _private_joint.description_of(self.joint.nodes[entry["name"]])
            ): entry
            for entry in self.inputs
        }
        for node, description in self.forward_results:
            name = self.joint.names.get(node) if isinstance(node, fx.Node) else None
            self.joint.outputs.append(name)
            if name is None or description is None:
                continue
            if description in tangents:
                tangents[description]["tangent_of"] = name
            target = self.described.get(_private_joint.overwritten_input(description))
            if target and not _private.same_storage(value_of(target), value_of(node)):
                self._update(target, node)
        # An overwritten input is returned as itself, whereas its name would mean the old contents.
        outputs = [name for name in dict.fromkeys(self.joint.outputs) if name and name not in self.updates]
        for entry in self.inputs:
            if entry.get("tangent_of") in self.updates:
                del entry["tangent_of"]
        return outputs

    def _connect_gradients(self) -> dict[str, str]:
        gradients: dict[str, str] = {}
        for position, (node, description) in enumerate(self.backward_results):
            name = self.joint.names.get(node) if isinstance(node, fx.Node) else None
            owner = self._owner_of_gradient(node, position, description, gradients) if name else None
            self.joint.gradients.append(owner)
            if name and owner:
                gradients[owner] = name
        return gradients

    def _owner_of_gradient(self, node: fx.Node, position: int, description: Any, taken: Json) -> str:
        """Effect tokens and the parts of a tensor subclass may have no input of their shape."""
        guess = self.placeholders[position] if position < len(self.placeholders) else None
        owner = self.described.get(_private_joint.differentiated_input(description), guess)
        wanted = self._type(value_of(node))
        if owner in self.joint.names and owner not in self.joint.backward:
            name = self.joint.names[owner]
            if name not in taken and self._type(value_of(owner))["shape"] == wanted["shape"]:
                return name
        name = f"gradient.{position}.owner"
        self.inputs.append({"name": name, "role": "data", "dtype": wanted["dtype"], "shape": wanted["shape"]})
        return name

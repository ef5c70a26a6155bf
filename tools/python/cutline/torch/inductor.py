"""Keeps the plan's picture of memory and Inductor's kernels in step.

Inductor calls PyTorch's kernels for some ops that Cutline would fuse, so the plan is told which. It also
computes a pointwise value wherever it is read, and reorders what it has fused. That keeps operands alive past
matmuls and brings recomputation forward, so under a peak budget fences hold it to the plan.
"""

from __future__ import annotations

import itertools

import torch
from torch import fx

from . import _private, _private_inductor, _private_joint, fx_nodes
from .fx_graph import JointGraph

aten = torch.ops.aten

_MATMULS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten._int_mm)
# Inductor has lowerings for these, which end in a library call or a template.
_OTHER_CALLS = ("convolution", "_scaled_mm", "_scaled_dot_product", "_grouped_mm", "_scaled_grouped_mm")
_SEEDED = ("prims.inductor_random", "prims.inductor_randint")
_CONVERT = torch.ops.prims.convert_element_type.default
_EXTREMA = (aten.amax.default, aten.amin.default, aten.max.default, aten.min.default)
# In the metadata of a node whose operand must be read from memory.
_READS_MEMORY = "cutline_reads_memory"


def is_opaque(node: fx.Node) -> bool:
    """Whether the op runs whole, and is not a matmul, which the plan knows to do so."""
    if fx_nodes.is_alias(node) or _is_matmul(node):
        return False
    if _READS_MEMORY in node.meta:
        return True
    return fx_nodes.op_name(node).startswith(_OTHER_CALLS) or _private_inductor.calls_aten(node.target)


def _is_matmul(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _MATMULS


def describe_draws(joint: JointGraph) -> None:
    """Respells Inductor's random ops, which are functions of a saved seed, as ones that the plan can fuse."""
    calls = []
    for call in joint.document["nodes"]:
        node = joint.nodes[call["name"]]
        if call["op"] == "prims.inductor_lookup_seed":
            call |= {"op": "select.int", "args": [call["args"][0], 0, call["args"][1]]}
            call.pop("recompute", None)
        elif call["op"] in _SEEDED and not _private_inductor.redraws_alike(fx_nodes.value_of(node).device):
            call["recompute"] = joint.marks[node] = "never"
        elif call["op"] in _SEEDED:
            seed, spread = joint.operands[call["name"]][-1], f"{call['name']}.seed"
            calls.append({"name": spread, "op": "expand", "args": [f"%{seed}", call["shape"]]})
            op, bounds = ("rand_like", []) if call["op"] == _SEEDED[0] else ("randint_like", [2])
            call |= {"op": op, "args": [f"%{spread}", *bounds], "kwargs": {"dtype": call["dtype"]}}
        calls.append(call)
    joint.document["nodes"] = calls


def match_extrema_afresh(graph: fx.Graph) -> None:
    """Makes the gradient of a maximum find its position among the very values that it is compared with.

    That gradient is `x == amax(x)` over the number of matches. Inductor rounds only what it stores, so an `x`
    that backward recomputes need not equal the maximum that forward saved, and the result is 0 / 0. Here
    backward puts its `x` in memory and takes the maximum again.
    """
    for test in list(graph.find_nodes(op="call_function", target=aten.eq.Tensor)):
        for operand in test.all_input_nodes if _private_joint.was_traced_in_backward(test) else ():
            chain = [operand]
            while fx_nodes.is_view(chain[-1]) or chain[-1].target is _CONVERT:
                chain.append(chain[-1].all_input_nodes[0])
            if chain[-1].target not in _EXTREMA:
                continue
            with graph.inserting_before(test):
                copies = [graph.node_copy(node) for node in reversed(chain)]
            copies[0].meta[_READS_MEMORY] = True
            for reader, old, new in zip([*copies[1:], test], reversed(chain), copies, strict=True):
                reader.replace_input_with(old, new)
            for node in (*copies, test):
                _private_joint.leave_to_backward(node)


def add_fences(module: fx.GraphModule, stored: set[fx.Node], peak_bytes: int | None) -> None:
    """A fence takes the values that the plan holds in memory across it.

    Given a peak to keep to, one goes before every library call. Otherwise Inductor is left all the freedom
    that correct results allow.
    """
    graph = module.graph
    stretches = _stretches(graph, at_calls=peak_bytes is not None)
    if len(stretches) == 2:
        return
    if peak_bytes is not None:
        stretches = _repeat_unstored(graph, stretches, stored)
    for stretch, following in itertools.pairwise(stretches):
        inside = set(stretch)
        held = [node for node in stretch if node in stored and _may_move(node) and _escapes(node, inside)]
        with graph.inserting_before(following[0]):
            graph.call_function(_private_inductor.fence(), (held, peak_bytes)).meta["val"] = None
    module.recompile()


def _stretches(graph: fx.Graph, at_calls: bool) -> list[list[fx.Node]]:
    stretches: list[list[fx.Node]] = [[]]
    for node in graph.nodes:
        if node.op == "output" or _READS_MEMORY in node.meta or (at_calls and _is_call(node)):
            stretches.append([])
        stretches[-1].append(node)
    return stretches


def _repeat_unstored(
    graph: fx.Graph, stretches: list[list[fx.Node]], stored: set[fx.Node]
) -> list[list[fx.Node]]:
    """Gives each stretch its own copy of the values that the plan computes wherever they are read.

    Inductor would store one that is dear and has several readers, such as a SiLU that backward needs twice.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    unstored: set[fx.Node] = set()
    for node in graph.nodes:
        is_unstored_view = fx_nodes.is_view(node) and node.all_input_nodes[0] in unstored
        if is_unstored_view or (node not in stored and _is_pointwise(node)):
            unstored.add(node)
    earlier: set[fx.Node] = set()
    for stretch in stretches:
        copies: dict[fx.Node, fx.Node] = {}
        # An input may be overwritten by the time that a mutation runs.
        for reader in (node for node in stretch[1:] if not _private.mutates(node.target)):
            wanted = [arg for arg in reader.all_input_nodes if arg in earlier]
            missing = fx_nodes.closure(wanted, lambda one: earlier.intersection(one.all_input_nodes))
            with graph.inserting_before(reader):
                for node in sorted(missing - copies.keys(), key=position.__getitem__):
                    copies[node] = graph.node_copy(node)
                    _read_copies(copies[node], copies)
            _read_copies(reader, copies)
        earlier.update(unstored.intersection(stretch))
    for node in reversed(graph.nodes):
        if not node.users and (node in unstored or node not in position):
            graph.erase_node(node)
    return _stretches(graph, at_calls=True)


def _read_copies(reader: fx.Node, copies: dict[fx.Node, fx.Node]) -> None:
    for arg in reader.all_input_nodes:
        if arg in copies:
            reader.replace_input_with(arg, copies[arg])


def _is_pointwise(node: fx.Node) -> bool:
    is_tagged = torch.Tag.pointwise in getattr(node.target, "tags", ())
    is_pure = not (fx_nodes.has_effect(node) or fx_nodes.draws_from_generator(node))
    return (is_tagged or node.target is _CONVERT) and is_pure and not _is_call(node)


def _is_call(node: fx.Node) -> bool:
    if node.op != "call_function" or fx_nodes.is_number(node) or fx_nodes.is_alias(node):
        return False
    return _is_matmul(node) or is_opaque(node)


def _may_move(node: fx.Node) -> bool:
    """Whether Inductor could compute it where it is read. A matmul too, if that is in a sum."""
    if node.op != "call_function" or fx_nodes.is_alias(node) or fx_nodes.has_effect(node):
        return False
    return isinstance(fx_nodes.value_of(node), torch.Tensor) and (_is_matmul(node) or not _is_call(node))


def _escapes(node: fx.Node, stretch: set[fx.Node]) -> bool:
    views = fx_nodes.closure([node], lambda one: filter(fx_nodes.is_view, one.users))
    return any(user not in stretch for view in views for user in view.users)

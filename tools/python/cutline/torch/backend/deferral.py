"""Outputs that one matmul can make again from much less, such as a language model's logits.

A plan that leaves them out is free to run their readers in chunks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, _private_joint, _private_sizes, fx_nodes
from cutline.torch.fx_graph import JointGraph

from .layouts import base_of, bytes_of, is_dense
from .overwrites import storage_of
from .source import Source

_MATMULS = ("mm", "addmm")
_CASTS = ("_to_copy", "clone")


@dataclass(frozen=True)
class Recipe:
    # Among forward's results.
    position: int
    # In the graph's order, so the output comes last.
    steps: list[fx.Node]
    ingredients: list[fx.Node]

    def sizes(self, symbols: Mapping[str, int]) -> tuple[int, int]:
        """The output's bytes, and those that deferring it keeps."""
        made, *kept = (
            bytes_of(fx_nodes.value_of(node), symbols) for node in (self.steps[-1], *self.ingredients)
        )
        return made, sum(kept)

    def make(self, ingredients: Sequence[torch.Tensor], symbols: Mapping[str, int]) -> torch.Tensor:
        values: dict[fx.Node, Any] = dict(zip(self.ingredients, ingredients, strict=True))
        for node in self.steps:
            args, kwargs = fx.map_arg(
                (node.args, node.kwargs),
                lambda one: (
                    values.pop(one) if one in values else _private_sizes.hint(fx_nodes.value_of(one), symbols)
                ),
            )
            target: Any = node.target
            values[node] = target(*args, **kwargs)
        return values[self.steps[-1]]  # type: ignore[no-any-return]


def find_recipes(source: Source) -> list[Recipe]:
    results = _private_joint.joint_outputs(source.module.graph)[: source.num_fwd_outputs]
    nodes = [node for node, _ in results if isinstance(node, fx.Node)]
    sharers = Counter(map(storage_of, nodes))
    forward = fx_nodes.closure(nodes, lambda node: node.all_input_nodes)
    recipes = []
    for position, (node, description) in enumerate(results):
        is_own = _private_joint.position_of_result(description) is not None and isinstance(node, fx.Node)
        chain = _chain_to_matmul(node) if is_own and sharers[storage_of(node)] == 1 else []
        # One that nothing else reads is there to be read by the script.
        if not any(user in forward and user not in chain for one in chain for user in one.users):
            continue
        steps, ingredients = chain, []
        for operand in _tensor_operands(chain[0]):
            views = _views_to_base(operand)
            ingredients.append(views[0].all_input_nodes[0] if views else operand)
            steps = views + steps
        reads = [operand for step in steps for operand in _tensor_operands(step)]
        if len({*reads}) == len(reads) and len({*steps}) == len(steps):
            recipes.append(Recipe(position, steps, ingredients))
    return recipes


def defer_outputs(joint: JointGraph, recipes: Sequence[Recipe]) -> list[str]:
    """Puts the ingredients in place of the outputs, and gives the names of the outputs' tangents."""
    document = joint.document
    names = [joint.outputs[recipe.position] for recipe in recipes]
    visible = {storage_of(joint.results[name][0]) for name in document["outputs"]}
    document["outputs"] = [name for name in document["outputs"] if name not in names]
    for recipe in recipes:
        matmul = next(joint.names[one] for one in recipe.steps if fx_nodes.op_family(one) in _MATMULS)
        place = next(i for i, call in enumerate(document["nodes"]) if call["name"] == matmul)
        for node in recipe.ingredients:
            if node in joint.kept:
                continue
            name = joint.names[node]
            # The script may change an input or an output before it reads the deferred one.
            if storage_of(node) in visible or storage_of(node).op != "call_function":
                copy = {"name": f"{name}.kept", "op": "clone", "args": [f"%{name}"]}
                document["nodes"].insert(place + 1, copy)
                name = f"{name}.kept"
                joint.nodes[name] = joint.nodes[matmul]
            joint.kept[node] = name
    return [entry["name"] for entry in document["inputs"] if entry.get("tangent_of", "") in names]


def _tensor_operands(node: fx.Node) -> list[fx.Node]:
    given = _private.tree_leaves((node.args, node.kwargs))
    return [one for one in given if isinstance(one, fx.Node) and not fx_nodes.is_number(one)]


def _is_replayable(node: fx.Node) -> bool:
    known = all(
        not _private_sizes.depends_on_data(fx_nodes.value_of(one)) for one in (node, *node.all_input_nodes)
    )
    return (
        known
        and fx_nodes.is_builtin(node)
        and isinstance(fx_nodes.value_of(node), torch.Tensor)
        and "as_strided" not in fx_nodes.op_name(node)
        and not fx_nodes.draws_from_generator(node)
        and not any(isinstance(fx_nodes.value_of(one), torch.SymFloat) for one in node.all_input_nodes)
    )


def _chain_to_matmul(node: fx.Node) -> list[fx.Node]:
    """Through views, casts and functions of one tensor. Empty if it leads elsewhere."""
    chain: list[fx.Node] = []
    while _is_replayable(node):
        chain.insert(0, node)
        family, operands = fx_nodes.op_family(node), _tensor_operands(node)
        if family in _MATMULS:
            return chain
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ()) or family in _CASTS
        if len(operands) != 1 or not (is_pointwise or fx_nodes.is_view(node)):
            break
        node = operands[0]
    return []


def _views_to_base(node: fx.Node) -> list[fx.Node]:
    """A base is kept as it lies, whereas a view of it would be copied."""
    base, views = base_of(node), list[fx.Node]()
    while node is not base and _is_replayable(node):
        views.insert(0, node)
        node = node.all_input_nodes[0]
    whole = fx_nodes.value_of(base)
    is_all_read = bool(views) and bytes_of(whole) <= bytes_of(fx_nodes.value_of(views[-1]))
    return views if node is base and is_all_read and is_dense(whole) else []

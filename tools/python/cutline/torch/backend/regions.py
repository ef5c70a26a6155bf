"""Cuts Dynamo's graph around the calls whose sizes depend on data, such as those of routed experts.

Those run as eager code, which the ledger counts. Each stretch between them is a graph of its own.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.passes.split_module import split_module

from cutline.torch import _private, _private_autograd, _private_sizes, fx_nodes

# Between two such calls, fewer than these are not worth a graph.
_FEWEST_CALLS = 8


def split_by_data_dependence(module: fx.GraphModule) -> fx.GraphModule | None:
    """Its even-numbered parts have sizes that their inputs decide. None if there is nothing to separate."""
    calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
    tensors = [one for node in calls for one in _values_of(node) if isinstance(one, torch.Tensor)]
    if any(map(_private.is_transformed, tensors)):
        return None
    untraceable = _with_untraceable_backward(calls)
    if not untraceable and not any(map(_private_sizes.depends_on_data, tensors)):
        return None
    eager = _eager_among(calls, lambda node: node in untraceable or _depends_on_data(node))
    stretches = [(is_eager, [*nodes]) for is_eager, nodes in itertools.groupby(calls, eager.__contains__)]
    part_of: dict[fx.Node, int] = {}
    number = 0
    for position, (is_eager, nodes) in enumerate(stretches):
        fewest = _FEWEST_CALLS if 0 < position < len(stretches) - 1 else 1
        number += number % 2 != (is_eager or _tensors_made(nodes) < fewest)
        for node in nodes:
            # A call's several results stay with it.
            source = node.all_input_nodes[0] if fx_nodes.is_selection(node) else node
            is_part_of_tuple = source in part_of and isinstance(_private.example_of(source), list | tuple)
            part_of[node] = part_of[source] if is_part_of_tuple else number
    if not untraceable and all(part % 2 for part in part_of.values()):
        return None
    return split_module(module, module, lambda node: part_of.get(node, 0), keep_original_order=True)


def compiled(
    parts: fx.GraphModule, example_inputs: Sequence[Any], compile_part: Callable[..., Callable[..., Any]]
) -> Callable[..., Any]:
    """Dynamo's examples show each tensor as the whole graph leaves it, so each part's are made anew."""
    steps = {}

    class Tracer(fx.Interpreter):
        def call_module(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if int(target.removeprefix("submod_")) % 2 == 0:
                steps[target] = _CompiledPart(self.fetch_attr(target), args, compile_part)
            with _private.running_examples():
                return super().call_module(target, args, kwargs)

    with torch.set_grad_enabled(torch.is_grad_enabled()):
        Tracer(parts).run(*map(_private.as_example, example_inputs))
    for name, step in steps.items():
        setattr(parts, name, step)
    return parts


class _CompiledPart(torch.nn.Module):
    def __init__(
        self, part: Any, examples: Sequence[Any], compile_part: Callable[..., Callable[..., Any]]
    ) -> None:
        super().__init__()
        graph = fx.Graph()
        results = graph.graph_copy(part.graph, {})
        # A back end's graph always gives a sequence.
        self._is_single = isinstance(results, fx.Node)
        graph.output((results,) if self._is_single else results or ())
        self._run = compile_part(fx.GraphModule(part, graph), [*examples])

    def forward(self, *args: Any) -> Any:
        results = self._run(*args)
        return results[0] if self._is_single else results


def _values_of(node: fx.Node) -> list[Any]:
    return _private.tree_leaves(_private.example_of(node))


def _depends_on_data(node: fx.Node) -> bool:
    return any(
        _private_sizes.depends_on_data(one)
        for each in (node, *node.all_input_nodes)
        for one in _values_of(each)
    )


def _with_untraceable_backward(calls: list[fx.Node]) -> set[fx.Node]:
    """Custom ops whose backward reads a tensor's values, as a grouped matmul's loop reads its offsets."""
    verdicts: dict[object, bool] = {}
    custom = [
        node
        for node in calls
        if _private.is_custom_op(node.target)
        and any(_private.is_plain_example(one) and one.requires_grad for one in _values_of(node))
    ]
    for node in custom:
        if node.target not in verdicts:
            verdicts[node.target] = _private.needs_data(
                _values_of(node), functools.partial(_run_backward, node)
            )
    return {node for node in custom if verdicts[node.target]}


def _run_backward(node: fx.Node) -> None:
    def leaf(one: Any) -> Any:
        return one.detach().requires_grad_(one.requires_grad) if isinstance(one, torch.Tensor) else one

    args, kwargs = _private.tree_map(leaf, fx.map_arg((node.args, node.kwargs), _private.example_of))
    target: Any = node.target
    with torch.enable_grad():
        results = [
            one
            for one in _private.tree_leaves(target(*args, **kwargs))
            if getattr(one, "requires_grad", False)
        ]
    torch.autograd.backward(results, [*map(torch.empty_like, results)])


def _eager_among(calls: list[fx.Node], is_eager: Callable[[fx.Node], bool]) -> set[fx.Node]:
    """A `no_grad` block goes as one, since a compiled graph must end in the mode in which it began."""
    eager: set[fx.Node] = set()
    block: list[fx.Node] = []
    outer = mode = torch.is_grad_enabled()
    for node in calls:
        block.append(node)
        mode = _private.grad_mode_after(node, mode)
        if mode == outer or node is calls[-1]:
            eager.update(block if any(map(is_eager, block)) else ())
            block = []
    return eager


def _tensors_made(nodes: list[fx.Node]) -> int:
    """Views apart."""
    values = [one for node in nodes for one in _values_of(node) if isinstance(one, torch.Tensor)]
    return sum(_private_autograd.base_of_view(one) is None for one in values)

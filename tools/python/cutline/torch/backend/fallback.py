"""The passes of a graph that is left to PyTorch's kernels. As in eager, an unused output adds nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, _private_autograd, _private_sizes, fx_nodes

from . import derivatives, tangents


def link_halves(forward: fx.GraphModule, backward: fx.GraphModule, num_fwd_outputs: int) -> None:
    """Adds the link to the inputs, as the first of the saved tensors."""
    output, inputs = forward.graph.output_node(), forward.graph.find_nodes(op="placeholder")
    results = _private.tree_leaves(output.args)
    with forward.graph.inserting_before(output):
        link = forward.graph.call_function(derivatives.link_to, (inputs, results[num_fwd_outputs:]))
    output.args = ((*results[:num_fwd_outputs], link, *results[num_fwd_outputs:]),)
    first = next(node for node in backward.graph.nodes if not fx_nodes.is_number(node))
    with backward.graph.inserting_before(first):
        backward.graph.placeholder("link").meta["val"] = torch.empty(0, device="cpu")


def forward_of(module: fx.GraphModule, may_lack_tangents: bool = False) -> Callable[[list[Any]], Any]:
    whole = _private.taking_a_list(module)

    def run(args: list[Any]) -> Any:
        if may_lack_tangents:
            _private_autograd.keep_absent_tangents()
        return whole(args)

    return _private.boxed(run)


def backward_of(module: fx.GraphModule) -> Callable[[list[Any]], Any]:
    whole = _private.taking_a_list(module)
    placeholders = module.graph.find_nodes(op="placeholder")
    positions = [placeholders.index(node) for node in tangents.tangent_nodes(module)]

    def run(args: list[Any]) -> Any:
        given = [args[position] for position in positions]
        derivatives.refuse_forward_mode(given)
        absent = tangents.absent_among(given)
        del given
        return _PartialBackward(module, args, absent).boxed_run(args) if absent else whole(args)

    return _private.boxed(run)


class _PartialBackward(fx.Interpreter):
    """Skips what comes of absent tangents alone. Where the rest reads such a value, it reads zeros."""

    def __init__(self, module: fx.GraphModule, args: list[Any], absent: int) -> None:
        super().__init__(module)
        sources = tangents.sources_of(module)
        zeros = tangents.needing_zeros(tangents.offset_sources(module, sources), absent)
        self._skipped = {node for node in sources if tangents.is_absent(sources[node], absent & ~zeros)}
        placeholders = module.graph.find_nodes(op="placeholder")
        self._symbols = dict(_symbols_in(placeholders, args))
        for position, node in enumerate(placeholders):
            if sources.get(node, 0) & zeros:
                args[position] = self._stand_in(node)

    def run_node(self, node: fx.Node) -> Any:
        if node.op == "output":
            return fx.map_arg(node.args[0], self.env.get)
        return None if node in self._skipped else super().run_node(node)

    def map_nodes_to_values(self, args: Any, _reader: fx.Node) -> Any:
        return fx.map_arg(
            args, lambda node: self._stand_in(node) if node in self._skipped else self.env[node]
        )

    def _stand_in(self, node: fx.Node) -> Any:
        value = fx_nodes.value_of(node)
        if isinstance(value, torch.Tensor):
            return tangents.zeros_for(node, self._symbols)
        return _private_sizes.hint(value, self._symbols)


def _symbols_in(placeholders: Sequence[fx.Node], args: Sequence[Any]) -> Iterator[tuple[str, int]]:
    for node, given in zip(placeholders, args, strict=True):
        traced = fx_nodes.value_of(node)
        is_tensor = isinstance(given, torch.Tensor) and isinstance(traced, torch.Tensor)
        for symbol, number in (
            zip(traced.shape, given.shape, strict=False) if is_tensor else [(traced, given)]
        ):
            if name := _private_sizes.symbol_name(symbol):
                yield name, number

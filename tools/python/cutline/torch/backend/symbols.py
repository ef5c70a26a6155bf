"""The symbolic sizes of a graph, and where a call's arguments reveal them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, _private_sizes, fx_nodes

_Reader = Callable[[Sequence[Any]], Any]


class Symbols:
    def __init__(self, module: fx.GraphModule) -> None:
        wanted = {name for node in module.graph.nodes if node.users for name in _symbols_of(node)}
        self._readers: dict[str, _Reader] = {}
        self.hints: dict[str, Any] = {}
        for value, reader in _sources(module):
            name = _private_sizes.symbol_name(value)
            if name in wanted and name not in self._readers:
                self._readers[name], self.hints[name] = reader, _private_sizes.hint(value)
        self.is_complete = len(self._readers) == len(wanted)

    def read(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Their values, in the order of `hints`."""
        return tuple([reader(args) for reader in self._readers.values()])


def _symbols_of(node: fx.Node) -> Iterator[str]:
    for leaf in _private.tree_leaves(fx_nodes.value_of(node)):
        for value in (*leaf.shape, *leaf.stride()) if isinstance(leaf, torch.Tensor) else (leaf,):
            # A float from `item` is computed as the graph runs.
            if node.op == "placeholder" or isinstance(value, torch.SymInt):
                yield from _private_sizes.backed_symbols(value)


def _sources(module: fx.GraphModule) -> Iterator[tuple[object, _Reader]]:
    def number(position: int) -> _Reader:
        return lambda args: args[position]

    def size(position: int, dim: int) -> _Reader:
        return lambda args: args[position].size(dim)

    def stride(position: int, dim: int) -> _Reader:
        return lambda args: args[position].stride(dim)

    for position, node in enumerate(fx_nodes.forward_inputs(module)):
        value = fx_nodes.value_of(node)
        yield value, number(position)
        for dim in range(value.dim() if isinstance(value, torch.Tensor) else 0):
            yield value.size(dim), size(position, dim)
            yield value.stride(dim), stride(position, dim)

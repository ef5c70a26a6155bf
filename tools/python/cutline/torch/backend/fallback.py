"""The passes of a graph that is left to PyTorch's kernels. As in eager, an unused output adds nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, fx_nodes

from . import tangents


def forward_of(module: fx.GraphModule, may_lack_tangents: bool = False) -> Callable[[list[Any]], Any]:
    whole = _private.taking_a_list(module)

    def run(args: list[Any]) -> Any:
        if may_lack_tangents:
            _private.keep_absent_tangents()
        return whole(args)

    return _private.boxed(run)


def backward_of(module: fx.GraphModule) -> Callable[[list[Any]], Any]:
    whole = _private.taking_a_list(module)
    placeholders = module.graph.find_nodes(op="placeholder")
    positions = [placeholders.index(node) for node in tangents.tangent_nodes(module)]

    def run(args: list[Any]) -> Any:
        absent = tangents.absent_among([args[position] for position in positions])
        return _PartialBackward(module, absent).boxed_run(args) if absent else whole(args)

    return _private.boxed(run)


class _PartialBackward(fx.Interpreter):
    """Skips what comes of absent tangents alone. Where the rest reads such a value, it reads zeros."""

    def __init__(self, module: fx.GraphModule, absent: int) -> None:
        super().__init__(module)
        sources = tangents.sources_of(module)
        self._skipped = {node for node in sources if tangents.is_absent(sources[node], absent)}
        self._symbols: dict[str, int] = {}

    def run_node(self, node: fx.Node) -> Any:
        if node.op == "output":
            return fx.map_arg(node.args[0], self.env.get)
        value: Any = super().run_node(node) if node.op == "placeholder" or node not in self._skipped else None
        traced = fx_nodes.value_of(node)
        is_tensor = isinstance(value, torch.Tensor) and isinstance(traced, torch.Tensor)
        for symbol, number in zip(traced.shape, value.shape, strict=True) if is_tensor else [(traced, value)]:
            if number is not None and (name := _private.symbol_name(symbol)):
                self._symbols[name] = number
        return value

    def map_nodes_to_values(self, args: Any, _reader: fx.Node) -> Any:
        return fx.map_arg(
            args, lambda node: self._stand_in(node) if node in self._skipped else self.env[node]
        )

    def _stand_in(self, node: fx.Node) -> Any:
        value = fx_nodes.value_of(node)
        if not isinstance(value, torch.Tensor):
            return _private.hint(value, self._symbols)
        shape = [_private.hint(size, self._symbols) for size in value.shape]
        return torch.zeros(shape, dtype=value.dtype, device=value.device)

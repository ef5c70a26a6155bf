"""How a program's tensors line up with AOTAutograd's."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cutline import _core
from cutline.torch import _private_sizes, fx_nodes
from cutline.torch.fx_graph import DTYPES

from .deferral import Recipe
from .deferred import stand_in
from .external import Boundary, as_tensor
from .layouts import base_of, layout_of
from .outline import Outline, example_node
from .source import Source

# Takes one item from a list, or makes it.
# A place in a list, or what makes a value of the list.
Picker = int | Callable[[Sequence[Any]], Any]
Gatherer = Callable[[Sequence[Any]], Sequence[Any]]


def gatherer(pickers: Sequence[Picker]) -> Gatherer:
    """In one call where it can be, since a small step's time is mostly Python's."""
    if len(pickers) > 1 and all(isinstance(one, int) for one in pickers):
        return operator.itemgetter(*pickers)
    calls = [*map(_as_call, pickers)]
    return lambda values: [call(values) for call in calls]


def _as_call(picker: Picker) -> Callable[[Sequence[Any]], Any]:
    return operator.itemgetter(picker) if isinstance(picker, int) else picker


class Wiring:
    """Forward's results are picked from one list: the program's inputs, then what the native call gave."""

    def __init__(
        self,
        source: Source,
        outline: Outline,
        program: _core.Program,
        symbols: Mapping[str, int],
    ) -> None:
        self.source, self.joint, self.symbols, self.device = source, outline.joint, symbols, source.device
        self.carriers = outline.carriers
        inputs = program.inputs
        self.early = [one for one in inputs if one.role != "tangent"]
        self.late = [one for one in inputs if one.role == "tangent"]
        names = [one.name for one in self.early] + [one.name for one in program.outputs]
        self.forward_places = {name: place for place, name in enumerate(names)}
        self.gradient_places = {one.name: place for place, one in enumerate(program.gradients)}

    def inputs(self) -> list[Picker]:
        return [self._input(one, self.source.input_places) for one in self.early]

    def tangents(self) -> list[Picker]:
        return [self._input(one, self.source.tangent_places) for one in self.late]

    def output(self, result: Any, name: str | None) -> Picker:
        if name is None:
            return self._constant(result)
        carrier = self.carriers[name]
        base = fx_nodes.value_of(example_node(self.joint, carrier))
        whole = self._restored(self.forward_places[carrier], base)
        if carrier == name:
            return whole
        shape, strides, offset = layout_of(fx_nodes.value_of(result), self.symbols)
        offset -= layout_of(fx_nodes.value_of(base_of(example_node(self.joint, name))), self.symbols).offset

        def view(tensors: Sequence[Any]) -> Any:
            tensor = _as_call(whole)(tensors)
            # Autograd forbids changes to a view that it knows a custom function to have made.
            return tensor.as_strided(shape, strides, tensor.storage_offset() + offset).detach()

        return view

    def deferred(self, recipe: Recipe) -> Picker:
        kept = gatherer([self.forward_places[self.joint.kept[node]] for node in recipe.ingredients])
        example, symbols = fx_nodes.value_of(recipe.steps[-1]), self.symbols
        shape, strides, _ = layout_of(example, symbols)
        return lambda tensors: stand_in(
            example,
            shape,
            strides,
            functools.partial(recipe.make, [one.detach() for one in kept(tensors)], symbols),
        )

    def gradient(self, result: Any, owner: str | None) -> Picker:
        if owner is None:
            return self._constant(result)
        example = fx_nodes.value_of(result)
        if owner in self.gradient_places:
            return self._restored(self.gradient_places[owner], example)
        # The compiler has seen that the tangents which are there add nothing to it.
        shape = layout_of(example, self.symbols).shape
        return lambda _: torch.zeros(shape, dtype=example.dtype, device=example.device)

    def _input(self, wanted: _core.Input, places: Mapping[fx.Node, int]) -> Picker:
        node = self.joint.nodes.get(wanted.name)
        if node is None:
            # It only owns a gradient, and nothing reads it.
            shape, device = wanted.tensor.shape, self.device
            dtype = next(dtype for dtype, name in DTYPES.items() if name == wanted.tensor.dtype)
            return lambda _: torch.empty(shape, dtype=dtype, device=device)
        example = fx_nodes.value_of(node)
        if node.op == "get_attr":
            return lambda _: example
        place = places[node]
        if isinstance(example, torch.Tensor) and 0 not in wanted.tensor.shape:
            return place
        return lambda args: as_tensor(args[place])

    def _restored(self, place: int, example: Any) -> Picker:
        boundary = Boundary(example, self.device)
        return (lambda tensors: boundary(tensors[place])) if boundary.is_needed else place

    def _constant(self, result: Any) -> Picker:
        value = _private_sizes.hint(
            fx_nodes.value_of(result) if isinstance(result, fx.Node) else result, self.symbols
        )
        return lambda _: value

"""Double backward. A step's own kernels give the gradients, and a hook on its node ties them to a `Rerun`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from cutline.torch import _private_autograd

from . import foresight
from .derivatives import refusal_to_differentiate
from .layouts import Layout
from .rerun import Gradients, Original, Output, Rerun
from .wiring import Gatherer, gatherer

_ADVICE = "Call the step from the function that passes `create_graph`, outside any checkpoint"


def twice_differentiable(
    step: Callable[..., Any], original: Original, examples: Sequence[object], is_direct: bool
) -> Callable[..., Any]:
    tensors = {i: one for i, one in enumerate(examples) if isinstance(one, torch.Tensor)}
    # A small step's time is mostly Python's, and most of its inputs are parameters, which outlive it anyway.
    passing = [i for i, one in tensors.items() if not isinstance(one, torch.nn.Parameter)]
    counted = gatherer([i for i, one in tensors.items() if not one.is_inference()])

    def run(*args: Any) -> Any:
        call, first_node = _Call(original, args, passing, counted), _private_autograd.next_node_number()
        if call.random_states:
            with foresight.drawing_as_eager():
                results = step(*args)
            call.random_states.append(original.random_state())
        else:
            results = step(*args)
        if is_direct and not call.is_foreseen:
            call.wait_to_be_asked(results)
        else:
            call.watch(results, first_node)
        return results

    return run


class _Call:
    def __init__(
        self, original: Original, args: Sequence[Any], passing: Sequence[int], counted: Gatherer
    ) -> None:
        self._original = original
        self._outputs: dict[int, Output] = {}
        self._counted, self._is_hooked = counted, False
        # Only if the call was foreseen: what stands for each input, and where the inputs' gradients go.
        self._kept: Sequence[Any] = ()
        self._edges: list[Any] = []
        self.random_states: list[list[torch.Tensor]] = []
        self.is_foreseen = foresight.is_graph_asked_for()
        if self.is_foreseen:
            self._edges, copied = _edges_of(args), {*original.updated, *original.volatile}
            kept = [_stand_in(one, position in copied) for position, one in enumerate(args)]
            self._kept, args = kept, [witness for _, witness in kept]
            self.random_states += [original.random_state()] if original.draws else []
        self._writes, self._args = sum(map(_private_autograd.version_of, counted(args))), [*args]
        for position in passing:
            self._args[position] = weakref.ref(args[position])

    def wait_to_be_asked(self, results: Sequence[Any]) -> None:
        """A direct call's backward is our own, and needs no hook. Its results are its node's, in order."""
        self._outputs = _plain_outputs(len(results))
        if node := results[0].grad_fn:
            node.tie_to_rerun = self._differentiable

    def watch(self, results: Sequence[Any], first_node: int) -> None:
        node = None
        for position, result in enumerate(results):
            if not isinstance(result, torch.Tensor) or not result.requires_grad:
                continue
            base = _private_autograd.base_of_view(result)
            if made := _private_autograd.function_behind(result, first_node):
                node, self._outputs[made[1]] = made[0], Output(position)
            elif (
                base is not None
                and base.dtype == result.dtype
                and type(base) is torch.Tensor
                and not base.is_nested
                and (made := _private_autograd.function_behind(base, first_node))
            ):
                node, known = made[0], self._outputs.get(made[1]) or Output(None, _layout_of(base))
                self._outputs[made[1]] = known._replace(views=[*known.views, (position, _layout_of(result))])
        if node:
            node.register_prehook(self._before_backward)

    def _before_backward(self, _tangents: Sequence[Any]) -> None:
        """A hook that is shown every gradient costs more, so only a backward that builds a graph gets one."""
        if torch.is_grad_enabled() and not self._is_hooked:
            self._is_hooked = True
            _private_autograd.running_node().register_hook(self._after_backward)
        elif not self._is_hooked:
            self._let_go()

    def _let_go(self) -> None:
        if not _private_autograd.backward_keeps_graph():
            self._kept, self._edges, self._args = (), [], []

    def _after_backward(self, gradients: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, ...] | None:
        try:
            return self._differentiable(gradients, tangents) if torch.is_grad_enabled() else None
        finally:
            self._let_go()

    def _differentiable(self, gradients: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, ...]:
        args = [one() if isinstance(one, weakref.ref) else one for one in self._args]
        given = {number: one for number, one in enumerate(tangents) if one is not None}
        edges, positions = self._edges or _edges_of(args), dict[Any, int]()
        firsts = {i: positions.setdefault(edge, i) for i, edge in enumerate(edges) if edge}
        # An input that is given twice has one gradient, in its first place.
        places: dict[Any, int] = {}
        totals: dict[Any, torch.Tensor] = {}
        for place, (edge, one) in enumerate(
            zip(_private_autograd.running_node().next_functions, gradients, strict=True)
        ):
            if one is not None:
                places.setdefault(edge, place)
                totals[edge] = totals[edge] + one if edge in totals else one
        is_wired = given.keys() <= self._outputs.keys() and totals.keys() <= positions.keys()
        if reason := self._obstacle(args, is_wired):
            made = refusal_to_differentiate([*totals.values()], reason)
        else:
            outputs, owners = [self._outputs[one] for one in given], [positions[edge] for edge in totals]
            rerun = Rerun(self._original, self.random_states, outputs, owners, firsts)
            inputs = [one for one, _ in self._kept] or args
            made = Gradients.apply(rerun, [*totals.values()], *inputs, *given.values())
        replaced = dict(zip(places.values(), made, strict=True))
        return tuple(map(replaced.get, range(len(gradients))))

    def _obstacle(self, args: Sequence[Any], is_wired: bool) -> str | None:
        if self._original.has_own_backward:
            return "it holds a custom autograd function"
        if any(one is None and held is not None for one, held in zip(args, self._args, strict=True)):
            return f"one of its inputs is gone. {_ADVICE}"
        if sum(map(_private_autograd.version_of, self._counted(args))) != self._writes:
            return "one of its inputs has been changed in place" + (
                "" if self.is_foreseen else f". {_ADVICE}"
            )
        if self._original.draws and not self.random_states:
            return f"it cannot draw its random numbers again. {_ADVICE}"
        return None if is_wired else "it changes an input that has a gradient, or its inputs overlap"


@functools.cache
def _plain_outputs(count: int) -> dict[int, Output]:
    return {position: Output(position) for position in range(count)}


def _edges_of(args: Sequence[Any]) -> list[Any]:
    return [get_gradient_edge(one)[:2] if getattr(one, "requires_grad", False) else None for one in args]


def _stand_in(value: Any, copies: bool) -> tuple[Any, Any]:
    """What to differentiate by, and what shows a later change.

    Neither is the input itself, whose later history may lead back to this call and so never be freed.
    """
    if not isinstance(value, torch.Tensor) or (isinstance(value, torch.nn.Parameter) and not copies):
        return value, value
    with torch.enable_grad():
        if copies or type(value) is not torch.Tensor or value.layout != torch.strided:
            return (copy := value.clone()), copy
        return _private_autograd.alias_with_history(value), value.detach()


def _layout_of(tensor: torch.Tensor) -> Layout:
    return Layout([*tensor.shape], [*tensor.stride()], int(tensor.storage_offset()))

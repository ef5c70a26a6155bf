"""Differentiates a step's gradients, by running Dynamo's graph again as eager code."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from cutline.torch import _private, fx_nodes
from cutline.torch.job.keeper import MakeRoom
from cutline.torch.job.ledger import ledger_of

from .layouts import Layout


def _autocast_types() -> dict[str, torch.dtype]:
    return {
        kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)
    }


@dataclass
class Original:
    """Dynamo's graph, and the modes in which it is called."""

    module: fx.GraphModule
    has_grad: bool = field(default_factory=torch.is_grad_enabled)
    autocast: dict[str, torch.dtype] = field(default_factory=_autocast_types)
    # The rest is known once its backward has been traced.
    device: torch.device | None = None
    draws: bool = False
    # The positions of the inputs that it overwrites, and of those that the script may.
    updated: Collection[int] = ()
    volatile: Collection[int] = ()

    @functools.cached_property
    def has_own_backward(self) -> bool:
        """Dynamo traces that of a custom function without gradients, so running it would give zeros."""
        modules = [one for one in self.module.modules() if isinstance(one, fx.GraphModule)]
        names = {fx_nodes.op_name(node) for one in modules for node in one.graph.nodes}
        return "higher_order.autograd_function_apply" in names

    def random_state(self) -> list[torch.Tensor]:
        return [one.get_state() for one in self._generators()]

    @contextlib.contextmanager
    def as_it_ran(self, random_state: Sequence[torch.Tensor]) -> Iterator[None]:
        # No fused attention has a second derivative.
        with (
            torch.set_grad_enabled(self.has_grad),
            sdpa_kernel(SDPBackend.MATH),
            contextlib.ExitStack() as stack,
        ):
            for kind in {*self.autocast, *_autocast_types()}:
                stack.enter_context(
                    torch.autocast(kind, self.autocast.get(kind), kind in self.autocast, False)
                )
            for generator, state in zip(self._generators(), random_state, strict=False):
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            yield

    def _generators(self) -> list[torch.Generator]:
        on_gpu = (
            self.device and self.device.type == "cuda" and torch.cuda.default_generators[self.device.index]
        )
        return [torch.default_generator, *([on_gpu] if on_gpu else [])]


class Output(NamedTuple):
    """One that has a tangent: a result, or the base of some."""

    position: int | None
    base: Layout | None = None
    views: Sequence[tuple[int, Layout]] = ()

    def among(self, results: Sequence[Any]) -> Any:
        """Eager code may lay a base out otherwise, so it is made of its views. The rest has no tangent."""
        if self.position is not None or self.base is None:
            return results[self.position or 0]
        whole = results[self.views[0][0]].new_empty_strided(self.base.shape, self.base.strides).zero_()
        for position, (shape, strides, offset) in self.views:
            part, view = whole.as_strided(shape, strides, offset - self.base.offset), results[position]
            for dim in (dim for dim, stride in enumerate(strides) if stride == 0 and shape[dim]):
                part, view = part.narrow(dim, 0, 1), view.narrow(dim, 0, 1)
            if view.requires_grad:
                part.copy_(view)
        return whole


@dataclass
class Rerun:
    original: Original
    # Before the call and after it, if it draws.
    random_states: Sequence[Sequence[torch.Tensor]]
    # For each tangent its output, and for each gradient its input's position.
    outputs: Sequence[Output]
    owners: Sequence[int]
    # Where an input that is given twice came first.
    firsts: Mapping[int, int]

    def gradients(self, given: Sequence[Any], wanted: Sequence[int]) -> Sequence[torch.Tensor | None]:
        """`given` are the inputs and then the tangents."""
        count, original = len(given) - len(self.outputs), self.original
        args = [one.clone() if i in original.updated else one for i, one in enumerate(given[:count])]
        with original.as_it_ran(self.random_states[0] if self.random_states else ()):
            results = original.module(*(args[self.firsts.get(i, i)] for i in range(count)))
            if self.random_states and not all(
                map(torch.equal, original.random_state(), self.random_states[1])
            ):
                raise RuntimeError("double backward failed, since eager code draws other random numbers")
        tangents, inputs = given[count:], [given[self.owners[place]] for place in wanted]
        outputs = [
            one.among(results).reshape(tangent.shape)
            for one, tangent in zip(self.outputs, tangents, strict=True)
        ]
        return torch.autograd.grad(outputs, inputs, tangents, create_graph=True, allow_unused=True)


class _Guarded(_private.TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Makes room before each op, for a few tensors as large as its operands."""

    supports_higher_order_operators = True

    def __init__(self, make_room: MakeRoom) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._make_room = make_room

    def __torch_dispatch__(self, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        sizes = [one.nbytes for one in args if type(one) is torch.Tensor and one.layout == torch.strided]
        self._make_room(3 * max(sizes, default=0))
        return op(*args, **(kwargs or {}))


class Gradients(torch.autograd.Function):
    """The gradients that were computed, as a function of the step's inputs and tangents."""

    @staticmethod
    def forward(ctx: Any, rerun: Rerun, gradients: Sequence[torch.Tensor], *given: Any) -> tuple[Any, ...]:
        ctx.set_materialize_grads(False)
        ctx.rerun, ctx.numbers = rerun, [None if isinstance(one, torch.Tensor) else one for one in given]
        ctx.save_for_backward(*(one if isinstance(one, torch.Tensor) else None for one in given))
        return tuple(one.detach() for one in gradients)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *weights: torch.Tensor | None) -> tuple[Any, ...]:
        builds_graph, wanted = (
            torch.is_grad_enabled(),
            [i for i, one in enumerate(weights) if one is not None],
        )
        found: dict[int, torch.Tensor | None] = {}
        guard = ledger_of(ctx.rerun.original.device).eager_guard()
        with torch.enable_grad(), _Guarded(guard) if guard else contextlib.nullcontext():
            # Views, so that differentiation stops at them, and runs no hook of the tensors' own.
            given = [
                number if one is None else one.view_as(one) if one.requires_grad else one
                for one, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)
            ]
            gradients = ctx.rerun.gradients(given, wanted) if wanted else ()
            pairs = [
                (one, weights[place])
                for place, one in zip(wanted, gradients, strict=True)
                if one is not None and one.requires_grad
            ]
            del gradients
            if pairs:
                places = [place for place, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
                roots, tangents = zip(*pairs, strict=True)
                inputs = [given[place] for place in places]
                seconds = torch.autograd.grad(
                    roots, inputs, tangents, create_graph=builds_graph, allow_unused=True
                )
                found = dict(zip(places, seconds, strict=True))
        return None, None, *map(found.get, range(len(given)))

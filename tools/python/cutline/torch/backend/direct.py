"""Hands a step straight to autograd, where AOTAutograd's wrappers would have nothing to do.

They cost a few tenths of a millisecond a step once the kernels have flushed the caches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from cutline.torch import _private

from .derivatives import LastBackward, link_to
from .specialization import Specialization
from .wiring import gatherer


def direct_call(code: Specialization, plain: _private.PlainStep, types: Sequence[type]) -> Callable[..., Any]:
    unsaved = gatherer(code.unsaved_sources)
    # Dynamo guards on an input's type, and a parameter is a leaf.
    may_be_inner = [one for one in code.unsaved_sources if not issubclass(types[one], torch.nn.Parameter)]

    class CutlineStep(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: torch.Tensor) -> tuple[Any, ...]:
            ctx.set_materialize_grads(False)
            # Autograd holds a leaf anyway, so only the others need a link.
            ctx.sources = unsaved(args)
            if may_be_inner and not all(args[position].is_leaf for position in may_be_inner):
                ctx.sources = [link_to(ctx.sources)]
            outputs, saved, ctx.call = code.forward([*args])
            ctx.save_for_backward(*saved)
            return tuple(outputs)

        @staticmethod
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def backward(ctx: Any, *given: torch.Tensor) -> Any:
            saved, tangents = [*ctx.saved_tensors], plain.accept_tangents(given)
            retain = _private.release_saved_tensors(ctx)
            if not torch.is_grad_enabled():
                return tuple(code.backward(saved, tangents, ctx.call, retain))
            return LastBackward.apply(
                lambda: code.backward(saved, tangents, ctx.call, retain), *ctx.sources, *saved, *tangents
            )

    return cast("Callable[..., Any]", CutlineStep.apply)

"""Hands a step straight to autograd, where AOTAutograd's wrappers would have nothing to do.

They cost a few tenths of a millisecond a step once the kernels have flushed the caches.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from cutline.torch import _private_autograd, _private_joint

from .derivatives import LastBackward, link_to
from .step import CompiledStep


def direct_call(
    step: CompiledStep, plain: _private_joint.PlainStep, types: Sequence[type]
) -> Callable[..., Any]:
    # Dynamo guards on an input's type, and a parameter is a leaf.
    may_be_inner = [place for place, kind in enumerate(types) if not issubclass(kind, torch.nn.Parameter)]

    class CutlineStep(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: torch.Tensor) -> tuple[Any, ...]:
            ctx.set_materialize_grads(False)
            outputs, saved, ctx.call = step.run_forward([*args])
            # Autograd holds a leaf anyway, so only the others need a link.
            ctx.sources = ctx.call.code.unsaved_sources(args)
            inner = [args[place] for place in may_be_inner if not args[place].is_leaf]
            if inner and any(one is source for one in inner for source in ctx.sources):
                ctx.sources = [link_to(ctx.sources)]
            ctx.save_for_backward(*saved)
            return tuple(outputs)

        @staticmethod
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def backward(ctx: Any, *given: torch.Tensor) -> Any:
            saved, tangents = [*ctx.saved_tensors], plain.accept_tangents(given)
            retain = _private_autograd.release_saved_tensors(ctx)
            if not torch.is_grad_enabled():
                return tuple(step.run_backward(saved, tangents, ctx.call, retain))
            gradients = LastBackward.apply(
                lambda: step.run_backward(saved, tangents, ctx.call, retain, builds_graph=True),
                *ctx.sources,
                *saved,
                *tangents,
            )
            tie = getattr(ctx, "tie_to_rerun", None)
            return tie(gradients, given) if tie else gradients

    return cast("Callable[..., Any]", CutlineStep.apply)

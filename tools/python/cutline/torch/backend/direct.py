"""Hands a step straight to autograd, where AOTAutograd's wrappers would have nothing to do.

They cost a few tenths of a millisecond a step once the kernels have flushed the caches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import torch

from cutline.torch import _private

from .derivatives import LastBackward, link_to
from .specialization import Specialization


def direct_call(code: Specialization, plain: _private.PlainStep) -> Callable[..., Any]:
    unsaved = code.unsaved_sources

    class CutlineStep(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: torch.Tensor) -> tuple[Any, ...]:
            ctx.set_materialize_grads(False)
            # Autograd holds a leaf anyway, so only the others need a link.
            sources = [args[position] for position in unsaved]
            ctx.sources = sources if all(one.is_leaf for one in sources) else [link_to(sources)]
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

"""Hands a step straight to autograd, where AOTAutograd's wrappers would have nothing to do.

They cost a few tenths of a millisecond a step once the kernels have flushed the caches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import torch

from cutline.torch import _private

from .specialization import Specialization


def direct_call(code: Specialization, plain: _private.PlainStep) -> Callable[..., Any]:
    class CutlineStep(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *args: torch.Tensor) -> tuple[Any, ...]:
            ctx.seed = seed = code.draw_seed()
            outputs, saved = code.forward([*args], seed)
            ctx.save_for_backward(*saved)
            return tuple(outputs)

        @staticmethod
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def backward(ctx: Any, *given: torch.Tensor) -> Any:
            saved, tangents = [*ctx.saved_tensors], plain.accept_tangents(given)
            retain = _private.release_saved_tensors(ctx)
            if not torch.is_grad_enabled():
                return tuple(code.backward(saved, tangents, ctx.seed, retain))
            return _LastBackward.apply(
                lambda: code.backward(saved, tangents, ctx.seed, retain),
                torch.empty(0, requires_grad=True),
                *saved,
                *tangents,
            )

    return cast("Callable[..., Any]", CutlineStep.apply)


class _LastBackward(torch.autograd.Function):
    """Under `create_graph`, gradients that passed for constants would make second derivatives wrong."""

    @staticmethod
    def forward(_ctx: Any, run: Callable[[], list[Any]], *_sources: torch.Tensor) -> tuple[Any, ...]:
        return tuple(run())

    @staticmethod
    def backward(_ctx: Any, *_: torch.Tensor) -> None:
        raise RuntimeError("a step compiled by Cutline does not support double backward")

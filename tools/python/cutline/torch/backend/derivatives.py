"""What autograd may ask of a step besides one plain backward pass. None of it may be a silent zero."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from cutline.torch import _private_autograd

_NO_DOUBLE_BACKWARD = "double backward cannot go through a step that Cutline compiled"


def refusing_forward_mode(step: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*args: Any) -> Any:
        refuse_forward_mode(args)
        return step(*args)

    return checked


def refuse_forward_mode(values: Sequence[object]) -> None:
    if _private_autograd.in_forward_mode() and any(map(_has_tangent, values)):
        raise RuntimeError("a step compiled by Cutline does not support forward-mode differentiation")


def _has_tangent(value: object) -> bool:
    unpack: Any = torch.autograd.forward_ad.unpack_dual
    return isinstance(value, torch.Tensor) and unpack(value).tangent is not None


class LastBackward(torch.autograd.Function):
    """Ties what `run` gives to the sources, and refuses to differentiate it."""

    @staticmethod
    def forward(_ctx: Any, run: Callable[[], Sequence[Any]], *_sources: Any) -> tuple[Any, ...]:
        return tuple(run())

    @staticmethod
    def backward(_ctx: Any, *_: torch.Tensor) -> None:
        raise RuntimeError(_NO_DOUBLE_BACKWARD)


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, reason: str, *gradients: torch.Tensor) -> tuple[Any, ...]:
        ctx.reason = reason
        return tuple(one.detach() for one in gradients)

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> None:
        raise RuntimeError(f"{_NO_DOUBLE_BACKWARD}, since {ctx.reason}")


def refusal_to_differentiate(gradients: Sequence[torch.Tensor], reason: str) -> Any:
    """The same gradients, whose error now gives that reason."""
    return _Refusal.apply(reason, *gradients)


def link_to(inputs: Sequence[object], saved: Sequence[object] = ()) -> Any:
    """A tensor that autograd takes for a function of the inputs, though it keeps none of them alive.

    Under `create_graph` gradients are tied to it. They would otherwise pass for constants. Hooks on saved
    tensors may not expect an empty one, so it is an element of a float that is `saved` anyway, if any is.
    """
    floats = (one for one in saved if type(one) is torch.Tensor and one.is_floating_point() and one.numel())
    lender = next(floats, None)
    link = torch.empty(0, device="cpu") if lender is None else lender.as_strided((1,), (1,)).detach()
    with torch.enable_grad():
        return LastBackward.apply(lambda: [link], *inputs)[0]


def has_batch(tangents: Sequence[Any]) -> bool:
    return any(one is not None and _private_autograd.is_batched(one) for one in tangents)


def for_each_example(backward: Callable[[list[Any]], list[Any]], tangents: Sequence[Any]) -> list[Any]:
    """Runs backward once for each example of batched tangents, as `jacobian(vectorize=True)` gives them."""
    batched = {i: one for i, one in enumerate(tangents) if has_batch([one])}
    # Those of an outer map are left to `backward`.
    level = max(map(_private_autograd.batch_level, batched.values()))
    batched = {i: one for i, one in batched.items() if _private_autograd.batch_level(one) == level}
    examples = {i: _examples_of(one) for i, one in batched.items()}
    first = min(batched)
    runs = [
        backward([examples[i][example] if i in examples else one for i, one in enumerate(tangents)])
        for example in range(len(examples[first]))
    ]
    return [
        None if each[0] is None else _batch_like(batched[first], each) for each in zip(*runs, strict=True)
    ]


def _examples_of(batch: torch.Tensor) -> list[torch.Tensor]:
    examples: list[torch.Tensor] = []

    def collect(example: torch.Tensor) -> torch.Tensor:
        examples.append(example)
        return example.new_empty(0)

    _private_autograd.map_over_batch(batch, collect)
    return examples


def _batch_like(batch: torch.Tensor, examples: Sequence[torch.Tensor]) -> Any:
    rest = iter(examples)
    return _private_autograd.map_over_batch(batch, lambda _: next(rest))

"""`prepare`: Cutline for a model that a trainer will own.

The module that loops over a list of like blocks, its trunk, stays eager, and the blocks share one graph. What
comes after the trunk, such as a head and its loss, is another.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import nn

from cutline.errors import UserError

Model = TypeVar("Model", bound=nn.Module)


class _Call(threading.local):
    # Inside a prepared model's call, whether its work is worth compiling.
    compiles: bool | None = None


_call = _Call()


def prepare(model: Model, **options: Any) -> Model:
    """Takes the back end's options, and changes the model in place."""
    # Here, since the back end imports this package.
    from cutline.torch.backend.settings import Settings

    if not isinstance(model, nn.Module):
        raise UserError(f"prepare takes a torch.nn.Module, not {type(model).__name__}")
    Settings.from_options(options)
    for module in model.modules():
        if isinstance(earlier := vars(module).get("forward"), _Forward):
            earlier.remove()
    # A break in the model's own loop would leave its head to eager code too.
    stacks = [(trunk, blocks) for trunk, blocks in _stacks_in(model) if trunk is not model]
    for trunk, blocks in stacks:
        _OuterForward(trunk, options)
        for block in blocks:
            _BlockForward(block, options)
    _ModelForward(model, options)
    return model


def _stacks_in(module: nn.Module) -> Iterator[tuple[nn.Module, list[nn.Module]]]:
    """The outermost modules that hold lists of like blocks, with those blocks."""
    blocks = [block for child in module.children() if _is_stack(child) for block in child.children()]
    if blocks:
        yield module, blocks
    for child in () if blocks else module.children():
        yield from _stacks_in(child)


def _is_stack(module: nn.Module) -> bool:
    blocks = [*module.children()]
    # `fully_shard` gives a module a new class, with the same `forward`.
    are_alike = len({type(block).forward for block in blocks}) == 1
    return (
        isinstance(module, nn.ModuleList)
        and len(blocks) > 1
        and are_alike
        and any(True for _ in blocks[0].children())
    )


class _Forward:
    """Takes the place of a module's `forward`, under its hooks. It is copied and pickled with the module."""

    def __init__(self, module: nn.Module, options: dict[str, Any]) -> None:
        self._module, self._options, self._own = module, options, vars(module).get("forward")
        vars(module)["forward"] = self

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """Trainers read its signature to choose a batch's columns."""
        return self._own or type(self._module).forward.__get__(self._module)  # type: ignore[no-any-return]

    @property
    def __name__(self) -> str:
        return "forward"

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        return torch.compile(self.__wrapped__, backend="cutline", options=self._options or None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    def remove(self) -> None:
        del vars(self._module)["forward"]
        if self._own:
            vars(self._module)["forward"] = self._own


class _BlockForward(_Forward):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self._compiled if _call.compiles else self.__wrapped__)(*args, **kwargs)


class _OuterForward(_Forward):
    """A model's, or a trunk's: some trainers call the trunk, and then the head by themselves."""

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _call.compiles is not None:
            return self._run(args, kwargs)
        # Decoding meets a new size at every token, and has no loss to run in chunks.
        wants_cache = kwargs.get("use_cache") or kwargs.get("past_key_values") is not None
        trains = self._module.training and (torch.is_grad_enabled() or not wants_cache)
        compiles = trains or kwargs.get("labels") is not None
        # A cache would tell the blocks apart, and hold memory that a loss has no use for.
        if compiles and not wants_cache and kwargs.get("use_cache") is None and self._takes_use_cache:
            kwargs["use_cache"] = False
        _call.compiles = compiles
        try:
            with _without_checkpointing(self._module) if compiles else contextlib.nullcontext():
                return self._run(args, kwargs)
        finally:
            _call.compiles = None

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.__wrapped__(*args, **kwargs)

    @functools.cached_property
    def _takes_use_cache(self) -> bool:
        """By name, or among keywords that it passes on to a module that does."""
        own = inspect.signature(self.__wrapped__).parameters
        passes_on = any(one.kind is one.VAR_KEYWORD for one in own.values())
        forwards = {type(module).forward for module in self._module.modules()}
        return "use_cache" in own or (
            passes_on and any("use_cache" in inspect.signature(one).parameters for one in forwards)
        )


class _ModelForward(_OuterForward):
    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        # Dynamo enters all of torch.nn's own methods through one function. It would give that up at the
        # trunk's graph break, and with it any block that is one of PyTorch's modules.
        forward = self.__wrapped__
        is_pytorchs = getattr(forward, "__module__", "").startswith("torch.")
        entry = (lambda *args, **kwargs: forward(*args, **kwargs)) if is_pytorchs else forward
        return torch.compile(entry, backend="cutline", options=self._options or None)

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return (self._compiled if _call.compiles else self.__wrapped__)(*args, **kwargs)


@contextlib.contextmanager
def _without_checkpointing(model: nn.Module) -> Iterator[None]:
    """Trainers turn it on with this flag. The planner recomputes only what the budget needs."""
    flagged = [module for module in model.modules() if vars(module).get("gradient_checkpointing") is True]
    for module in flagged:
        vars(module)["gradient_checkpointing"] = False
    try:
        yield
    finally:
        for module in flagged:
            vars(module)["gradient_checkpointing"] = True

"""A tensor that is made on first use.

AOTAutograd sees a stand-in with no memory to speak of, whose gradient is the real tensor's.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cutline.torch import _private, _private_memory

Maker = Callable[[], torch.Tensor]

_NEED_NO_ELEMENTS = frozenset(
    [
        *(
            getattr(torch.Tensor, name).__get__
            for name in (
                *("shape", "dtype", "device", "ndim", "layout", "requires_grad", "grad_fn", "is_leaf"),
                *("is_cuda", "is_cpu", "is_meta", "is_sparse", "is_nested", "is_quantized", "is_mkldnn"),
            )
        ),
        *(
            getattr(torch.Tensor, name)
            for name in ("size", "dim", "numel", "element_size", "is_floating_point", "is_complex", "__len__")
        ),
        # FSDP2 puts a hook on every output.
        torch.Tensor.register_hook,
        torch.is_floating_point,
    ]
)


class _Pending(threading.local):
    def __init__(self) -> None:
        self.makers: dict[int, tuple[torch.Tensor, list[int], Maker]] = {}


_pending = _Pending()


def stand_in(example: torch.Tensor, shape: list[int], strides: list[int], make: Maker) -> torch.Tensor:
    """For forward to return. `delivering` swaps it for the deferred tensor."""
    tensor = torch.empty((), dtype=example.dtype, device=example.device).expand(shape).detach()
    _pending.makers[_private.storage_id(tensor)] = tensor, strides, make
    return tensor


def delivering(step: Callable[..., Any]) -> Callable[..., Any]:
    def deliver(*args: Any) -> Any:
        try:
            results = step(*args)
            return [*map(_delivered, results)] if _pending.makers else results
        finally:
            _pending.makers.clear()

    return deliver


def _delivered(result: Any) -> Any:
    if type(result) is not torch.Tensor or not _private.has_storage(result):
        return result
    found = _pending.makers.get(_private.storage_id(result))
    return _Becomes.apply(result, lambda: DeferredTensor(*found)) if found else result


class _Becomes(torch.autograd.Function):
    """The same values in another tensor."""

    @staticmethod
    def forward(ctx: Any, _tensor: torch.Tensor, make: Maker) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return make()

    @staticmethod
    def backward(_ctx: Any, *given: Any) -> tuple[Any, None]:
        return given[0], None


class DeferredTensor(torch.Tensor):
    """Whatever needs its elements gets an ordinary tensor in its place, the same one each time."""

    _make: Maker | None
    _made: torch.Tensor | None = None
    _tracked: torch.Tensor | None = None

    def __new__(cls, like: torch.Tensor, strides: list[int], make: Maker) -> DeferredTensor:
        tensor: DeferredTensor = _private_memory.without_storage(cls, like, strides)
        tensor._make = make
        return tensor

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(
        cls, function: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _NEED_NO_ELEMENTS and isinstance(args[0], cls) and args[0]._tracked is None:
            with _private_memory.without_subclass_functions():
                return function(*args, **(kwargs or {}))
        args, kwargs = _swapped((args, kwargs or {}), cls._with_history)
        return function(*args, **kwargs)

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, function: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        """For callers in C++, above which autograd has done its work."""
        args, kwargs = _swapped((args, kwargs or {}), cls._elements)
        return function(*args, **kwargs)

    def _elements(self) -> torch.Tensor:
        if self._made is None:
            assert self._make
            with torch.inference_mode(False), torch.no_grad(), _private_memory.without_autocast():
                self._made, self._make = self._make(), None
        return self._made

    def _with_history(self) -> torch.Tensor:
        if self._tracked is None:
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                _private_memory.without_subclass_functions(),
            ):
                self._tracked = _Becomes.apply(self, lambda: self._elements().detach())
        return self._tracked


def _swapped(values: Any, swap: Callable[[DeferredTensor], torch.Tensor]) -> Any:
    return _private.tree_map(lambda one: swap(one) if isinstance(one, DeferredTensor) else one, values)

"""A tensor that is made on first use.

AOTAutograd sees a stand-in with no memory to speak of, whose gradient is the real tensor's.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cutline.torch import _private, _private_joint, _private_memory

Maker = Callable[[], torch.Tensor]


class _Pending(threading.local):
    def __init__(self) -> None:
        self.makers: dict[int, tuple[torch.Tensor, list[int], Maker]] = {}


_pending = _Pending()


def stand_in(example: torch.Tensor, shape: list[int], strides: list[int], make: Maker) -> torch.Tensor:
    """For forward to return. `delivering` swaps it for the deferred tensor."""
    tensor = torch.empty((), dtype=example.dtype, device=example.device).expand(shape).detach()
    _pending.makers[_private_joint.storage_id(tensor)] = tensor, strides, make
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
    found = _pending.makers.get(_private_joint.storage_id(result))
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


def taking_deferred(step: Callable[..., Any]) -> Callable[..., Any]:
    """For a graph that another calls with no Dynamo between them, so that it was traced for plain tensors."""
    return lambda *args: step(*(one.plain() if isinstance(one, DeferredTensor) else one for one in args))


def _on_plain(name: str) -> Any:
    return lambda tensor, *args, **kwargs: getattr(tensor.plain(), name)(*args, **kwargs)


def _on_elements(name: str) -> Any:
    return lambda tensor: getattr(tensor._elements(), name)()


class DeferredTensor(torch.Tensor):
    """Autograd sees one tensor throughout. Below it, ops get the elements and give ordinary tensors."""

    _make: Maker | None
    _made: torch.Tensor

    __torch_function__ = _private_memory.NO_TORCH_FUNCTION

    def __new__(cls, like: torch.Tensor, strides: Sequence[int], make: Maker | None) -> DeferredTensor:
        tensor: DeferredTensor = _private_memory.without_storage(cls, like, strides)
        tensor._make = make
        return tensor

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0] if args else None, kwargs or {}
        if isinstance(first, cls) and (make := first._make) and _only_casts(op, first, kwargs):
            # Trainers cast every output to f32, read or not.
            like = torch.empty((), dtype=kwargs["dtype"], device=first.device).expand(first.shape)
            return cls(like, first.stride(), lambda: make().to(like.dtype))
        plain_args, plain_kwargs = _private.tree_map(
            lambda one: one._elements() if isinstance(one, cls) else one, (args, kwargs)
        )
        result = op(*plain_args, **plain_kwargs)
        if torch.Tag.inplace_view in op.tags and isinstance(first, cls):
            _private_memory.point_at(first, first._made)
        return result

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        """With its inverse, it lets Dynamo trace a function that takes one."""
        self._elements()
        return ["_made"], None

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, torch.Tensor], *_: Any) -> DeferredTensor:
        tensor = DeferredTensor(parts["_made"], parts["_made"].stride(), None)
        tensor._made = parts["_made"]
        return tensor

    def plain(self) -> torch.Tensor:
        """An ordinary view of it."""
        with torch.enable_grad():
            return self.view_as(self)

    def _elements(self) -> torch.Tensor:
        if make := self._make:
            # Whatever the first reader runs under is no business of the step that has long returned.
            with torch.inference_mode(False), torch.no_grad(), _private_memory.undisturbed():
                self._made, self._make = make(), None
                _private_memory.point_at(self, self._made)
        return self._made

    # These reach the elements without an op.
    numpy, tolist = _on_plain("numpy"), _on_plain("tolist")
    data_ptr, untyped_storage = _on_elements("data_ptr"), _on_elements("untyped_storage")
    __array__, __dlpack__ = _on_plain("__array__"), _on_plain("__dlpack__")
    __reduce_ex__, __deepcopy__ = _on_plain("__reduce_ex__"), _on_plain("__deepcopy__")

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.plain())


def _only_casts(op: Any, tensor: torch.Tensor, options: dict[str, Any]) -> bool:
    if op is not torch.ops.aten._to_copy.default:
        return False
    given = {
        name: value for name, value in options.items() if value not in (None, False, torch.preserve_format)
    }
    unchanged = {"layout": tensor.layout, "device": tensor.device, "dtype": given.get("dtype")}
    return "dtype" in given and given.items() <= unchanged.items()

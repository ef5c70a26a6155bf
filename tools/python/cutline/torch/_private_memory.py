"""The part of PyTorch's private API that the job's budget needs: allocators, hooks and tensor subclasses."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._subclasses.fake_tensor import get_plain_tensors, is_fake

from ._private import has_storage, run_for_real
from ._required import require_names

require_names(__name__)


def allocator_segments(gpu: int) -> list[dict[str, Any]]:
    """None under an allocator that is not PyTorch's own."""
    if torch.cuda.get_allocator_backend() != "native":
        return []
    return [one for one in torch.cuda.memory_snapshot() if one["device"] == gpu]  # type: ignore[no-untyped-call]


def real_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that hold its memory, such as a DTensor's shard."""
    if torch.nn.parameter.is_lazy(tensor) or is_fake(tensor):
        return []
    parts = get_plain_tensors(tensor, out=[])
    return [one for one in parts if type(one) in (torch.Tensor, torch.nn.Parameter) and has_storage(one)]  # type: ignore[misc]


def convolves_with_onednn(
    source: list[int], filters: list[int], dtype: torch.dtype, settings: Sequence[Any]
) -> bool:
    """On the CPU. `settings` are `convolution`'s arguments from the stride on."""

    def choose() -> Any:
        operands = [torch.empty((), dtype=dtype, device="cpu").expand(shape) for shape in (source, filters)]
        return torch._C._select_conv_backend(*operands, None, *settings)

    return str(run_for_real(choose).name).startswith("Mkldnn")


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def has_gradient_hooks(weight: torch.Tensor) -> bool:
    return bool(weight._backward_hooks)


def has_accumulation_hooks(weight: torch.Tensor) -> bool:
    return bool(weight._post_accumulate_grad_hooks)


def will_accumulate_unobserved(weight: torch.Tensor) -> bool:
    """Whether the backward under way adds to its `.grad`, and shows the term to no hook on that node."""
    node = torch.autograd.graph.get_gradient_edge(weight).node
    try:
        if not torch._C._will_engine_execute_node(node):
            return False
    except RuntimeError:
        # It refuses to say under `autograd.grad`, which adds to none.
        return False
    # A handle leads to the table of all such hooks, which nothing else shows.
    with node.register_prehook(lambda *_: None) as before, node.register_hook(lambda *_: None) as after:
        return all(len(handle.hooks_dict_ref() or ()) == 1 for handle in (before, after))


def without_storage(kind: Any, like: torch.Tensor, strides: list[int]) -> Any:
    return torch.Tensor._make_wrapper_subclass(
        kind, like.shape, strides, dtype=like.dtype, device=like.device
    )


def without_subclass_functions() -> AbstractContextManager[Any]:
    return torch._C.DisableTorchFunctionSubclass()


def without_autocast() -> AbstractContextManager[Any]:
    return torch._C._DisableAutocast()

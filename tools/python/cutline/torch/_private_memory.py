"""The part of PyTorch's private API that the job's budget needs: allocators, hooks and tensor subclasses."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import get_plain_tensors, is_fake
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import _disable_current_modes

from ._private import has_storage, run_for_real
from ._required import require_names

require_names(__name__)


def allocator_segments(gpu: int) -> list[dict[str, Any]]:
    """None under an allocator that is not PyTorch's own."""
    if torch.cuda.get_allocator_backend() != "native":
        return []
    return [one for one in torch.cuda.memory_snapshot() if one["device"] == gpu]  # type: ignore[no-untyped-call]


def allocator_rounds_sizes_up() -> bool:
    """Whether `roundup_power2_divisions` is set. For PyTorch's own allocator."""
    settings = torch.cuda.memory._snapshot()["allocator_settings"]
    return any(count > 1 for count in settings["roundup_power2_divisions"].values())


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
    with torch.inference_mode(False):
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


NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl


def without_storage(kind: Any, like: torch.Tensor, strides: Sequence[int]) -> Any:
    """Code in C++ that asks for its address gets an error, and not a null pointer."""
    tensor = torch.Tensor._make_wrapper_subclass(
        kind, like.shape, strides, dtype=like.dtype, device=like.device
    )
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


def point_at(wrapper: torch.Tensor, real: torch.Tensor) -> None:
    """Gives it the other's memory and layout. Autograd sees no change."""
    if not is_fake(real) and type(real) is torch.Tensor:
        with no_dispatch(), torch._C._AutoDispatchBelowADInplaceOrView():
            wrapper.set_(real.untyped_storage(), real.storage_offset(), real.shape, real.stride())


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """By autocast, dispatch modes and function transforms."""
    with torch._C._DisableAutocast(), _disable_current_modes(), torch._C._DisableFuncTorch():
        yield

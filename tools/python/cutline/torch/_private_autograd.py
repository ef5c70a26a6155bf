"""What autograd and its transforms tell only through private names."""

from __future__ import annotations

import operator
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import torch

from ._required import require_names

require_names(__name__)


def backward_keeps_graph() -> bool:
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def release_saved_tensors(ctx: Any) -> bool:
    """Autograd lets go of them, unless this backward keeps its graph. Says whether it does."""
    ctx.maybe_clear_saved_tensors()
    return backward_keeps_graph()


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def is_in_double_backward() -> bool:
    """Whether AOTAutograd runs this backward under `create_graph`. It has turned gradients off by now."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name not in ("_double_backward", "_engine_run_backward"):
        frame = frame.f_back
    return bool(frame and frame.f_code.co_name == "_double_backward")


def is_any_thread_in_backward() -> bool:
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    return any(frame.f_code.co_name == "_engine_run_backward" for frame in frames)


def drain_autograd_thread(device: torch.device) -> None:
    """Returns once the device's thread holds nothing of any earlier backward, by running an empty one.

    Unlike `torch.autograd.backward`, the engine's own entry hands that thread no Python object.
    """
    # Leaving inference mode turns on the devices' threads too.
    with torch.inference_mode(False):
        leaf = torch.empty(0, device=device, requires_grad=True)
        torch.autograd.Variable._execution_engine.run_backward(
            (leaf,), (leaf.detach(),), False, False, (), allow_unreachable=True, accumulate_grad=True
        )


version_of: Callable[[torch.Tensor], int] = operator.attrgetter("_version")
base_of_view: Callable[[torch.Tensor], torch.Tensor | None] = operator.attrgetter("_base")
running_node: Callable[[], Any] = torch._C._current_autograd_node
next_node_number: Callable[[], int] = torch._C._autograd._get_sequence_nr


def function_behind(tensor: torch.Tensor, first_number: int) -> tuple[Any, int] | None:
    """If a custom function made it since autograd's count stood there, that node and its output's number."""
    node: Any
    node, number = tensor.grad_fn, tensor.output_nr
    # AOTAutograd hides some outputs from autograd's checks on views.
    if type(node).__name__ == "UnsafeViewBackward0":
        node, number = node.next_functions[0]
    is_new = (
        isinstance(node, torch.autograd.function.BackwardCFunction) and node._sequence_nr() >= first_number
    )
    return (node, number) if is_new else None


def alias_with_history(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike a view, it neither holds the tensor nor follows its later history."""
    return torch.ops.aten._unsafe_view.default(tensor, tensor.shape)  # type: ignore[no-any-return]


def keep_absent_tangents() -> None:
    """Called under AOTAutograd's forward: an output that gets no gradient will have None for its tangent.

    AOTAutograd has no setting for this, and hands its context to nothing that it calls.
    """
    frame: Any = sys._getframe(1)
    while frame and not (frame.f_code.co_name == "forward" and "ctx" in frame.f_code.co_varnames):
        frame = frame.f_back
    if frame is None or not hasattr(frame.f_locals["ctx"]._forward_cls, "compiled_fw"):
        raise RuntimeError(f"Cutline cannot find AOTAutograd's context in PyTorch {torch.__version__}")
    frame.f_locals["ctx"].set_materialize_grads(False)


def in_forward_mode() -> bool:
    """Whether tensors may now carry forward-mode tangents."""
    return bool(torch.autograd.forward_ad._current_level >= 0)


def is_batched(tensor: torch.Tensor) -> bool:
    return bool(
        torch._C._functorch.is_legacy_batchedtensor(tensor) or torch._C._functorch.is_batchedtensor(tensor)
    )


def batch_level(tensor: torch.Tensor) -> int:
    """Higher for the inner of nested maps."""
    return int(torch._C._functorch.maybe_get_level(tensor))


_visitors = threading.local()
_library: Any = torch.library.Library("cutline", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("visit(Tensor example) -> Tensor")
_library.impl("visit", lambda example: _visitors.visit(example), "CompositeExplicitAutograd")


def map_over_batch(tensor: torch.Tensor, visit: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Visits a batched tensor's examples in order, and batches the results alike.

    It is PyTorch's fallback for an op with no batching rule that does the work.
    """
    _visitors.visit = visit
    try:
        return torch.ops.cutline.visit(tensor)
    finally:
        del _visitors.visit

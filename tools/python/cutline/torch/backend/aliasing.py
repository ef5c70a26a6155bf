"""Tensors that share memory, where tracing takes them to lie apart."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, _private_joint

from .layouts import overlaps_itself


def has_overlapping_output(original: fx.GraphModule) -> bool:
    """Such as `unfold` gives. A tangent would not fit in its strides."""
    return any(map(overlaps_itself, _private.example_results(original)))


def updated_inputs(module: fx.GraphModule) -> list[fx.Node]:
    copies = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    inside = {node.args[0] for node in copies}
    outside = [_private_joint.overwritten_input(one) for _, one in _private_joint.joint_outputs(module.graph)]
    return [
        node
        for node in module.graph.find_nodes(op="placeholder")
        if node in inside or _private_joint.description_of(node) in filter(None, outside)
    ]


def updated_arguments(module: fx.GraphModule) -> set[int]:
    """Their positions among the inputs of Dynamo's graph. Those that overlapped when traced are not here."""
    positions = map(_private_joint.position_of_argument, updated_inputs(module))
    return {position for position in positions if position is not None}


def guarded(
    step: Callable[..., Any], original: fx.GraphModule, updated: Collection[int]
) -> Callable[..., Any]:
    """Dynamo does not notice when an updated input comes to lie otherwise. Such a call runs op by op."""
    if not updated:
        return step
    is_strided = any("as_strided" in str(node.target) for node in original.graph.nodes)

    def checked(*args: Any) -> Any:
        if _overlaps(args, updated):
            reason = "overlaps another input"
        elif any(_shares_elements(args[position]) for position in updated):
            reason = "has elements that share memory"
        elif is_strided and not all(_fills_storage(args[position]) for position in updated):
            reason = "is a part of its storage, and as_strided may reach the rest"
        else:
            return step(*args)
        warnings.warn(
            f"Cutline leaves one call to eager PyTorch, since an updated input {reason}.", stacklevel=1
        )
        return original(*args)

    return checked


def _is_plain(value: object) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and _private.has_storage(value)


def _overlaps(args: Sequence[Any], updated: Collection[int]) -> bool:
    by_storage = defaultdict(list)
    for position, one in enumerate(args):
        if _is_plain(one):
            by_storage[one.untyped_storage().data_ptr()].append(position)
    return any(
        positions[member] in updated
        for address, positions in by_storage.items()
        if address and len(positions) > 1 and any(position in updated for position in positions)
        for member in _private.overlapping([args[position] for position in positions])
    )


def _shares_elements(value: Any) -> bool:
    return _is_plain(value) and not value.is_contiguous() and overlaps_itself(value)


def _fills_storage(value: Any) -> bool:
    return not _is_plain(value) or value.untyped_storage().nbytes() == value.nbytes

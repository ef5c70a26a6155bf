"""Writes a model's training step as a graph, for the command line and the viewer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn

from cutline.errors import UserError
from cutline.graph import Graph

from . import _private_export
from .fx_graph import read_joint


def export(
    model: Callable[..., Any],
    args: Sequence[Any] | torch.Tensor = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    stateful_random: bool = False,
) -> Graph:
    """The joint forward and backward graph of `model(*args, **kwargs)`.

    Nothing is run, so the parameters and arguments may be fake or meta tensors. The call must trace as one
    graph. `stateful_random` forbids recomputing random ops, as PyTorch's own kernels would.
    """
    args, kwargs = (args,) if isinstance(args, torch.Tensor) else tuple(args), dict(kwargs or {})
    model = _private_export.uncompiled(model)
    name = name or getattr(model, "__name__", type(model).__name__)
    step = _private_export.trace_step(model, args, kwargs)
    if step is None:
        raise UserError(f"no result of {name} requires a gradient, so there is no training step to export")
    known = _names_of_tensors(model, args, kwargs)
    rename: dict[fx.Node, str] = {}
    taken = set()
    for node, tensor in step.tensors.items():
        if id(tensor) in known and known[id(tensor)] not in taken:
            rename[node] = known[id(tensor)]
            taken.add(rename[node])
    placeholders = step.module.graph.find_nodes(op="placeholder")
    parameters = {
        i for i, node in enumerate(placeholders) if isinstance(step.tensors.get(node), nn.Parameter)
    }
    joint = read_joint(
        step.module,
        step.num_fwd_outputs,
        name=name,
        stateful_random=stateful_random,
        parameters=parameters,
        rename=rename,
    )
    return Graph.from_json(joint.to_json())


def _names_of_tensors(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, str]:
    """By the tensor's id. A parameter's name goes before an argument's."""
    module = getattr(model, "__self__", model)
    named = [*module.named_parameters(), *module.named_buffers()] if isinstance(module, nn.Module) else []
    try:
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
        bound = dict(signature.bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        bound = {"args": args, **kwargs}
    names: dict[int, str] = {}
    for path, value in (*named, *_private_export.paths_of_leaves(bound)):
        names.setdefault(id(value), path)
    return names

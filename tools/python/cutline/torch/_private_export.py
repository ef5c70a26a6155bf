"""The part of PyTorch's private API that `export` needs: tracing a step without running it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd import descriptors
from torch._functorch.aot_autograd import aot_module_simplified
from torch.utils._pytree import tree_leaves_with_path

from ._private_joint import description_of
from ._required import require_names

require_names(__name__)


class _Traced(Exception):
    """Stops compilation, and the call, once the joint graph exists."""


class TracedStep(NamedTuple):
    module: fx.GraphModule
    num_fwd_outputs: int
    # The caller's tensor behind each placeholder that is one.
    tensors: dict[fx.Node, Any]


def trace_step(mod: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> TracedStep | None:
    """The joint graph of `mod(*args, **kwargs)`, which is not run. None if nothing needs a gradient."""
    found: list[TracedStep] = []

    def stop(*_: Any, **__: Any) -> Any:
        raise _Traced

    def backend(module: fx.GraphModule, inputs: list[Any]) -> Any:
        def keep(joint: fx.GraphModule, _: Any, *, num_fwd_outputs: int, **__: Any) -> Any:
            described = {node: description_of(node) for node in joint.graph.find_nodes(op="placeholder")}
            plain = {
                node: one for node, one in described.items() if isinstance(one, descriptors.PlainAOTInput)
            }
            found.append(
                TracedStep(joint, num_fwd_outputs, {node: inputs[one.idx] for node, one in plain.items()})
            )
            stop()

        with (
            contextlib.suppress(_Traced),
            functorch_config.patch(enable_autograd_cache=False, backward_pass_autocast="off"),
        ):
            aot_module_simplified(
                module, inputs, stop, partition_fn=keep, keep_inference_input_mutations=True
            )
        return stop

    def step(*args: Any, **kwargs: Any) -> Any:
        return mod(*args, **kwargs)

    # Dynamo files what it compiles under the code object, and gives up on one after a few entries.
    step.__code__ = step.__code__.replace()
    with contextlib.suppress(_Traced), torch.enable_grad():
        torch.compile(step, backend=backend, fullgraph=True, dynamic=False)(*args, **kwargs)
    return found[0] if found else None


def paths_of_leaves(tree: Any) -> list[tuple[str, Any]]:
    """Each leaf of nested lists, tuples and dicts, with its path: ("batch.0", leaf)."""

    def word(key: Any) -> str:
        return str(next(getattr(key, field) for field in ("key", "idx", "name") if hasattr(key, field)))

    return [(".".join(map(word, path)), leaf) for path, leaf in tree_leaves_with_path(tree)]


def uncompiled(model: Any) -> Any:
    return model._orig_mod if isinstance(model, torch._dynamo.OptimizedModule) else model

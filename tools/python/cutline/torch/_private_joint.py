"""What AOTAutograd notes on its joint graph, under private names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd import descriptors
from torch._functorch._aot_autograd.runtime_wrappers import AOTDispatchAutograd
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from ._required import require_names

require_names(__name__)


def is_backward_input(node: fx.Node) -> bool:
    """A tangent, or another placeholder that only backward is given."""
    words = ("tangents", "bwd_seed", "bwd_base_offset")
    return node.op == "placeholder" and any(word in str(node.target) for word in words)


def was_traced_in_backward(node: fx.Node) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def mark_all_as_forward(graph: fx.Graph) -> None:
    """AOTAutograd tags the mutations of an inference graph as if backward made them."""
    for node in graph.nodes:
        node.meta.pop("partitioner_tag", None)


def joint_outputs(graph: fx.Graph) -> list[tuple[Any, Any]]:
    """Each result of the graph, forward's first, with AOTAutograd's description of it or None."""
    output = graph.output_node()
    results = tree_leaves(output.args)
    return list(zip(results, tree_leaves(output.meta.get("desc") or [None] * len(results)), strict=True))


def description_of(placeholder: fx.Node) -> Any:
    return placeholder.meta.get("desc")


def position_of_argument(placeholder: fx.Node) -> int | None:
    """Among the inputs of Dynamo's graph, if it is one of them as it came."""
    description = description_of(placeholder)
    return description.idx if isinstance(description, descriptors.PlainAOTInput) else None


def position_of_result(description: Any) -> int | None:
    """Among the results of Dynamo's graph, if it is one of them as it stands."""
    return description.idx if isinstance(description, descriptors.PlainAOTOutput) else None


def is_token(placeholder: fx.Node) -> bool:
    """Whether it only orders backward's effects."""
    return isinstance(description_of(placeholder), descriptors.BackwardTokenAOTInput)


def is_shared_base(placeholder: fx.Node) -> bool:
    """Whether it is the whole storage of several inputs that overlap."""
    return isinstance(
        description_of(placeholder), descriptors.SyntheticBaseAOTInput | descriptors.ViewBaseAOTInput
    )


def is_part_of_subclass(placeholder: fx.Node) -> bool:
    description = description_of(placeholder)
    return isinstance(description, descriptors.SubclassGetAttrAOTInput)


def may_be_written(value: torch.Tensor) -> bool:
    """Inference mode counts no writes."""
    return value.is_inference() or value._version > 0


def storage_id(value: torch.Tensor) -> int:
    return int(value.untyped_storage()._cdata)


def launches_triton(node: fx.Node) -> bool:
    return getattr(node.target, "__name__", "") == "triton_kernel_wrapper_mutation"


def differentiated_input(description: Any) -> Any:
    return description.grad_of if isinstance(description, descriptors.GradAOTOutput) else None


def overwritten_input(description: Any) -> Any:
    """The input into which AOTAutograd copies this output once forward has run."""
    return description.mutated_input if isinstance(description, descriptors.InputMutationAOTOutput) else None


def output_of_tangent(description: Any) -> Any:
    return description.output if isinstance(description, descriptors.TangentAOTInput) else None


def module_path(node: fx.Node) -> str:
    """The innermost module that ran the node or its forward counterpart, in the tracer's spelling."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return str(next(reversed(stack.values()))[0]) if stack else ""


def checkpoint_policy(node: fx.Node) -> str:
    """The name of the node's CheckpointPolicy, or nothing."""
    policy = node.meta.get("recompute")
    return policy.name if isinstance(policy, CheckpointPolicy) else ""


def leave_to_backward(node: fx.Node) -> None:
    node.meta.pop("ac_graph_id", None)
    node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "partitioner_tag": "is_backward"}


def checkpoint_region(node: fx.Node) -> int | None:
    region: int | None = node.meta.get("ac_graph_id")
    return region


class PlainStep:
    """A step that changes no input, and whose outputs are all new tensors that have gradients."""

    def __init__(self, metadata: Any) -> None:
        self._metadata = metadata

    @staticmethod
    def being_compiled(joint: fx.GraphModule, input_types: Sequence[type]) -> PlainStep | None:
        """Known once AOTAutograd calls the forward compiler. The inputs are those of Dynamo's graph."""
        context = torch._guards.TracingContext.try_get()
        metadata: Any = context.fw_metadata if context else None
        if metadata is None or metadata.grad_enabled_mutation is not None:
            return None
        numbers = range(len(input_types))
        outputs = [descriptors.PlainAOTOutput(i) for i in range(len(metadata.output_info))]
        taken = [*map(descriptors.PlainAOTInput, numbers), *map(descriptors.TangentAOTInput, outputs)]
        given = [
            descriptors.GradAOTOutput(descriptors.PlainAOTInput(i)) if one.requires_grad else None
            for i, one in enumerate(metadata.input_info)
        ]
        is_plain = (
            {*input_types} <= {torch.Tensor, torch.nn.Parameter}
            and [description_of(node) for node in joint.graph.find_nodes(op="placeholder")] == taken
            and [None if node is None else one for node, one in joint_outputs(joint.graph)] == outputs + given
            and all(one.mutation_type.name == "NOT_MUTATED" for one in metadata.input_info)
            and all(
                one.requires_grad and one.output_type.name in ("non_alias", "unsafe_view_alias")
                for one in metadata.output_info
            )
        )
        return PlainStep(metadata) if is_plain else None

    def accept_tangents(self, tangents: Sequence[Any]) -> list[Any]:
        """One of a subclass becomes a plain tensor, or is refused."""
        return [
            one if one is None or type(one) is torch.Tensor else self._coerced(one, i)
            for i, one in enumerate(tangents)
        ]

    def _coerced(self, tangent: torch.Tensor, position: int) -> Any:
        expected = self._metadata.subclass_tangent_meta[position]
        return AOTDispatchAutograd.process_runtime_tangent(tangent, expected)[0]

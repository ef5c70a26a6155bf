"""Graphs that Cutline's kernels cannot run. Each reason completes the sentence "... since"."""

from __future__ import annotations

import torch
from torch import fx

from cutline.torch import _private, _private_joint, _private_sizes, fx_nodes

from .aliasing import updated_inputs
from .layouts import base_of, is_dense, layout_of, overlaps_itself
from .symbols import Symbols


def find_obstacle_before_tracing(module: fx.GraphModule) -> str | None:
    """AOTAutograd would cut these graphs piecemeal, or edit their halves afterwards."""
    if any(fx_nodes.op_name(node) == "higher_order.invoke_subgraph" for node in module.graph.nodes):
        return "it has a nested compile region"
    if _private.inlines_saved_tensor_hooks():
        return "its hooks on saved tensors are FX graphs"
    return None


def device_of(module: fx.GraphModule) -> torch.device:
    """Numbers and generator states may lie on the CPU beside a GPU's tensors."""
    return next(iter(_accelerators(module)), torch.device("cpu"))


def find_obstacle(module: fx.GraphModule) -> str | None:
    devices = _accelerators(module)
    if len(devices) > 1 or any(device.type != "cuda" or torch.version.hip for device in devices):
        return f"its tensors are on {' and '.join(sorted(map(str, devices)))}"
    for node in module.graph.nodes:
        if (node.users or fx_nodes.has_effect(node)) and (reason := _obstacle_at(node)):
            return f"'{node.name}' {reason}"
    if any(overlaps_itself(fx_nodes.value_of(node)) for node in updated_inputs(module)):
        return "it updates an input whose elements share memory"
    return None if Symbols(module).is_complete else "its inputs do not tell all its sizes"


def _tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [leaf for leaf in _private.tree_leaves(fx_nodes.value_of(node)) if isinstance(leaf, torch.Tensor)]


def _accelerators(module: fx.GraphModule) -> set[torch.device]:
    return {tensor.device for node in module.graph.nodes for tensor in _tensors_of(node) if not tensor.is_cpu}


def _obstacle_at(node: fx.Node) -> str | None:
    if fx_nodes.replaces_storage(node):
        return "replaces an input's storage"
    if _private.mutates(node.target) and _private_joint.was_traced_in_backward(node):
        return "overwrites an input in backward"
    tensors = _tensors_of(node)
    for tensor in tensors:
        if _private_sizes.depends_on_data(tensor):
            return "has a size that depends on data"
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
            return "is not an ordinary strided tensor"
        if tensor.dtype == torch.complex128:
            return "is complex128"
    if node.op == "placeholder":
        if any(tensor.is_conj() or tensor.is_neg() for tensor in tensors):
            return "is conjugated or negated lazily"
        return None if tensors or fx_nodes.is_number(node) else "is neither a tensor nor a number"
    if (
        tensors
        and isinstance(fx_nodes.value_of(node), list | tuple)
        and not all(map(fx_nodes.is_selection, node.users))
    ):
        return "passes several results on as one"
    # PyTorch 2.11 traces f64 attention on a CPU with statistics in f32.
    is_cpu_attention = fx_nodes.op_name(node) == "_scaled_dot_product_flash_attention_for_cpu"
    if is_cpu_attention and tensors[0].itemsize > tensors[1].itemsize:
        return "was traced with other types than it gives"
    if fx_nodes.op_name(node).startswith("as_strided") and _depends_on_storage(node):
        return "may reach outside its input"
    return None


def _depends_on_storage(node: fx.Node) -> bool:
    """PyTorch does not compile again for an input that lies elsewhere in its storage."""
    source = base_of(node.all_input_nodes[0])
    if source.op != "placeholder":
        return False
    memory = fx_nodes.value_of(source)
    if _private_sizes.hint(memory.storage_offset()) or not is_dense(memory):
        return True
    if _private_joint.is_shared_base(source):
        return False
    if _private.argument_named(node, "storage_offset") is not None:
        return True
    shape, strides, offset = layout_of(fx_nodes.value_of(node))
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return bool(last >= _private_sizes.hint(memory.numel()))

"""PyTorch's private API, so that little else can break. The `_private_*` modules hold the rest of it."""

from __future__ import annotations

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch import partitioners
from torch._functorch._aot_autograd import utils
from torch._functorch.compile_utils import fx_graph_cse
from torch._inductor.cudagraph_trees import cudagraphify_impl
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.utils import is_cudagraph_unsafe_fx_node
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, is_fake
from torch.fx.experimental import symbolic_shapes
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.flop_counter import flop_registry

from ._private_sizes import Symbolic
from ._required import require_names

__all__ = ["CustomPartitionerFn", "TorchDispatchMode", "is_fake", "tree_leaves", "tree_map"]

require_names(__name__)

# Before 2.12, backward is handed only tensors and numbers.
if torch.__version__ >= "2.12":
    from torch._functorch._aot_autograd.graph_compile import is_opaque_node as _is_object
else:

    def _is_object(node: Any) -> bool:
        return False


# Operators


def is_operator(target: object) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_custom_op(target: object) -> bool:
    is_op = isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    return is_op and not str(target).startswith(("aten.", "prims.", "_c10d", "c10d"))


def is_higher_order(target: object) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator)


def mutates(target: Any) -> bool:
    return is_operator(target) and target._schema.is_mutable


def is_functional_kernel(op: Any) -> bool:
    """Whether it changes no argument, and is neither TorchScript's own nor written in other ops."""
    name = op.name()
    return (
        not mutates(op)
        and torch._C._dispatch_has_kernel(name)
        and not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CompositeImplicitAutograd")
    )


def arguments_by_name(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """What an operator's call passes for each parameter, or its default."""
    return {
        one.name: args[i] if i < len(args) and not one.kwarg_only else kwargs.get(one.name, one.default_value)
        for i, one in enumerate(op._schema.arguments)
    }


def argument_named(node: fx.Node, name: str) -> Any:
    """None if the operator has no such parameter."""
    return arguments_by_name(node.target, node.args, node.kwargs).get(name)


def flop_formula(target: Any) -> Any:
    """A function of the call's arguments and `out_val`, if PyTorch's FLOP counter has one."""
    return flop_registry.get(target.overloadpacket) if is_operator(target) else None


def same_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(a, b))  # type: ignore[attr-defined]


def has_storage(tensor: Any) -> bool:
    return bool(torch._C._has_storage(tensor))


def overlapping(tensors: list[torch.Tensor]) -> set[int]:
    """The positions of those that may share an element with another. All lie in one storage."""
    return set(torch._C._dynamo.guards.compute_overlapping_tensors(tensors, symbolic=False))


def in_memory(tensor: torch.Tensor) -> torch.Tensor:
    """Itself, unless it is conjugated or negated lazily, or is zeros that have no storage."""
    if tensor.is_neg() or tensor.is_conj():
        return tensor.resolve_conj().resolve_neg()
    return torch.zeros_like(tensor) if tensor._is_zerotensor() else tensor


def run_for_real(compute: Callable[[], Any]) -> Any:
    """With PyTorch's own kernels, whatever tracing is under way."""
    with torch.utils._python_dispatch._disable_current_modes(), no_python_dispatcher():
        return compute()


def values_of(tensor: torch.Tensor) -> Any:
    """`tolist` for a real tensor, whatever tracing is under way."""
    return run_for_real(tensor.tolist)


# Being a back end


def example_of(node: fx.Node) -> Any:
    """In Dynamo's graph."""
    return node.meta.get("example_value")


def is_transformed(value: object) -> bool:
    return isinstance(value, torch.Tensor) and torch._C._functorch.is_functorch_wrapped_tensor(value)


def grad_mode_after(node: fx.Node, before: bool) -> bool:
    """In Dynamo's graph."""
    return bool(node.args[0]) if node.target is torch._C._set_grad_enabled else before


def as_example(value: Any) -> Any:
    """One of the inputs that a back end is given, with the symbolic sizes that Dynamo chose for it."""
    mode: Any = torch._guards.TracingContext.get().fake_mode
    return mode.from_tensor(value) if isinstance(value, torch.Tensor) and not is_fake(value) else value


@contextlib.contextmanager
def running_examples() -> Iterator[None]:
    """Sizes that depend on data get new symbols, which no graph will hold."""
    mode: Any = torch._guards.TracingContext.get().fake_mode
    with mode, enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
        yield


def needs_data(examples: Sequence[Any], run: Callable[[], None]) -> bool:
    """Whether it fails for want of values, among tensors like those. Tracing reports any other failure."""
    mode = next(filter(is_plain_example, examples)).fake_mode
    try:
        with (
            mode,
            enable_python_dispatcher(),
            mode.shape_env.ignore_fresh_unbacked_symbols(),
            mode.shape_env.suppress_guards(),
        ):
            run()
    except Exception as error:
        return isinstance(
            error,
            DataDependentOutputException
            | DynamicOutputShapeException
            | symbolic_shapes.GuardOnDataDependentSymNode,
        )
    return False


def is_plain_example(value: object) -> bool:
    """Whether it stands for a strided tensor of no subclass, outside any function transform."""
    return (
        type(value) is torch._subclasses.FakeTensor
        and value.layout == torch.strided
        and not is_transformed(value)
    )


def plain_checkpoint_regions(module: fx.GraphModule) -> list[tuple[fx.GraphModule, Sequence[Any]]]:
    """With their arguments. Those with a policy are left out: it names the ops that PyTorch would run."""
    nodes = module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.tag_activation_checkpoint
    )
    regions = [(module.get_submodule(node.args[0].target), node.args[1:]) for node in nodes]
    return [
        (region, arguments)
        for region, arguments in regions
        if isinstance(region, fx.GraphModule) and "_checkpoint_context_fn" not in region.meta
    ]


def example_results(module: fx.GraphModule) -> list[Any]:
    """Of Dynamo's graph."""
    return [*map(example_of, module.graph.output_node().all_input_nodes)]


def trace_and_compile(
    module: fx.GraphModule, example_inputs: Any, dense_tangents: bool, **stages: Any
) -> Callable[..., Any]:
    """Takes Dynamo's graph through AOTAutograd, with the given decompositions, partitioner and compilers.

    Unless tangents are to be dense, each is copied into its output's strides.
    """
    # As in eager, backward computes in the types that forward chose, whatever autocast is on around the call.
    chosen = functorch_config.backward_pass_autocast
    with functorch_config.patch(
        backward_pass_autocast="off" if chosen == "same_as_forward" else chosen,
        guess_tangent_strides_as_outputs=functorch_config.guess_tangent_strides_as_outputs
        and not dense_tangents,
    ):
        return aot_autograd(keep_inference_input_mutations=True, **stages)(module, example_inputs)


def boxed(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """Tells AOTAutograd that the function takes its arguments as one list, which it may empty."""
    vars(function)["_boxed_call"] = True
    return function


def taking_a_list(module: fx.GraphModule) -> Any:
    """Runs the graph with PyTorch's kernels, and lets go of each argument after its last use."""
    module.graph.set_codegen(fx.graph._BoxedCodeGen())
    module.recompile()
    return lambda args: module.forward(args)


def decompositions_of(names: list[str]) -> dict[Any, Any]:
    return dict(get_decompositions([getattr(torch.ops.aten, name) for name in names]))


def as_cuda_graph(
    function: Callable[[list[Any]], list[Any]],
    examples: list[Any],
    gpu: int,
    *,
    kind: str,
    lasting: Sequence[int],
    updated: Sequence[int] = (),
) -> Callable[[list[Any]], list[Any]]:
    """Joins PyTorch's tree of graphs, which share one pool. `kind` is "forward", "backward" or "inference".

    The `lasting` inputs keep their addresses. Others are copied, unless a graph made them.
    """
    # It wants a place in the source, or None, for each result.
    places: list[Any] = []

    def run(tensors: list[Any]) -> list[Any]:
        results = [one if is_from_allocator(one) else one.clone() for one in function(tensors)]
        places[:] = [None] * len(results)
        return results

    graphed: Any = cudagraphify_impl(
        run,
        examples,
        lasting,
        device_index=gpu,
        is_backward=kind == "backward",
        is_inference=kind == "inference",
        stack_traces=places,
        mutated_input_idxs=tuple(updated),
    )
    return lambda tensors: list(graphed(tensors))


def cannot_be_captured(node: fx.Node) -> bool:
    return bool(is_cudagraph_unsafe_fx_node(node))


def is_from_allocator(tensor: torch.Tensor) -> bool:
    """The tree of graphs frees its results itself, and can free no others."""
    return bool(torch._C._has_Standard_Deleter(tensor.untyped_storage()._cdata))


def inlines_saved_tensor_hooks() -> bool:
    return bool(utils.saved_tensors_hooks_are_inlineable(utils.top_saved_tensors_hooks()))


def is_plain_tensor(value: object) -> bool:
    """Neither a user's subclass nor under a function transform, as AOTAutograd's tracing sees it."""
    is_ours = (
        type(value) is torch._subclasses.functional_tensor.FunctionalTensor
        or type(value) is torch._subclasses.FakeTensor
    )
    return is_ours and not torch._C._are_functorch_transforms_active()


def slow_cpu_matmul_types() -> list[torch.dtype]:
    """Where oneDNN has no kernel for this processor, PyTorch's matmul is far slower than in f32."""
    mkldnn = torch.ops.mkldnn
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return [torch.bfloat16, torch.float16]
    has_kernel = {
        torch.bfloat16: mkldnn._is_mkldnn_bf16_supported,
        torch.float16: mkldnn._is_mkldnn_fp16_supported,
    }
    return [dtype for dtype, ask in has_kernel.items() if not ask()]


def wait_for(results: object) -> None:
    """Orders whatever follows after the collective that gave these tensors."""
    for tensor in tree_leaves(results):
        if isinstance(tensor, torch.Tensor):
            torch.ops._c10d_functional.wait_tensor(tensor)


# Tensors as handles of the C ABI, in capsules, and back. Whoever is given a handle must free it.
handles_of: Callable[[list[torch.Tensor]], list[Any]] = torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors
tensors_of: Callable[[list[Any]], list[torch.Tensor]] = (
    torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs
)


# Partitioning


def merge_equal_nodes(module: fx.GraphModule) -> None:
    if functorch_config.cse:
        module.graph = fx_graph_cse(module.graph)


def split_joint(
    module: fx.GraphModule, saved: Sequence[fx.Node], num_fwd_outputs: int
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Forward and backward in AOTAutograd's calling convention. Nodes keep their names and their order."""
    numbers = [node for node in saved if isinstance(node.meta.get("val"), Symbolic)]
    objects = [node for node in saved if _is_object(node)]
    others = {*numbers, *objects}
    tensors = [node for node in saved if node not in others]
    more: dict[str, Any] = {"saved_opaque_nodes": objects} if objects else {}
    return partitioners._extract_fwd_bwd_modules(
        module, tensors, saved_sym_nodes=numbers, num_fwd_outputs=num_fwd_outputs, **more
    )


def thread_generators(module: fx.GraphModule, is_backward: bool) -> fx.GraphModule:
    """Passes on the generator states that nested regions, partitioned by PyTorch, have asked for."""
    return partitioners.thread_graphsafe_rng_from_hops(module, is_backward)


def current_frame() -> tuple[int, int] | None:
    """Which function Dynamo is compiling, and for the how-manieth time."""
    compile_id: Any = torch._guards.CompileContext.current_compile_id()
    return (compile_id.frame_id, compile_id.frame_compile_id) if compile_id else None


def is_split_for_ddp() -> bool:
    """Whether the graph being compiled may be one of the parts that DDP's buckets make of Dynamo's."""
    return torch.nn.parallel.DistributedDataParallel._get_active_ddp_module() is not None  # type: ignore[no-untyped-call]


def default_recompile_limit() -> int:
    return int(torch._dynamo.config._config["recompile_limit"].default)  # type: ignore[attr-defined]


def traced_function(module: fx.GraphModule) -> str:
    """The one that Dynamo is compiling into this graph, as in "Block.forward (model.py)"."""
    context = torch._guards.TracingContext.try_get()
    code = context.traced_code[0] if context and context.traced_code else None
    if code and not code.co_flags & inspect.CO_VARARGS:
        name = re.sub(r"torch_dynamo_resume_in_(\w+)_at_(\d+)", r"\1 from line \2", code.co_qualname)
        return f"{name} ({Path(code.co_filename).name})"
    # A decorator's wrapper, and those all look alike.
    traces = (node.meta.get("stack_trace") or "" for node in module.graph.nodes)
    found = next(filter(None, (re.search(r'([^/"]+)", line \d+, in forward', one) for one in traces)), None)
    return f"forward ({found[1]})" if found else "the step"

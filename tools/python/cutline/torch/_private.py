"""PyTorch's private API, so that little else can break. The `_private_*` modules hold the rest of it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import operator
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch import fx
from torch._decomp import get_decompositions
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch import partitioners
from torch._functorch._aot_autograd import descriptors, utils
from torch._functorch._aot_autograd.runtime_wrappers import AOTDispatchAutograd
from torch._functorch.compile_utils import fx_graph_cse
from torch._inductor.cudagraph_trees import cudagraphify_impl
from torch._inductor.custom_graph_pass import CustomPartitionerFn
from torch._inductor.utils import is_cudagraph_unsafe_fx_node
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, is_fake
from torch.fx.experimental import symbolic_shapes
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.checkpoint import CheckpointPolicy
from torch.utils.flop_counter import flop_registry

from ._required import require_names

__all__ = ["CustomPartitionerFn", "TorchDispatchMode", "is_fake", "tree_leaves", "tree_map"]

require_names(__name__)

# Before 2.12, backward is handed only tensors and numbers.
if torch.__version__ >= "2.12":
    from torch._functorch._aot_autograd.graph_compile import is_opaque_node as _is_object
else:

    def _is_object(node: Any) -> bool:
        return False


Symbolic = torch.SymInt | torch.SymFloat | torch.SymBool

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


# Symbolic sizes

# Stands for a size that depends on data and has no bound. PyTorch's own estimates use the same figure.
_UNKNOWN_SIZE = 4096
# An upper bound beyond this says nothing about the size to expect.
_LOOSEST_BOUND = 1 << 31


def depends_on_data(value: object) -> bool:
    """Whether a number, or a tensor's size, is known only once the graph runs."""
    if isinstance(value, torch.Tensor):
        return any(depends_on_data(size) for size in value.shape)
    return isinstance(value, Symbolic) and symbolic_shapes.has_free_unbacked_symbols(value)


def hint(value: Any, symbols: Mapping[str, int] | None = None) -> Any:
    """The number to plan with. Adds no guard. A size that depends on data is taken at its upper bound."""
    if not isinstance(value, Symbolic):
        return value
    node = value.node
    if not symbols and node.hint is not None:
        return node.hint
    if symbols and node.pytype is int and type(number := _value_at(node.expr, *symbols.items())) is int:
        return number
    known = {symbol: _hint_of_symbol(symbol, node.shape_env, symbols) for symbol in node.expr.free_symbols}
    return node.pytype(node.expr.subs(known))


# What sizes are commonly made with, by SymPy's and PyTorch's names for it.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "IntTrueDiv": operator.truediv,
    "CeilToInt": math.ceil,
    "Max": max,
    "Min": min,
}


@functools.lru_cache(1024)
def _value_at(formula: Any, *symbols: tuple[str, int]) -> Any:
    """SymPy is slow, and each new size asks for every formula. None if it takes SymPy to tell."""
    if formula.is_Atom:
        return int(formula) if formula.is_Integer else dict(symbols).get(getattr(formula, "name", ""))
    function, parts = (
        _ARITHMETIC.get(type(formula).__name__),
        [_value_at(one, *symbols) for one in formula.args],
    )
    return function(*parts) if function and None not in parts else None


def _hint_of_symbol(symbol: Any, shape_env: Any, symbols: Mapping[str, int] | None) -> Any:
    if symbols and symbol.name in symbols:
        return symbols[symbol.name]
    examples = shape_env.backed_var_to_val
    if symbol in examples:
        return examples[symbol]
    bounds = shape_env.var_to_range.get(symbol)
    if bounds is None or not bounds.is_int:
        return 1
    return bounds.upper if bounds.upper < _LOOSEST_BOUND else max(bounds.lower, _UNKNOWN_SIZE)


def formula_of(number: Any) -> Any:
    """In SymPy. Adds no guard."""
    return number.node.expr if isinstance(number, Symbolic) else sympy.sympify(number)


def is_surely(condition: Any) -> bool:
    """Whether it holds at every size. Adds no guard."""
    return symbolic_shapes.statically_known_true(condition)


def size_hints() -> list[tuple[str, str]]:
    """Each symbolic size of the graph being compiled, with its value in the call that is compiling it."""
    context = torch._guards.TracingContext.try_get()
    shape_env = context.fake_mode.shape_env if context and context.fake_mode else None
    examples = shape_env.backed_var_to_val if shape_env else {}
    return sorted((str(symbol), str(value)) for symbol, value in examples.items() if symbol.is_integer)


def binds_symbols(node: fx.Node) -> bool:
    """Whether running the node is what tells the value of some data-dependent symbol."""
    return bool(node.meta.get("unbacked_bindings"))


def symbol_name(value: object) -> str:
    """The name of the symbol, if the value is nothing but one."""
    return str(value.node.expr.name) if isinstance(value, Symbolic) and value.node.expr.is_Symbol else ""


def backed_symbols(value: object) -> set[str]:
    """The names of the value's symbols that the inputs decide."""
    if not isinstance(value, Symbolic):
        return set()
    return {
        symbol.name for symbol in value.node.expr.free_symbols - symbolic_shapes.free_unbacked_symbols(value)
    }


def unknown_size() -> torch.SymInt:
    """A symbol that belongs to no graph."""
    return symbolic_shapes.ShapeEnv().create_unbacked_symint()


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


# AOTAutograd's joint graph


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

"""`torch.compile(model, backend="cutline")`: Cutline's cut and Cutline's kernels.

AOTAutograd traces the joint graph. In place of its two halves it gets stubs, each of which stands for one
native call that runs a whole pass.
"""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cutline.torch import _private, _private_joint, fx_nodes, progress

from . import (
    aliasing,
    attention,
    channels_last,
    collectives,
    deferral,
    deferred,
    einsum,
    fallback,
    overwrites,
    regions,
    stubs,
    tangents,
)
from .decompositions import decompositions
from .derivatives import refusing_forward_mode
from .direct import direct_call
from .limits import device_of, find_obstacle, find_obstacle_before_tracing
from .rerun import Original
from .second_order import twice_differentiable
from .settings import Settings
from .source import Source
from .step import CompiledStep


def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The back end that PyTorch finds under the name "cutline"."""
    settings = Settings.from_options(options or {}, mode)
    if parts := regions.split_by_data_dependence(module):
        return regions.compiled(parts, example_inputs, functools.partial(_compile_whole, settings))
    return _compile_whole(settings, module, example_inputs)


def _compile_whole(
    settings: Settings, module: fx.GraphModule, example_inputs: Sequence[Any]
) -> Callable[..., Any]:
    compiler = Compiler(settings, find_obstacle_before_tracing(module), example_inputs, module)
    einsum.keep_whole(module)
    attention.choose_kernels(module)
    with progress.showing(f"tracing the backward of {compiler.name}"):
        wrapped = _private.trace_and_compile(
            module,
            example_inputs,
            dense_tangents=aliasing.has_overlapping_output(module),
            **compiler.stages(),
        )
    step = compiler.direct or wrapped
    if compiler.original and compiler.original.device:
        step = twice_differentiable(step, compiler.original, example_inputs, bool(compiler.direct))
    if compiler.may_defer:
        step = deferred.delivering(step)
    if _private.is_split_for_ddp():
        step = deferred.taking_deferred(step)
    return refusing_forward_mode(aliasing.guarded(step, module, compiler.updated))


def _is_weight(value: object) -> bool:
    return isinstance(value, torch.nn.Parameter) or (
        isinstance(value, torch.Tensor) and value.is_leaf and value.requires_grad
    )


class Compiler:
    def __init__(
        self,
        settings: Settings,
        obstacle: str | None = None,
        inputs: Sequence[object] = (),
        traced: fx.GraphModule | None = None,
    ) -> None:
        """`traced` is Dynamo's graph, and `inputs` are its inputs."""
        self.settings, self.obstacle = settings, obstacle
        # What may be called in place of AOTAutograd's result.
        self.direct: Callable[..., Any] | None = None
        self.updated: set[int] = set()
        self.original = Original(traced) if traced else None
        # Whether its result may give stand-ins for deferred outputs.
        self.may_defer = False
        results = _private.tree_leaves(traced.graph.output_node().args) if traced else []
        self._result_names = [getattr(node, "name", "") for node in results]
        self.name = _private.traced_function(traced) if traced else "the step"
        # AOTAutograd keeps the compiler, which must not keep the user's tensors.
        self._input_types = [type(one) for one in inputs]
        self._weights = {position for position, one in enumerate(inputs) if _is_weight(one)}
        self._parameters = {i for i, one in enumerate(inputs) if isinstance(one, torch.nn.Parameter)}
        self._trained: tuple[fx.GraphModule, CompiledStep] | None = None
        self._may_lack_tangents = False
        self._turns_images = not obstacle and traced is not None and channels_last.suits(traced)

    def stages(self) -> dict[str, Any]:
        """As AOTAutograd's entry points name them."""
        return {
            "decompositions": decompositions()
            | (channels_last.decompositions() if self._turns_images else {}),
            "partition_fn": self.partition,
            "fw_compiler": self.compile_forward,
            "bw_compiler": self.compile_backward,
            "inference_compiler": self.compile_inference,
        }

    def partition(
        self, module: fx.GraphModule, joint_inputs: Sequence[object], *, num_fwd_outputs: int, **more: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        self.updated = aliasing.updated_arguments(module)
        tangents.trace_constant_gradients(module)
        # A part of Dynamo's graph has lost its marks.
        parameters = set(more.get("static_lifetime_input_indices") or ()) or {
            place
            for place, node in enumerate(fx_nodes.forward_inputs(module))
            if _private_joint.position_of_argument(node) in self._parameters
        }
        self._describe_original(module, parameters)
        if not self._can_compile(module):
            self._may_lack_tangents = tangents.may_be_absent(module)
            halves = self.settings.partition_only(
                module, joint_inputs, num_fwd_outputs=num_fwd_outputs, **more
            )
            if not self.obstacle:
                fallback.link_halves(*halves, num_fwd_outputs)
            return halves
        collectives.put_off_waits(module)
        step = CompiledStep(self._source(module, num_fwd_outputs, parameters), self.settings)
        self._trained = module, step
        return stubs.make(module, num_fwd_outputs, step)

    def compile_forward(
        self, module: fx.GraphModule, _example_inputs: Sequence[object]
    ) -> Callable[..., Any]:
        if not self._trained:
            return fallback.forward_of(module, self._may_lack_tangents)
        joint, step = self._trained
        # Autograd does not see a function that is applied under `no_grad`.
        has_grad = not self.original or self.original.has_grad
        if (
            has_grad
            and not step.needs_wrappers
            and (plain := _private_joint.PlainStep.being_compiled(joint, self._input_types))
        ):
            self.direct = direct_call(step, plain, self._input_types)
        return stubs.callable_of(module)

    def compile_backward(
        self, module: fx.GraphModule, _example_inputs: Sequence[object]
    ) -> Callable[..., Any]:
        return stubs.callable_of(module) if self._trained else fallback.backward_of(module)

    def compile_inference(
        self, module: fx.GraphModule, _example_inputs: Sequence[object]
    ) -> Callable[..., Any]:
        _private_joint.mark_all_as_forward(module.graph)
        self.updated = aliasing.updated_arguments(module)
        if not self._can_compile(module):
            return fallback.forward_of(module)
        collectives.put_off_waits(module)
        step = CompiledStep(
            self._source(module, len(_private_joint.joint_outputs(module.graph)), ()), self.settings
        )
        return _private.boxed(lambda args: step.infer(args))

    def _describe_original(self, joint: fx.GraphModule, parameters: Collection[int]) -> None:
        if original := self.original:
            original.device, original.updated = device_of(joint), self.updated
            original.draws = any(map(fx_nodes.draws_from_generator, joint.graph.nodes))
            saved = overwrites.saved_by_eager(joint)
            volatile = overwrites.volatile_inputs(joint, saved, self._weights, parameters)
            original.volatile = {*map(_private_joint.position_of_argument, volatile)} - {None}  # type: ignore[assignment]

    def _source(self, module: fx.GraphModule, num_fwd_outputs: int, parameters: Collection[int]) -> Source:
        source = Source(module, num_fwd_outputs, parameters, self._weights, self.name, self._result_names)
        self.may_defer = bool(self._result_names and deferral.find_recipes(source))
        return dataclasses.replace(source, may_defer=self.may_defer)

    def _can_compile(self, module: fx.GraphModule) -> bool:
        obstacle = self.obstacle or find_obstacle(module)
        if obstacle:
            warnings.warn(
                f"Cutline leaves one graph to PyTorch's own kernels, since {obstacle}.", stacklevel=1
            )
        return not obstacle

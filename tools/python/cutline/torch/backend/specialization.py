"""A joint graph compiled for one set of sizes, and how its tensors line up with AOTAutograd's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from cutline import _core
from cutline.torch import _private, fx_nodes
from cutline.torch.fx_graph import DTYPES, JointGraph

from .external import Boundary, ExternalCall, as_tensor
from .layouts import layout_of
from .limits import device_of
from .planning import carrier_of, example_node, plan_joint
from .settings import Settings

# Takes one item from a list, or makes it.
_Picker = Callable[[Sequence[Any]], Any]
# As SavedSource::Kind numbers them.
_SAVED_INPUT = 1
_GOLDEN_RATIO_BITS = 0x9E3779B97F4A7C15


class Specialization:
    def __init__(
        self,
        module: fx.GraphModule,
        num_fwd_outputs: int,
        settings: Settings,
        parameters: Collection[int],
        symbols: Mapping[str, int],
    ) -> None:
        device = self._device = device_of(module)
        self._gpu = device.index if device.type == "cuda" else -1
        joint, plan = plan_joint(module, num_fwd_outputs, settings.cut_for(device), parameters, symbols)
        settings.announce(plan)
        arch = "sm_{}{}".format(*torch.cuda.get_device_capability(device)) if self._gpu >= 0 else ""
        program = _core.compile_for_host(plan._plan, arch)
        widened = [DTYPES[dtype] for dtype in _private.slow_cpu_matmul_types()] if self._gpu < 0 else []
        self._native = _core.TorchStep(program, self._gpu, widened)
        self._is_random = _core.draws_numbers(plan._plan)

        calls = {call["name"]: call for call in joint.document["nodes"]}
        homes: dict[str, torch.device] = {}
        self._calls = {
            name: ExternalCall(joint, calls[name], symbols, device, homes)
            for name in _core.external_calls(program)
        }
        self.calls_pytorch = bool(self._calls)
        wiring = _Wiring(module, joint, program, symbols, device)
        results = [node for node, _ in _private.joint_outputs(module.graph)]
        self._inputs, self._tangents = wiring.inputs(), wiring.tangents()
        self._outputs = [*map(wiring.output, results[:num_fwd_outputs], joint.outputs)]
        self._gradients = [*map(wiring.gradient, results[num_fwd_outputs:], joint.gradients)]
        first_result = len(self._inputs)
        sources = self._native.saved_sources()
        self._saved = [index if kind == _SAVED_INPUT else first_result + index for kind, index in sources]
        self.saved_count = len(self._saved)

    def draw_seed(self) -> int:
        """From the device's default generator, which a graph with no random op leaves alone."""
        if not self._is_random:
            return 0
        if self._gpu < 0:
            return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
        # Its state is on the host, so this does not wait for the GPU. Offsets go in fours.
        generator = torch.cuda.default_generators[self._gpu]
        offset = generator.get_offset()
        generator.set_offset(offset + 4)
        return (generator.initial_seed() + offset * _GOLDEN_RATIO_BITS) % 2**64

    def forward(self, args: list[Any], seed: int) -> tuple[list[Any], list[torch.Tensor]]:
        """The outputs and the saved tensors."""
        tensors = [pick(args) for pick in self._inputs]
        args.clear()
        tensors += self._run(self._native.forward, _private.handles_of(tensors), seed)
        return [pick(tensors) for pick in self._outputs], [tensors[index] for index in self._saved]

    def backward(self, saved: list[torch.Tensor], tangents: list[Any], seed: int, retain: bool) -> list[Any]:
        """Empties `saved`."""
        handles = _private.handles_of(saved + [_private.in_memory(pick(tangents)) for pick in self._tangents])
        saved.clear()
        gradients = self._run(self._native.backward, handles, seed, retain)
        return [pick(gradients) for pick in self._gradients]

    def _run(
        self, run: Callable[..., list[Any]], handles: list[Any], seed: int, *more: bool
    ) -> list[torch.Tensor]:
        try:
            if self._gpu < 0:
                return _private.tensors_of(run(handles, seed, 0, self._call_external, *more))
            with torch.cuda.device(self._gpu):
                stream = torch.cuda.current_stream().cuda_stream
                return _private.tensors_of(run(handles, seed, stream, self._call_external, *more))
        except MemoryError as error:
            raise torch.OutOfMemoryError(f"{self._device} is out of memory") from error

    def _call_external(self, node: str, handles: list[Any]) -> list[Any]:
        return _private.handles_of(self._calls[node](_private.tensors_of(handles)))


class _Wiring:
    """Forward's results are picked from one list: the program's inputs, then what the native call gave."""

    def __init__(
        self,
        module: fx.GraphModule,
        joint: JointGraph,
        program: _core.Program,
        symbols: Mapping[str, int],
        device: torch.device,
    ) -> None:
        self.module, self.joint, self.symbols, self.device = module, joint, symbols, device
        self.early = [one for one in program.inputs if one.role != "tangent"]
        self.late = [one for one in program.inputs if one.role == "tangent"]
        names = [one.name for one in self.early] + [one.name for one in program.outputs]
        self.forward_places = {name: place for place, name in enumerate(names)}
        self.gradient_places = {one.name: place for place, one in enumerate(program.gradients)}

    def inputs(self) -> list[_Picker]:
        places = {node: place for place, node in enumerate(fx_nodes.forward_inputs(self.module))}
        return [self._input(one, places) for one in self.early]

    def tangents(self) -> list[_Picker]:
        nodes = filter(_private.is_backward_input, self.module.graph.nodes)
        places = {node: place for place, node in enumerate(nodes)}
        return [self._input(one, places) for one in self.late]

    def output(self, result: Any, name: str | None) -> _Picker:
        if name is None:
            return self._constant(result)
        carrier = carrier_of(self.joint, name, self.symbols)
        base = fx_nodes.value_of(example_node(self.joint, carrier))
        whole = self._restored(self.forward_places[carrier], base)
        if carrier == name:
            return whole
        shape, strides, offset = layout_of(fx_nodes.value_of(result), self.symbols)
        offset -= layout_of(base, self.symbols).offset

        def view(tensors: Sequence[Any]) -> Any:
            tensor = whole(tensors)
            # Autograd forbids changes to a view that it knows a custom function to have made.
            return tensor.as_strided(shape, strides, tensor.storage_offset() + offset).detach()

        return view

    def gradient(self, result: Any, owner: str | None) -> _Picker:
        if owner is None:
            return self._constant(result)
        return self._restored(self.gradient_places[owner], fx_nodes.value_of(result))

    def _input(self, wanted: _core.Input, places: Mapping[fx.Node, int]) -> _Picker:
        node = self.joint.nodes.get(wanted.name)
        if node is None:
            # It only owns a gradient, and nothing reads it.
            shape, device = wanted.tensor.shape, self.device
            dtype = next(dtype for dtype, name in DTYPES.items() if name == wanted.tensor.dtype)
            return lambda _: torch.empty(shape, dtype=dtype, device=device)
        example = fx_nodes.value_of(node)
        if node.op == "get_attr":
            return lambda _: example
        place = places[node]
        if isinstance(example, torch.Tensor) and 0 not in wanted.tensor.shape:
            return operator.itemgetter(place)
        return lambda args: as_tensor(args[place])

    def _restored(self, place: int, example: Any) -> _Picker:
        boundary = Boundary(example, self.device)
        return (
            (lambda tensors: boundary(tensors[place])) if boundary.is_needed else operator.itemgetter(place)
        )

    def _constant(self, result: Any) -> _Picker:
        value = _private.hint(
            fx_nodes.value_of(result) if isinstance(result, fx.Node) else result, self.symbols
        )
        return lambda _: value

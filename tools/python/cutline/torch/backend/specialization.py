"""A joint graph compiled for one set of sizes, under one plan."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import fx

from cutline import _core
from cutline.errors import UserError
from cutline.plan import Plan
from cutline.torch import _private, _private_joint
from cutline.torch.fx_graph import DTYPES
from cutline.torch.job.holes import Event
from cutline.torch.job.keeper import MakeRoom
from cutline.torch.job.recorder import Ticket

from . import derivatives, shutdown, tangents
from .accumulation import Accumulator
from .cuda_graphs import CudaGraphs
from .planning import Traced
from .settings import Settings
from .source import Source
from .wiring import Gatherer, Picker, Wiring, gatherer

# As SavedSource::Kind numbers them.
_SAVED_INPUT = 1
_ALIGNMENT = 16


@dataclass(slots=True)
class Call:
    """What one forward pass leaves for its backward, besides the saved tensors."""

    code: Specialization
    # One, if the step draws numbers. It lies on the step's device, so that each replay has a new one.
    seed: list[torch.Tensor] = field(default_factory=list)
    # Beside a GPU's step, the values that lie on the CPU, by name.
    on_cpu: dict[str, Any] = field(default_factory=dict)
    is_captured: bool = False
    # If the ledger counts the call.
    ticket: Ticket | None = None
    # Or if it only keeps the allocator within the budget while backward runs.
    watch: Callable[[], AbstractContextManager[MakeRoom | None]] | None = None
    # Those whose gradients the plan expects to be added in place.
    weights: Mapping[str, torch.Tensor] = field(default_factory=dict)
    homes: dict[str, torch.Tensor] = field(default_factory=dict)
    # Those of the round's later graphs. One that has not come by backward is not coming.
    unclaimed_homes: dict[int, torch.Tensor] = field(default_factory=dict)
    offloaded: _core.Offloaded | None = None


class _Backward(NamedTuple):
    run: Callable[..., list[Any]]
    # What `run` takes after the arguments of every pass.
    more: tuple[Any, ...]
    tangents: Gatherer
    gradients: Gatherer
    # The owner of each gradient that `run` gives.
    owners: Sequence[str]
    program: _core.Program
    # Those of its saved tensors among forward's.
    positions: Sequence[int]


class Specialization:
    def __init__(
        self,
        source: Source,
        settings: Settings,
        symbols: Mapping[str, int],
        traced: Traced,
        plan: Plan,
        absent: int,
    ) -> None:
        """Backward is likely to lack the `absent` tangents, and another thread compiles it for that."""
        device = self._device = source.device
        self._gpu = device.index if device.type == "cuda" else -1
        self._source, self._symbols = source, symbols
        outline = self._outline = traced.outline
        joint = self._joint = outline.joint
        self._arch = "sm_{}{}".format(*torch.cuda.get_device_capability(device)) if self._gpu >= 0 else ""
        self._plan = plan._plan
        if self._gpu >= 0:
            shutdown.finish_at_exit(self._gpu)
        self._take_calls(traced)
        self._host_memory = traced.leeway.host_memory if self._plan.totals.host_bytes else 0
        names = [] if tangents.needing_zeros(source.offset_sources, absent) else self._names_of(absent)
        beside = ThreadPoolExecutor(1)
        part = beside.submit(self._compiled_without, names) if names else None
        beside.shutdown(wait=False)
        program = self._program = _core.compile_for_host(self._plan, self._arch, bool(part))
        self._native = self._load(program)
        self._is_random = _core.draws_numbers(plan._plan)

        wiring = Wiring(source, outline, program, symbols)
        results = source.results
        self._gradient_nodes = results[source.num_fwd_outputs :]
        self._input_names = [one.name for one in wiring.early]
        self._inputs, self._forward_places = gatherer(wiring.inputs()), wiring.forward_places
        deferred = {recipe.position: wiring.deferred(recipe) for recipe in outline.deferred}
        self._outputs = gatherer(
            [deferred.get(i) or wiring.output(results[i], name) for i, name in enumerate(joint.outputs)]
        )
        # By the tangents that are absent.
        self._backwards: dict[int, _Backward] = {}
        if not part:
            self._backwards[0] = _Backward(
                self._native.backward,
                (),
                gatherer(wiring.tangents()),
                gatherer([*map(wiring.gradient, self._gradient_nodes, joint.gradients)]),
                [*wiring.gradient_places],
                program,
                range(len(_core.saved_buffers(program))),
            )
        self._compiling = threading.Lock()

        self._updated = [
            place for place, one in enumerate(wiring.early) if one.name in joint.document.get("updates", ())
        ]
        self._lasting = [
            place
            for place, one in enumerate(wiring.early)
            if one.role == "parameter" or place in self._updated
        ]
        self._graphs = CudaGraphs(self._gpu) if settings.replays and self._can_be_captured() else None

        first_result = len(wiring.early)
        sources = self._native.saved_sources()
        saved = [index if kind == _SAVED_INPUT else first_result + index for kind, index in sources]
        self._saved, self.saved_count = gatherer(saved), len(saved)
        lasting = {*self._lasting}
        self._lasting_saved = [position for position, index in enumerate(saved) if index in lasting]
        self._saved_names = {self._input_names[index] for index in saved if index < first_result}
        self._begun = {absent: part} if part else {}
        if part and self._gpu < 0:
            # The compiler's own memory would come on top of what forward saves.
            self._backward_without(absent)

    @functools.cached_property
    def unsaved_sources(self) -> Gatherer:
        """Picks the inputs that have a gradient and that backward is not given."""
        names, wanted = self._joint.names, self._joint.document["gradients"].keys() - self._saved_names
        return gatherer(
            [place for node, place in self._source.input_places.items() if names.get(node) in wanted]
        )

    def forward(
        self, args: list[Any], make_room: MakeRoom | None = None
    ) -> tuple[list[Any], list[torch.Tensor], Call]:
        """The outputs and the saved tensors. Empties `args`."""
        call, tensors = Call(self), [*self._inputs(args)]
        args.clear()
        if self._host_memory:
            if torch.cuda.is_current_stream_capturing():
                raise UserError(
                    "a graph that offloads cannot be captured; give it host_memory=0 and no such marks"
                )
            call.offloaded = _core.Offloaded(self._host_memory)
        if self._cpu_values:
            self._cpu_values.take_inputs(self._input_names, tensors, call.on_cpu)
        # The tree of graphs would update a copy of an input that is off its boundary.
        if self._graphs and all(tensors[place].data_ptr() % _ALIGNMENT == 0 for place in self._updated):
            call.is_captured = True
            kind = "forward" if self._gradient_nodes else "inference"
            run = functools.partial(self._forward, call, None)
            results = self._graphs.run(
                kind, run, [*tensors], kind=kind, lasting=self._lasting, updated=self._updated
            )
        else:
            results = self._forward(call, make_room, [*tensors])
        call.seed = [results.pop()] if self._is_random else []
        tensors += results
        saved = [*self._saved(tensors)]
        if self._cpu_values:
            self._cpu_values.give_results(self._forward_places, tensors, call.on_cpu)
        return [*self._outputs(tensors)], saved, call

    def backward(
        self,
        saved: list[torch.Tensor],
        given: list[Any],
        call: Call,
        retain: bool,
        make_room: MakeRoom | None = None,
        accumulator: Accumulator | None = None,
    ) -> list[Any]:
        """Empties `saved`. A tangent may be None."""
        if derivatives.has_batch(given):
            return derivatives.for_each_example(lambda one: self.backward([*saved], one, call, True), given)
        derivatives.refuse_forward_mode(given)
        absent = tangents.absent_among(given)
        if absent and (zeros := tangents.needing_zeros(self._source.offset_sources, absent)):
            nodes, absent = [*self._source.tangent_places], absent & ~zeros
            given = [
                tangents.zeros_for(nodes[i], self._symbols) if zeros >> i & 1 else one
                for i, one in enumerate(given)
            ]
        code = self._backwards.get(absent) or self._backward_without(absent)
        tensors = [*saved, *map(_private.in_memory, code.tangents(given)), *call.seed]
        saved.clear()

        def take(places: list[int], handles: list[Any]) -> bool:
            assert accumulator is not None
            return accumulator.take([code.owners[place] for place in places], _private.tensors_of(handles))

        def run(tensors: list[Any]) -> list[Any]:
            seed = [tensors.pop()] if self._is_random else []
            hooks = make_room, take if accumulator else None
            return self._run(code.run, tensors, seed, call, hooks, retain, *code.more)

        if self._graphs and call.is_captured:
            key, lasting = (absent, retain), self._lasting_saved
            gradients = self._graphs.run(key, run, tensors, kind="backward", lasting=lasting)
        else:
            gradients = run(tensors)
        if not retain:
            # Autograd keeps the call for as long as the script keeps its loss.
            call.offloaded = None
        results = [*code.gradients(gradients)]
        if accumulator is not None:
            added = accumulator.remainders
            return [
                added.get(owner or "", one) for owner, one in zip(self._joint.gradients, results, strict=True)
            ]
        return results

    def allocations(self, absent: int, takes_early: bool, keeps_outputs: bool) -> list[Event]:
        """Those of a forward pass and its backward, on a GPU."""
        known = [*self._backwards, *self._begun]
        part = self._backward_without(absent if absent in known else known[0])
        forward, saved = _core.allocations(self._program, False, False), _core.saved_buffers(self._program)
        alive = {buffer for buffer, size in dict(forward).items() if size}
        # Backward's tensors go by forward's names for them.
        names = dict(zip(_core.saved_buffers(part.program), (saved[i] for i in part.positions), strict=True))
        dropped = ({*saved} - {*names.values()}) | (set() if keeps_outputs else alive - {*saved})
        backward = _core.allocations(part.program, True, takes_early)
        return [
            *forward,
            *((one, 0) for one in dropped),
            *((names.get(one, ~one), size) for one, size in backward),
        ]

    def _take_calls(self, traced: Traced) -> None:
        in_pieces = _core.external_calls(self._plan)
        calls, native, self._cpu_values = traced.outline.external_calls(in_pieces)
        self._calls = {name: call.at(self._symbols) for name, call in calls.items()}
        self.calls_pytorch = bool(calls)
        # What each allocates.
        self._call_bytes = {
            name: call.result_bytes
            + (traced.workspaces_in_pieces if in_pieces[name] else traced.workspaces).get(name, 0)
            for name, call in self._calls.items()
        }
        self._native_calls = {
            name: describe(self._calls[name], self._symbols, self._call_bytes[name])
            for name, describe in native.items()
        }

    def _can_be_captured(self) -> bool:
        if not self._cpu_values:
            return False
        nodes = self._joint.nodes
        reasons = [
            f"'{name}' cannot be replayed" for name in self._calls if _private.cannot_be_captured(nodes[name])
        ]
        reasons += ["it has values on the CPU"] * self._cpu_values.were_traced
        reasons += ["it offloads"] * bool(self._host_memory)
        if reasons:
            warnings.warn(f"Cutline does not capture one graph, since {reasons[0]}.", stacklevel=1)
        return not reasons

    def _forward(self, call: Call, make_room: MakeRoom | None, tensors: list[Any]) -> list[Any]:
        """The seed comes last. A graph with no random op leaves the device's generator alone."""
        seed = [torch.empty((), dtype=torch.int64, device=self._device).random_()] if self._is_random else []
        return self._run(self._native.forward, tensors, seed, call, (make_room, None)) + seed

    def _load(self, program: _core.Program) -> _core.TorchStep:
        widened = [DTYPES[dtype] for dtype in _private.slow_cpu_matmul_types()] if self._gpu < 0 else []
        return _core.TorchStep(program, self._gpu, widened, self._native_calls)

    def _names_of(self, absent: int) -> list[str]:
        names = self._joint.names
        nodes = [node for node, i in self._source.tangent_places.items() if absent >> i & 1]
        # An effect's token is None too.
        return [names[node] for node in nodes if node in names and not _private_joint.is_token(node)]

    def _backward_without(self, absent: int) -> _Backward:
        with self._compiling:
            if absent not in self._backwards:
                self._backwards[absent] = self._new_backward(absent)
            return self._backwards[absent]

    def _new_backward(self, absent: int) -> _Backward:
        if begun := self._begun.pop(absent, None):
            return self._wired(absent, *begun.result())
        names = self._names_of(absent)
        if not names and 0 in self._backwards:
            return self._backwards[0]
        return self._wired(absent, *self._compiled_without(names))

    def _compiled_without(self, names: list[str]) -> tuple[_core.Program, _core.TorchStep, Sequence[int]]:
        program, positions = _core.compile_backward_for_host(self._plan, self._arch, names)
        return program, self._load(program), positions

    def _wired(
        self, absent: int, program: _core.Program, native: _core.TorchStep, positions: Sequence[int]
    ) -> _Backward:
        wiring = Wiring(self._source, self._outline, program, self._symbols)
        sources = self._source.tangents_behind
        gradients: list[Picker] = [
            (lambda _: None)
            if isinstance(node, fx.Node) and tangents.is_absent(sources.get(node, 0), absent)
            else wiring.gradient(node, owner)
            for node, owner in zip(self._gradient_nodes, self._joint.gradients, strict=True)
        ]
        return _Backward(
            self._native.backward_in_part,
            (native, positions),
            gatherer(wiring.tangents()),
            gatherer(gradients),
            [*wiring.gradient_places],
            program,
            positions,
        )

    def _run(
        self,
        run: Callable[..., list[Any]],
        tensors: list[Any],
        seed: list[torch.Tensor],
        call: Call,
        hooks: tuple[MakeRoom | None, Callable[[list[int], list[Any]], bool] | None],
        *more: Any,
    ) -> list[torch.Tensor]:
        """Empties `tensors`, so that each is freed as soon as it is dead."""

        def call_external(node: str, operands: list[Any]) -> list[Any]:
            if make_room := hooks[0]:
                make_room(self._call_bytes[node])
            return _private.handles_of(self._calls[node](_private.tensors_of(operands), call.on_cpu))

        handles, calls = _private.handles_of(tensors), (call_external, *hooks, call.offloaded)
        tensors.clear()
        try:
            if self._gpu < 0:
                return _private.tensors_of(run(handles, int(seed[0]) if seed else 0, 0, calls, *more))
            with torch.cuda.device(self._gpu):
                address, stream = seed[0].data_ptr() if seed else 0, torch.cuda.current_stream().cuda_stream
                return _private.tensors_of(run(handles, address, stream, calls, *more))
        except MemoryError as error:
            raise torch.OutOfMemoryError(str(error)) from None

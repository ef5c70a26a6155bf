"""Cutline's cut and order under another compiler's kernels."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import secrets
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Unpack

import torch
from torch import fx

from cutline import _core
from cutline.errors import UserError
from cutline.graph import Graph, StrPath
from cutline.plan import CutOptions, Plan, parse_options, partition

from . import _private, _private_sizes, devices, fx_nodes, inductor
from .fx_graph import JointGraph, read_joint
from .job import names
from .job.budget import Budget
from .job.fixed import choose_once
from .job.ledger import ledger_of
from .job.timeline import Needs
from .marks import offload_mark
from .split import Split, check_functional


class Partitioner(_private.CustomPartitionerFn):
    """Inductor's `custom_partitioner_fn`, or AOTAutograd's `partition_fn`.

    Takes the cut options, `memory` for the whole job, and `report`, the path of an HTML page to write.
    `plans` lists the plans made so far, to which a hit in PyTorch's caches adds nothing.
    """

    def __init__(
        self,
        *,
        memory: float | str | None = None,
        report: StrPath | None = None,
        **options: Unpack[CutOptions],
    ) -> None:
        parse_options(options)
        if options.get("rewrite") or options.get("no_rewrite") is False:
            raise UserError("a partitioner chooses among the graph's own values, so it cannot rewrite")
        if Budget.parse(None, options.get("host_memory")).host:
            raise UserError(
                'a partitioner cannot offload, since another compiler runs its graphs; use backend="cutline"'
            )
        self.options, self.memory, self._budget = options, memory, Budget.parse(memory)
        self.report = None if report is None else Path(report).absolute()
        self.plans: list[Plan] = []
        self._last_frame: tuple[int, int] | None = None

    def __call__(  # type: ignore[override]
        self,
        gm: fx.GraphModule,
        joint_inputs: Sequence[object],
        *,
        num_fwd_outputs: int,
        compiler: str | None = None,
        static_lifetime_input_indices: Sequence[int] | None = None,
        **_: Any,
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        check_functional(gm.graph)
        if any(map(offload_mark, gm.graph.nodes)):
            warnings.warn(
                "Only Cutline's own kernels can offload, "
                "so this graph saves its CPU_OFFLOAD values on the device.",
                stacklevel=1,
            )
        _private.merge_equal_nodes(gm)
        fuses = compiler == "inductor"
        if fuses:
            inductor.match_extrema_afresh(gm.graph)
        joint, plan = self._plan(gm, num_fwd_outputs, fuses, set(static_lifetime_input_indices or ()))
        fastest, plan = plan, self._within_memory(joint, plan, _device_of(gm))
        self._record(plan)
        split = Split(gm, joint, plan, num_fwd_outputs)
        if fuses:
            peak = None if self.options.get("peak_memory") is None and plan is fastest else plan.peak_bytes
            inductor.add_fences(split.forward, split.copies_of(plan.stored("forward")), peak)
            inductor.add_fences(split.backward, split.copies_of(plan.stored("backward")), peak)
        return split.forward, split.backward

    def uuid(self) -> str:
        """The part of PyTorch's cache keys that stands for this partitioner."""
        device = self.options.get("device")
        file = Path(devices.file_of(device)) if device else None
        # A hit would skip the partitioner, and with it the report and the look at what the job holds. Kernels
        # are still found by their source.
        salt = secrets.token_hex() if self.report or self.memory is not None else ""
        key = (
            _code_digest(),
            sorted((name, str(value)) for name, value in self.options.items()),
            file.read_bytes() if file and file.is_file() else b"",
            devices.card_settings(),
            # PyTorch's own key leaves out the sizes that a budget was met for.
            _private_sizes.size_hints() if self._has_sized_budget() else (),
            salt,
        )
        return hashlib.sha256(repr(key).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        """Dynamo compiles again for an unequal one, and after a few times runs the function eagerly."""
        return isinstance(other, Partitioner) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __deepcopy__(self, memo: object) -> Partitioner:
        """Inductor copies its configuration, and the user's own object must get the plans."""
        return self

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"plans": []}

    def __repr__(self) -> str:
        given = {**self.options, **({"report": os.fspath(self.report)} if self.report else {})}
        given |= {} if self.memory is None else {"memory": self.memory}
        return f"Partitioner({', '.join(f'{name}={value!r}' for name, value in sorted(given.items()))})"

    def _plan(
        self, module: fx.GraphModule, num_fwd_outputs: int, fuses: bool, parameters: set[int]
    ) -> tuple[JointGraph, Plan]:
        options = self._options_on(_device_of(module))
        runs_whole = self._ops_that_run_whole(fuses)
        # Forms of ops that Cutline knows by name but not as they are called here.
        refused: set[object] = set()
        while True:
            joint = read_joint(
                module,
                num_fwd_outputs,
                opaque=lambda node: node.target in refused or runs_whole(node),
                offloads=False,
                parameters=parameters,
            )
            if fuses:
                inductor.describe_draws(joint)
            try:
                return joint, partition(Graph.from_json(joint.to_json()), **options)
            except UserError as error:
                blamed = joint.nodes.get(error.node or "")
                if blamed is None or blamed.target in refused:
                    raise
                refused.add(blamed.target)

    def _options_on(self, tensors_on: torch.device) -> CutOptions:
        options: CutOptions = {**self.options, "rewrite": False}
        # Under a target of another kind than the tensors, that target's own device is meant.
        if options.get("device") or options.get("target") in (None, tensors_on.type):
            options["device"] = devices.device_option(tensors_on, options.get("device"))
        return options

    def _within_memory(self, joint: JointGraph, fastest: Plan, device: torch.device) -> Plan:
        """The other compiler's graphs are fixed, so the ledger cannot choose anew at each call."""
        if self.memory is None or not devices.is_present(device):
            return fastest
        search = _core.Search(fastest.graph._trace, parse_options(self._options_on(device)))

        @functools.cache
        def options() -> list[Needs]:
            own = self.options.get("peak_memory")
            offers = [
                one for one in search.offers() if own is None or one.totals.peak_bytes <= fastest.peak_bytes
            ]
            return [*map(Needs.of_offer, offers)] or [first]

        def plan_of(needs: Needs) -> Plan:
            return Plan(fastest.graph, search.plan_of(needs.source)) if needs.source else fastest

        first = Needs.of(fastest._plan.totals)
        weights = names.parameter_bytes(joint)
        return plan_of(
            choose_once(
                ledger_of(device),
                self._budget,
                first,
                options,
                weights,
                lambda needs: names.largest_tensors(plan_of(needs), joint, {}),
            )
        )

    def _ops_that_run_whole(self, fuses: bool) -> Callable[[fx.Node], bool]:
        if self.options.get("model") == "pytorch":
            # That model goes by the names of ops.
            return lambda _: False
        return inductor.is_opaque if fuses else lambda node: not fx_nodes.is_view(node)

    def _has_sized_budget(self) -> bool:
        budgets = self.options.get("peak_memory"), self.options.get("saved_bytes")
        return any(budget not in (None, "min", 0) for budget in budgets)

    def _record(self, plan: Plan) -> None:
        frame, previous = _private.current_frame(), self._last_frame
        self._last_frame = frame
        is_another_graph = frame and previous and (frame[0] != previous[0] or frame == previous)
        if is_another_graph and self._has_sized_budget():
            warnings.warn(
                f"{self!r} is planning more than one graph. Its budget holds for each by itself, and what "
                "they save adds up. Compile with fullgraph=True to have one graph and one budget.",
                stacklevel=1,
            )
        if self.report:
            number = f".{len(self.plans)}" if self.plans else ""
            plan.write_report(self.report.with_stem(self.report.stem + number))
        self.plans.append(plan)


def _device_of(module: fx.GraphModule) -> torch.device:
    values = _private.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    places = (value.device for value in values if isinstance(value, torch.Tensor))
    return next((place for place in places if place.type != "cpu"), torch.device("cpu"))


@functools.cache
def _code_digest() -> str:
    """Changes with anything of Cutline's that could change a plan."""
    digest = hashlib.sha256(_core.version.encode())
    # The planner is in a shared library, which a wheel and a build tree keep in different places.
    maps = Path("/proc/self/maps")
    libraries = set(
        re.findall(r"/.*/libcutline[^/\s]*$", maps.read_text(), re.MULTILINE) if maps.exists() else ()
    )
    for path in (*sorted(libraries), _core.__file__, *sorted(Path(__file__).parent.glob("*.py"))):
        with Path(path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

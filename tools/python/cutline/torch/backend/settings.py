"""The `options` that the user gave to torch.compile."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from torch import fx

from cutline.errors import UserError
from cutline.plan import CutOptions, Plan, parse_options
from cutline.torch.devices import device_option
from cutline.torch.job.budget import Budget
from cutline.torch.job.ledger import ledger_of
from cutline.torch.partitioner import Partitioner

# Each graph is compiled by a call of its own, and none may overwrite another's report.
_reports_written: Counter[Path] = Counter()


@dataclass(frozen=True)
class Settings:
    cut: CutOptions
    report: Path | None = None
    on_plan: Callable[[Plan], object] | None = None
    replays: bool = False
    memory: Budget = field(default_factory=Budget)

    @staticmethod
    def from_options(options: Mapping[str, Any], mode: str | None = None) -> Settings:
        if mode not in (None, "default", "reduce-overhead"):
            warnings.warn(f"Cutline ignores mode={mode!r}, which is Inductor's.", stacklevel=1)
        cut = {name.replace("-", "_"): value for name, value in options.items()}
        report, on_plan = cut.pop("report", None), cut.pop("on_plan", None)
        # PyTorch takes a mode or options, never both. This is its own name for what that mode turns on.
        replays = bool(cut.pop("triton.cudagraphs", mode == "reduce-overhead"))
        memory = Budget.parse(cut.pop("memory", None), cut.pop("host_memory", None))
        parse_options(cut)
        if on_plan is not None and not callable(on_plan):
            raise UserError(f"on_plan must be a function of the plan, not {on_plan!r}")
        path = None if report is None else Path(report).absolute()
        return Settings(cast(CutOptions, cut), path, on_plan, replays, memory)

    def cut_for(self, device: torch.device) -> CutOptions:
        cut = self.cut.copy()
        if cut.get("target") not in (None, device.type):
            raise UserError(f"the target is {cut['target']}, but the tensors are on {device}")
        cut["target"] = "cuda" if device.type == "cuda" else "cpu"
        cut["device"] = device_option(device, cut.get("device"))
        return cut

    def announce(self, plan: Plan, device: torch.device | None = None) -> None:
        """The first page will show the device's ledger too."""
        if self.report:
            number = _reports_written[self.report] if self.report.exists() else 0
            path = self.report.with_stem(f"{self.report.stem}.{number}") if number else self.report
            plan.write_report(path)
            if device and not number:
                ledger_of(device).reports.add(path)
            _reports_written[self.report] = number + 1
        if self.on_plan:
            self.on_plan(plan)

    def partition_only(
        self, module: fx.GraphModule, joint_inputs: Sequence[object], **arguments: Any
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        """The same cut and budget, for a graph that PyTorch's kernels are to run."""
        cut = self.cut.copy()
        cut["rewrite"] = cut["no_rewrite"] = None
        partitioner = Partitioner(memory="min" if self.memory.is_min else self.memory.limit, **cut)
        halves = partitioner(module, joint_inputs, **arguments)
        for plan in partitioner.plans:
            self.announce(plan)
        return halves

"""The cut: what forward saves and what backward recomputes."""

import json
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, TypedDict, Unpack

from cutline import _core
from cutline.errors import UserError
from cutline.graph import Graph, StrPath


class CutOptions(TypedDict, total=False):
    """The command line's cut options. A size is bytes, or text such as "512MiB". None means the default."""

    model: Literal["traffic", "pytorch"] | None
    distance_base: float | None
    device: StrPath | None
    target: Literal["cpu", "cuda"] | None
    objective: Literal["time", "flops"] | None
    saved_bytes: float | str | None
    peak_memory: float | str | None
    host_memory: float | str | None
    no_rewrite: bool | None
    rewrite: bool | None
    no_chunk: bool | None
    chunk: bool | None


def parse_options(options: Mapping[str, object]) -> _core.CutOptions:
    """Raises UserError for an unknown name or a bad value."""
    parsed = _core.CutOptions()
    for name, value in options.items():
        if name not in CutOptions.__annotations__:
            raise UserError(
                f"there is no option {name!r}; the cut takes {', '.join(CutOptions.__annotations__)}"
            )
        if isinstance(value, bool):
            parsed.set(name, str(value).lower())
        elif value is not None:
            parsed.set(name, os.fspath(value) if isinstance(value, os.PathLike) else str(value))
    return parsed


class Plan:
    """How to run one graph. Its sizes and times are predicted by the cost model."""

    def __init__(self, graph: Graph, plan: _core.Plan) -> None:
        self.graph = graph
        self._plan = plan

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `cutline partition --json` prints."""
        return dict(json.loads(self._plan.to_json()))

    @property
    def saved(self) -> list[str]:
        """The values that forward keeps for backward. Inputs are left out."""
        return list(self.summary["saved"])

    @property
    def offloaded(self) -> list[str]:
        """Those of the saved values that wait in host memory."""
        return list(self.summary["offloaded"])

    @property
    def host_bytes(self) -> int:
        return int(self.summary["host_bytes"])

    @property
    def recomputed(self) -> list[str]:
        """The nodes that run more than once."""
        return list(self.summary["recomputed"])

    @property
    def saved_bytes(self) -> int:
        """On the device."""
        return int(self.summary["saved_bytes"])

    @property
    def peak_bytes(self) -> int:
        """The most memory alive at once, gradients and workspaces included, inputs not."""
        return int(self.summary["peak_bytes"])

    @property
    def forward(self) -> list[str]:
        """The nodes that forward runs, in order. Views and constants cost nothing, and are left out."""
        return self._plan.forward()

    @property
    def backward(self) -> list[str]:
        """The same for backward. A node is there once for each time that it runs."""
        return self._plan.backward()

    def stored(self, which: Literal["forward", "backward"]) -> list[str]:
        """The values that a pass writes to memory, and their views. The others exist only inside kernels."""
        return self._plan.stored(which == "backward")

    def explain(self, value: str) -> str:
        """Why a value is saved or not, and what the other choice would cost."""
        return _core.explain(self._plan, self.graph._trace, value)

    def write_report(self, path: StrPath) -> None:
        """Writes the viewer's page to a .html file, or the graph alone to a .svg or .dot file."""
        _core.write_report(self._plan, self.graph._trace, path)

    def __str__(self) -> str:
        return self._plan.table()

    def __repr__(self) -> str:
        return f"<cutline.Plan {self.graph.name!r}: saves {self.saved_bytes} B, peak {self.peak_bytes} B>"


def partition(graph: Graph, **options: Unpack[CutOptions]) -> Plan:
    """Chooses the cut. Raises BudgetError if no plan fits the budget."""
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a cutline.Graph, as from Graph.load(path), not {type(graph).__name__}")
    return Plan(graph, _core.plan_step(graph._trace, parse_options(options)))

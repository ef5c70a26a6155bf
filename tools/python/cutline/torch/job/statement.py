"""The ledger in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from .budget import MIB, in_mib
from .census import Holdings, holdings_on
from .rounds import Round
from .timeline import Kind, Needs

_MOST_TENSORS = 8


class Column(NamedTuple):
    """One moment, above the base."""

    label: str
    eager: int
    # Each graph's bytes, by its name.
    graphs: Counter[str]
    # The part of those that is the running pass's.
    running: int

    @property
    def total(self) -> int:
        return self.eager + self.graphs.total()


@dataclass
class Account:
    device: torch.device
    limit: int
    base: int
    holdings: Holdings
    columns: list[Column] = field(default_factory=list)
    host: int = 0

    def fixed_rows(self) -> list[tuple[str, int]]:
        """What the job holds as a round begins. Gradients that are made later count with their graphs."""
        weights = min(self.holdings.weights, self.base)
        state = min(self.holdings.state, self.base - weights)
        gradients = self.holdings.gradients if self.holdings.gradients <= self.base - weights - state else 0
        rest = "other tensors" if self.device.type == "cuda" else "Python, libraries, other tensors"
        return [
            ("weights", weights),
            ("optimizer state", state),
            ("gradients of earlier passes", gradients),
            (rest, self.base - weights - state - gradients),
        ]


def account(
    device: torch.device, limit: int, base: int, shown: Round | None = None, choices: Sequence[Needs] = ()
) -> Account:
    made = Account(device, limit, base, holdings_on(device), host=sum(one.host for one in choices))
    if not shown:
        return made
    timeline, names = shown.timeline, [visit.name for visit in shown.visits]
    for moment in timeline.moments:
        label = f"{moment.kind.value} {'after' if moment.kind is Kind.EAGER else 'of'} {names[moment.call]}"
        made.columns.append(Column(label, moment.outside + moment.rise, Counter(), 0))
    for call, needs in enumerate(choices):
        for index, share in enumerate(timeline.shares(call, needs), timeline.spans[call].first):
            moment, column = timeline.moments[index], made.columns[index]
            column.graphs[names[call]] += share
            if moment.call == call and moment.kind is not Kind.EAGER:
                made.columns[index] = column._replace(running=share)
    last = timeline.moments[-1]
    if last.kind is Kind.EAGER and len(timeline.moments) > max(span.last for span in timeline.spans) + 1:
        # What this code left behind may be in the base by now, and a mere bound would hide the real peak.
        reached = shown.base + last.outside + last.rise * last.is_exact
        made.columns[-1] = made.columns[-1]._replace(eager=reached - base)
    return made


def headline(top: int, limit: int, choices: Sequence[Needs]) -> str:
    added = sum(one.seconds for one in choices)
    cost = f"saving memory adds a predicted {added * 1e3:,.0f} ms" if added else "the fastest plans fit"
    host = sum(one.host for one in choices)
    offloads = f" and offloads {in_mib(host)}" if host else ""
    return f"a step takes {in_mib(top)} of {in_mib(limit)}{offloads}; {cost}"


def text(shown: Account) -> str:
    # After the last pass, nothing that a plan decides is left.
    planned = [column for column in shown.columns if column.graphs]
    peak = max(planned, key=lambda column: column.total, default=Column("rest", 0, Counter(), 0))
    rows = [
        *shown.fixed_rows(),
        *((f"graph {name}", size) for name, size in peak.graphs.items()),
        ("eager code, with outputs and finished gradients", peak.eager),
        ("slack", shown.limit - shown.base - peak.total),
        ("budget", shown.limit),
        *([("offloaded, in pinned host memory", shown.host)] if shown.host else []),
    ]
    heading = f"The job's memory on {shown.device} at its peak ({peak.label}), as planned:"
    return "\n".join([heading, *(f"  {in_mib(size):>12}  {what}" for what, size in rows)])


def refusal(
    shown: Account, least: int, graph: str, tensors: Sequence[tuple[int, str]], cause: str = ""
) -> str:
    lines = [
        f"the job does not fit {in_mib(shown.limit)} on {shown.device}. "
        f'The least that works is memory="{-(-least // MIB)}MiB".{cause}'
    ]
    if to_come := shown.holdings.state_to_come:
        lines.append(f"That allows {in_mib(to_come)} for state that the optimizer has yet to make.")
    lines += [text(shown), f"The largest tensors at the peak of {graph}, under its leanest plan:"]
    lines += [f"  {in_mib(size):>12}  {what}" for size, what in tensors[:_MOST_TENSORS]]
    return "\n".join(lines)

"""The moments of one round of forward and backward passes, and how its graphs share the room."""

from __future__ import annotations

import enum
import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cutline import _core

# Graphs share the host too, so none takes more of it than spares the device.
_HOST_WEIGHT = 1 / 4


class Needs(NamedTuple):
    """One plan's bytes, inputs apart."""

    # At its peak, outputs included.
    forward: int
    # Less any input that it offloads, and so lets go. That may make it negative.
    saved: int
    outputs: int
    # At its peak, with what was saved but without the outputs, which are the script's to keep or drop.
    backward: int
    # Less is better.
    cost: int = 0
    # What its owner makes the plan from.
    source: Any = None
    # Predicted. On a menu, what it takes beyond the fastest.
    seconds: float = 0
    # Pinned, from forward to backward.
    host: int = 0

    @staticmethod
    def of(totals: _core.Totals, cost: int = 0, source: Any = None) -> Needs:
        outputs = max(totals.held - totals.saved_bytes, 0)
        backward = max(totals.backward_peak - outputs, 0)
        return Needs(
            totals.forward_peak, totals.saved_bytes, outputs, backward, cost, source, host=totals.host_bytes
        )

    @staticmethod
    def of_offer(offer: _core.Offer) -> Needs:
        marks, flops, seconds = offer.rank
        return Needs.of(offer.totals, (marks << 160) + (flops << 80) + int(seconds * 1e12), offer)._replace(
            seconds=seconds
        )

    @property
    def peak(self) -> int:
        return max(self.forward, self.backward)

    def scaled(self, factor: float) -> Needs:
        grown = Needs._make([*(int(size * factor) for size in self[:4]), *self[4:]])
        return grown._replace(saved=max(grown.saved, self.saved), host=int(self.host * factor))


def leanest(options: Sequence[Needs], others: float, host: int = 0) -> Needs:
    """For a graph that runs while that many others like it wait for their backward."""

    def standing(one: Needs) -> tuple[float, ...]:
        return max(one.host, host), one.peak + others * (one.saved + _HOST_WEIGHT * one.host), one.cost

    return min(options, key=standing)


class Kind(enum.Enum):
    FORWARD = "forward"
    BACKWARD = "backward"
    # Under `retain_graph`, which keeps what was saved and works on a copy.
    RETAINING = "backward, keeping its graph"
    EAGER = "eager code"


@dataclass(slots=True)
class Moment:
    kind: Kind
    # For eager code, the call whose pass came before it.
    call: int
    # What the job held above the round's base, less what graphs had saved.
    outside: int
    # How far eager code went above that: exactly, or at most.
    rise: int = 0
    is_exact: bool = False


@dataclass(slots=True)
class Span:
    """The moments from a call's forward pass to the last at which it holds anything."""

    first: int
    last: int
    # The plan that it ran with.
    needs: Needs
    # The moments of its own backward passes.
    backwards: list[int] = field(default_factory=list)


@dataclass
class Timeline:
    # How much room eager code needs for each byte that it holds at its peak.
    spread: float = 1
    # By how much readings of the same work may differ.
    noise: int = 0
    moments: list[Moment] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    def shares(self, call: int, needs: Needs) -> list[int]:
        """What the call would hold at each moment of its span."""
        span, (waiting, running) = self.spans[call], self._holdings(call, needs)
        return [running.get(index, waiting) for index in range(span.first, span.last + 1)]

    def _holdings(self, call: int, needs: Needs) -> tuple[int, dict[int, int]]:
        """While it waits, and at the moments of its own passes."""
        span = self.spans[call]
        more_outputs = max(needs.outputs - span.needs.outputs, 0)
        running = {span.first: needs.forward}
        for index in span.backwards:
            retains = self.moments[index].kind is Kind.RETAINING
            running[index] = needs.backward + more_outputs + max(needs.saved, 0) * retains
        return needs.saved + more_outputs, running

    def keeps_outputs(self, call: int) -> bool:
        """Whether the script still seemed to hold them at the call's last moment."""
        span = self.spans[call]
        return 2 * (self.moments[span.last].outside - self.moments[span.first].outside) > span.needs.outputs

    def loads(self, choices: Sequence[Needs], growth: float = 1) -> list[int]:
        """Above the base, at each moment, if what is outside the graphs is `growth` times as large."""
        return [
            load + int(max(one.outside, one.outside * growth) + one.rise * growth * self.spread)
            for one, load in zip(self.moments, self._planned_loads(choices), strict=True)
        ]

    def _planned_loads(self, choices: Sequence[Needs]) -> list[int]:
        """The graphs' part of the loads, which rests on no reading."""
        loads = [0] * len(self.moments)
        changes = [0] * (len(loads) + 1)
        for call, (span, needs) in enumerate(zip(self.spans, choices, strict=True)):
            waiting, running = self._holdings(call, needs)
            changes[span.first] += waiting
            changes[span.last + 1] -= waiting
            for index, share in running.items():
                loads[index] += share - waiting
        return [load + held for load, held in zip(loads, itertools.accumulate(changes), strict=False)]

    def top(self, choices: Sequence[Needs], growth: float = 1) -> int:
        """The highest load at which some call holds anything."""
        return max(self.loads(choices, growth)[: max(span.last for span in self.spans) + 1])

    def top_of_passes(self, choices: Sequence[Needs], growth: float = 1) -> int:
        loads = zip(self.moments, self.loads(choices, growth), strict=True)
        return max(load for moment, load in loads if moment.kind is not Kind.EAGER)

    def leanest(self, menus: Sequence[Sequence[Needs]], growth: float = 1, host: int = 0) -> list[Needs]:
        """The earliest calls have the first pick of the `host`'s memory, since they wait longest."""
        floors = [min(one.host for one in menu) for menu in menus]

        def start(weight: int) -> list[Needs]:
            choices, spare = [], host - sum(floors)
            for menu, floor in zip(menus, floors, strict=True):
                choices.append(leanest(menu, weight, floor + spare))
                spare -= choices[-1].host - floor
            return choices

        starts = [*map(start, sorted({0, 1, len(menus), 1 << 20}))]
        tops = [self.top(choices, growth) for choices in starts]
        # Plans that followed the noise would change, and be compiled, for nothing.
        lowest = [choices for choices, top in zip(starts, tops, strict=True) if top <= min(tops) + self.noise]
        return min(lowest, key=lambda choices: max(self._planned_loads(choices)))

    def allot(
        self, menus: Sequence[Sequence[Needs]], room: int, growth: float = 1, host: int = 0
    ) -> list[Needs]:
        """From the leanest plans, takes the best gain per byte that still fits, until none does."""
        choices = self.leanest(menus, growth, host)
        spare = max(host - sum(one.host for one in choices), 0)
        loads = self.loads(choices, growth)
        shares = [self.shares(call, needs) for call, needs in enumerate(choices)]

        def moves(call: int) -> list[tuple[float, int, int, int]]:
            now = choices[call]
            return [
                ((one.cost - now.cost) / max(one.saved - now.saved, 1), -call, place, now.cost)
                for place, one in enumerate(menus[call])
                if one.cost < now.cost
            ]

        # Of equal gains the last call's comes first, since it holds its bytes for the shortest time.
        pending = sorted(move for call in range(len(menus)) for move in moves(call))
        while pending:
            _, minus_call, place, cost_before = heapq.heappop(pending)
            call, span = -minus_call, self.spans[-minus_call]
            more_host = menus[call][place].host - choices[call].host
            if choices[call].cost != cost_before or more_host > spare:
                continue
            wanted, before = self.shares(call, menus[call][place]), loads[span.first : span.last + 1]
            after = [load + new - old for load, new, old in zip(before, wanted, shares[call], strict=True)]
            if any(new > max(room, old) for new, old in zip(after, before, strict=True)):
                continue
            choices[call], shares[call], loads[span.first : span.last + 1] = menus[call][place], wanted, after
            spare -= more_host
            for move in moves(call):
                heapq.heappush(pending, move)
        return choices

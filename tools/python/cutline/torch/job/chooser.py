"""Picks each call's plan under one budget, from what the job has been seen to do."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch

from cutline.torch.tables import drop_oldest

from .budget import Budget
from .excesses import Excesses
from .forecast import Forecast
from .holes import Event, all_fit
from .keeper import Keeper
from .meters import Meter, Reading
from .recorder import Recorder
from .rounds import Graph, Round
from .timeline import Needs, leanest

# While the rest of the round is unknown, fastest plans may take this share of the room. A stated budget is a
# promise, so there it is less than the slack.
_UNSEEN_SHARE, _UNSEEN_SHARE_OF_STATED = 16, 64
# A change in the room of less than this share of the budget is not worth other plans.
_STEADY = 32
# Each costs a compilation.
_MOST_TRIES = 8
_MOST_ALLOTMENTS = 32
_MOST_SPARED_CALLS = 128


class Allotment(NamedTuple):
    forecast: Forecast
    # For all the round's calls.
    choices: list[Needs]


class NothingFits(Exception):
    def __init__(self, needs: Needs, level: int, forecast: Forecast | None = None) -> None:
        self.needs, self.level, self.forecast = needs, level, forecast


def may_risk(size: int, budget: Budget, room: int) -> bool:
    share = _UNSEEN_SHARE if budget.limit is None else _UNSEEN_SHARE_OF_STATED
    return not budget.is_min and size * share <= room


def _allocations_of(forecast: Forecast, choices: Sequence[Needs]) -> list[list[Event]]:
    calls = enumerate(zip(forecast.graphs, choices, forecast.past.keys, strict=True))
    return [
        graph.allocations(needs, key[1], forecast.timeline.keeps_outputs(call))
        for call, (graph, needs, key) in calls
    ]


class Chooser:
    def __init__(self, device: torch.device, meter: Meter, recorder: Recorder, limit: int) -> None:
        self.limit, self._meter, self._recorder = limit, meter, recorder
        self.keeper, self.excesses = Keeper(device, meter, limit), Excesses(device, limit)
        self._is_whole_card = device.type == "cuda" and limit >= meter.capacity
        # Whether the round comes near enough to the budget for the allocator's own habits to matter.
        self.is_tight = False
        self.allotment: Allotment | None = None
        # The remembered rounds that began as this one has.
        self._pasts: list[Round] = []
        self._overhead = 0
        # The pinned memory that is left for the call at hand and those after it.
        self.host_room = 0
        # What the round adds to its base under the fastest plans.
        self._roomy_rise = 0

    def begin_round(self) -> None:
        self.is_tight, self.allotment = False, None
        self.keeper.begin_round()

    def read(self) -> Reading:
        if self.is_tight:
            self._meter.settle()
        return self._meter.read()

    def reached(self, before: Reading, now: Reading) -> int:
        """As `Excesses.reached`. Changing sizes fill a roomy card's cache, which it frees when it must."""
        is_cache = self._is_whole_card and not self.is_tight and now.peak_level <= self.limit
        return 0 if is_cache else self.excesses.reached(before, now)

    def calls_to_spare(self) -> int:
        """How many more calls of a graph need no ledger, if its whole round is a trifle beside the room."""
        if self.is_tight or not self.allotment or self.limit < self._meter.capacity:
            return 0
        times = (self.limit - self.allotment.forecast.base) // max(self._roomy_rise, 1)
        return min(times // 4, _MOST_SPARED_CALLS) if times >= 2 * _UNSEEN_SHARE else 0

    def is_leanest(self) -> bool:
        if not self.allotment:
            return self.is_tight
        forecast, choices = self.allotment
        return forecast.top(choices) <= forecast.top(forecast.leanest())

    def for_training(self, graph: Graph, accumulates: Hashable, budget: Budget, host_room: int) -> Needs:
        self.host_room = host_room
        current, key = self._recorder.round, (graph.family, accumulates)
        position = len(current.visits) if current else 0
        pasts = self._pasts if current else self._recorder.history.starting_with(key)
        self._pasts = [one for one in pasts if position < len(one.visits) and one.visits[position].key == key]
        if self._pasts and self.allotment and self._goes_as(self.allotment.forecast, graph, position):
            return self.allotment.choices[position]
        self._pasts, self.allotment = [one for one in self._pasts if one.is_whole()], None
        if not self._pasts:
            return self._for_the_unseen(graph, accumulates, budget)
        forecast = self._most_demanding(graph)
        if not self.is_tight:
            self._roomy_rise = forecast.top(forecast.fastest()) - forecast.base
            is_roomy = self._is_roomy(forecast.base, self._roomy_rise) and forecast.fits_host(
                forecast.fastest()
            )
            if is_roomy and not budget.is_min:
                self.allotment = Allotment(forecast, forecast.fastest())
                return graph.fastest
            self._tighten()
            forecast = self._most_demanding(graph)
        self.allotment = Allotment(forecast, self._allot(forecast, budget))
        self._check(self.allotment, position)
        if not current and not budget.is_min:
            self.keeper.set_aside(forecast.base, forecast.top(self.allotment.choices) + self._overhead)
            if self.keeper.is_set_aside:
                self.allotment = self._fitted_to_holes(self.allotment)
        return self.allotment.choices[position]

    def for_inference(self, graph: Graph, budget: Budget) -> Needs:
        """It leaves nothing for later, so to the rounds it is eager code."""
        is_roomy = not budget.is_min and self._is_roomy(self._meter.read().level, graph.fastest.peak)
        if is_roomy and (
            not self.keeper.is_set_aside
            or all_fit(graph.allocations(graph.fastest, (), True), self._meter.holes())
        ):
            return graph.fastest
        options = graph.options(())
        self._meter.settle()
        level, lean = self._meter.read().level, leanest(options, 0)
        if level + lean.peak > self.limit:
            raise NothingFits(lean, level)
        room = self._ceiling(level, self._meter.overhead()) - level
        fitting = sorted(
            (one for one in options if one.peak <= room and not budget.is_min), key=lambda one: one.cost
        )
        if not fitting or not self.keeper.is_set_aside:
            return fitting[0] if fitting else lean
        if not self._recorder.is_waiting():
            self.keeper.set_aside(level, level + fitting[0].peak)
        holes = self._meter.holes()
        return next(
            (one for one in fitting[:_MOST_TRIES] if all_fit(graph.allocations(one, (), True), holes)), lean
        )

    def _for_the_unseen(self, graph: Graph, accumulates: Hashable, budget: Budget) -> Needs:
        limit, saved = self.limit, self._recorder.saved()
        room = limit - self._meter.read().level + saved
        if may_risk(saved + graph.fastest.peak, budget, room) and graph.fastest.host <= self.host_room:
            return graph.fastest
        options = graph.options(accumulates)
        self._tighten()
        level = self._meter.read().level
        # The weights that are not this graph's may belong to as many more graphs of its kind.
        others = min(max((level - saved) / max(graph.weight_bytes, 1) - 1, 0), 64)
        # With gradients and Adam's state, weights take four times their size.
        self.keeper.expect_the_unseen(not self._is_roomy(4 * level, int(graph.fastest.peak * (1 + others))))
        host = self.host_room if budget.is_min or not self._fits_on_device(graph, options, level) else 0
        needs = leanest(options, others, host)
        if level + needs.peak > limit:
            roomy = [
                one for one in options if level + one.peak * self._meter.spread <= limit and one.host <= host
            ]
            needs = leanest(roomy, others, host) if roomy else leanest(options, 0, host)
        if level + needs.peak > limit or self.excesses.failure:
            # Only a whole round tells how much would do.
            is_first = all(past.limit != limit for past in self._recorder.history.rounds())
            base = self._recorder.round.base if self._recorder.round else level
            if not is_first or base > limit or level + needs.peak > self._meter.capacity:
                raise NothingFits(needs, level)
        return needs

    def _fits_on_device(self, graph: Graph, options: Sequence[Needs], level: int) -> bool:
        """Whether the rest of an unseen round seems to. Memory is not pinned lightly: it stays so."""
        current = self._recorder.round
        base, done = (current.base, len(current.visits)) if current else (level, 0)
        to_come = min(max(base / max(graph.weight_bytes, 1) - 1 - done, 0), 64)
        needs = leanest(options, to_come)
        # Each holds what it saves, and the inputs that it might let go.
        each = needs.saved - min(0, *(one.saved for one in options))
        return level + (needs.peak + to_come * each) * self._meter.spread <= self.limit

    def _outside(self) -> int:
        return self.read().level - self._recorder.saved()

    def _most_demanding(self, graph: Graph) -> Forecast:
        taken, outside = self._recorder.round.choices if self._recorder.round else [], self._outside()
        forecasts = [Forecast(past, taken, graph, outside, self.host_room) for past in self._pasts]
        return max(forecasts, key=lambda one: one.top(one.fastest()))

    def _goes_as(self, expected: Forecast, graph: Graph, position: int) -> bool:
        if not any(one is expected.past for one in self._pasts) or expected.graphs[position] is not graph:
            return False
        if self.allotment and self.allotment.choices[position].host > self.host_room:
            return False
        return (expected.base_at(position, self._outside()) - expected.base) * _STEADY * 4 <= self.limit

    def _is_roomy(self, base: int, rise: int) -> bool:
        """Left to itself, an allocator may hold half as much again as is in use."""
        return base + rise * 3 // 2 + self.excesses.shortfall <= self.limit

    def _tighten(self) -> None:
        self._meter.settle()
        if not self.is_tight:
            self.is_tight, self._overhead = True, self._meter.overhead()

    def _slack(self, base: int) -> int:
        return self._meter.slack(max(self.limit - base, 0))

    def _ceiling(self, base: int, overhead: int) -> int:
        return self.limit - overhead - self._slack(base) - self.excesses.shortfall

    def _allot(self, forecast: Forecast, budget: Budget) -> list[Needs]:
        known, key = forecast.past.allotted, (self.limit, budget.is_min, forecast.key)
        room, choices = known.get(key, (0, []))
        drop_oldest(known, _MOST_ALLOTMENTS)
        if budget.is_min:
            known[key] = 0, choices or forecast.leanest()
            return known[key][1]
        ceiling = self._ceiling(forecast.base, self._overhead)
        if forecast.top(forecast.fastest()) <= ceiling and forecast.fits_host(forecast.fastest()):
            return forecast.fastest()
        has_more_room = (ceiling - forecast.base - room) * _STEADY > self.limit
        # Readings differ a little from round to round, and the slack can bear that.
        if not choices or has_more_room or forecast.top(choices) > ceiling + self._slack(forecast.base) // 4:
            choices = forecast.allot(ceiling)
            known[key] = ceiling - forecast.base, choices
        return choices

    def _check(self, allotment: Allotment, position: int) -> None:
        (forecast, choices), level = allotment, self._meter.read().level
        needs = choices[position]
        top = forecast.base + forecast.timeline.top_of_passes(choices, forecast.growth)
        if not forecast.is_same_size:
            # What is only guessed of other sizes is no reason to refuse. Nor is the call's own peak by
            # itself, since the script may free memory before backward.
            top = min(top, level + needs.peak)
        if max(top, level + needs.forward) > self.limit or self.excesses.failure:
            raise NothingFits(needs, level, forecast)

    def _fitted_to_holes(self, allotment: Allotment) -> Allotment:
        (forecast, choices), holes = allotment, self._meter.holes()
        ceiling = self.limit - self._overhead
        for _ in range(_MOST_TRIES):
            calls = _allocations_of(forecast, choices)
            top, step = forecast.top(choices), self._slack(forecast.base) // 2
            if len(calls) == 1:
                lower = 0 if all_fit(calls[0], holes) else top - step
            else:
                # Eager code comes between the graphs, so leave room to spare for the largest tensor.
                largest = max((size for events in calls for _, size in events), default=0)
                lower = min(ceiling - largest - step, top - 1) if top + largest + step > ceiling else 0
            if not lower:
                return Allotment(forecast, choices)
            leaner = forecast.allot(lower)
            if all(was.source is now.source for was, now in zip(choices, leaner, strict=True)):
                break
            choices = leaner
        if len(choices) == 1 and not all_fit(_allocations_of(forecast, choices)[0], holes):
            # A few huge tensors may not fit one block in their order, though their sum does.
            self._meter.release()
            self.keeper.expect_the_unseen(may_fill=True)
            return allotment
        return Allotment(forecast, choices)

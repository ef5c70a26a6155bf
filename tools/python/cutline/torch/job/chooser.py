"""Picks each call's plan under one budget, from what the job has been seen to do."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import torch

from .budget import Budget
from .excesses import Excesses
from .forecast import Forecast
from .holes import all_fit
from .keeper import Keeper
from .meters import Meter, Reading
from .recorder import Recorder
from .rounds import Graph
from .timeline import Needs, leanest

# While the rest of the round is unknown, fastest plans may take this share of the room. A stated budget is a
# promise, so there it is less than the slack.
_UNSEEN_SHARE, _UNSEEN_SHARE_OF_STATED = 16, 64
# A change in the room of less than this share of the budget is not worth other plans.
_STEADY = 32
# Each costs a compilation.
_MOST_TRIES = 8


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


class Chooser:
    def __init__(self, device: torch.device, meter: Meter, recorder: Recorder, limit: int) -> None:
        self.limit, self._meter, self._recorder = limit, meter, recorder
        self.keeper, self.excesses = Keeper(device, meter, limit), Excesses(device, limit)
        # Whether the round comes near enough to the budget for the allocator's own habits to matter.
        self.is_tight = False
        self.allotment: Allotment | None = None
        self._overhead = 0

    def begin_round(self) -> None:
        self.is_tight, self.allotment = False, None
        self.keeper.begin_round()

    def read(self) -> Reading:
        if self.is_tight:
            self._meter.settle()
        return self._meter.read()

    def is_leanest(self) -> bool:
        if not self.allotment:
            return self.is_tight
        forecast, choices = self.allotment
        return forecast.top(choices) <= forecast.top(forecast.leanest())

    def for_training(self, graph: Graph, accumulates: Hashable, budget: Budget) -> Needs:
        current = self._recorder.round
        taken, keys = (current.choices, current.keys) if current else ([], [])
        pasts = self._recorder.history.continuing([*keys, (graph.family, accumulates)])
        if not pasts or graph.family in self._recorder.outlasting:
            self.allotment = None
            return self._for_the_unseen(graph, accumulates, budget)

        def forecasts() -> list[Forecast]:
            outside = self.read().level - self._recorder.saved()
            return [Forecast(past, taken, graph, outside) for past in pasts]

        ahead = forecasts()
        if self.allotment and len(ahead) == 1 and self._goes_as(self.allotment.forecast, ahead[0]):
            return self.allotment.choices[len(taken)]
        if not self.is_tight:
            if not budget.is_min and all(
                self._is_roomy(one.base, one.top(one.fastest()) - one.base) for one in ahead
            ):
                self.allotment = Allotment(ahead[0], ahead[0].fastest())
                return graph.fastest
            self._tighten()
            ahead = forecasts()
        allotments = [Allotment(one, self._allot(one, budget)) for one in ahead]
        self.allotment = min(allotments, key=lambda one: one.choices[len(taken)].saved)
        self._check(self.allotment, len(taken))
        if not taken and not budget.is_min:
            top = max(one.forecast.top(one.choices) for one in allotments)
            self.keeper.set_aside(ahead[0].base, top + self._overhead)
            if self.keeper.is_set_aside and len(self.allotment.choices) == 1:
                self.allotment = self._fitted_to_holes(self.allotment, graph, accumulates)
        return self.allotment.choices[len(taken)]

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
        if may_risk(saved + graph.fastest.peak, budget, limit - self._meter.read().level + saved):
            return graph.fastest
        options = graph.options(accumulates)
        self._tighten()
        level = self._meter.read().level
        # The weights that are not this graph's may belong to as many more graphs of its kind.
        others = min(max((level - saved) / max(graph.weight_bytes, 1) - 1, 0), 64)
        # With gradients and Adam's state, weights take four times their size.
        self.keeper.expect_the_unseen(not self._is_roomy(4 * level, int(graph.fastest.peak * (1 + others))))
        needs = leanest(options, others)
        if level + needs.peak > limit:
            needs = leanest(options, 0)
        if level + needs.peak > limit or self.excesses.failure:
            # Only a whole round tells how much would do.
            is_first = all(past.limit != limit for past in self._recorder.history.rounds())
            base = self._recorder.round.base if self._recorder.round else level
            if not is_first or base > limit or level + needs.peak > self._meter.capacity:
                raise NothingFits(needs, level)
        return needs

    def _goes_as(self, expected: Forecast, now: Forecast) -> bool:
        is_same = now.past is expected.past and now.graphs == expected.graphs
        return is_same and (now.base - expected.base) * _STEADY * 4 <= self.limit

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
        if budget.is_min:
            known[key] = 0, choices or forecast.leanest()
            return known[key][1]
        ceiling = self._ceiling(forecast.base, self._overhead)
        if forecast.top(forecast.fastest()) <= ceiling:
            return forecast.fastest()
        has_more_room = (ceiling - forecast.base - room) * _STEADY > self.limit
        # Readings differ a little from round to round, and the slack can bear that.
        if not choices or has_more_room or forecast.top(choices) > ceiling + self._slack(forecast.base) // 4:
            choices = forecast.allot(ceiling)
            known[key] = ceiling - forecast.base, choices
        return choices

    def _check(self, allotment: Allotment, position: int) -> None:
        (forecast, choices), level = allotment, self._meter.read().level
        top = level + choices[position].forward
        # What is only guessed of larger sizes is no reason to refuse.
        if forecast.growth == 1 or len(choices) == 1:
            top = max(top, forecast.base + forecast.timeline.top_of_passes(choices))
        if top > self.limit or self.excesses.failure:
            raise NothingFits(choices[position], level, forecast)

    def _fitted_to_holes(self, allotment: Allotment, graph: Graph, accumulates: Hashable) -> Allotment:
        (forecast, choices), holes = allotment, self._meter.holes()
        keeps_outputs = forecast.timeline.keeps_outputs(0)
        for _ in range(_MOST_TRIES):
            if all_fit(graph.allocations(choices[0], accumulates, keeps_outputs), holes):
                break
            leaner = forecast.allot(forecast.top(choices) - self._slack(forecast.base) // 2)
            if leaner[0].source is choices[0].source:
                break
            choices = leaner
        return Allotment(forecast, choices)

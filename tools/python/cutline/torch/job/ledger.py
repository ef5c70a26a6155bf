"""One ledger for each device, which all its graphs share. It picks each call's plan."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from cutline.errors import BudgetError

from . import chart, statement
from .budget import Budget, in_mib
from .forecast import Forecast
from .meters import Meter, Reading, meter_of
from .optimizer_state import StateKeptApart
from .recorder import Recorder, Ticket
from .rounds import Graph
from .timeline import Kind, Needs, leanest

_log = logging.getLogger("cutline.memory")

# A graph whose peak is under this share of the device is not worth the readings.
_NEGLIGIBLE = 2048
# While the rest of the round is unknown, fastest plans may take this share of the room. A stated budget is a
# promise, so there it is less than the slack.
_UNSEEN_SHARE, _UNSEEN_SHARE_OF_STATED = 16, 64
# A change in the room of less than this share of the budget is not worth other plans.
_STEADY = 32

MakeRoom = Callable[[int, bool], None]


@dataclass
class _Outlook:
    """How the round under way was planned."""

    limit: int
    # Whether it comes near enough to the budget for the allocator's own habits to matter.
    is_tight: bool = False
    # Whether the allocator has been made to reserve all that the round needs.
    is_set_aside: bool = False
    # Whether a round that has not been seen may turn out to fill the budget.
    may_fill: bool = False
    overhead: int = 0
    # The one remembered round that it follows, and the plans for all its calls.
    allotment: tuple[Forecast, list[Needs]] | None = None


class Ledger:
    def __init__(self, device: torch.device, meter: Meter) -> None:
        self.device, self.meter, self.recorder = device, meter, Recorder(meter.spread)
        # The pages that show the job's timeline.
        self.reports: set[Path] = set()
        self._lock = threading.RLock()
        self._outlook = _Outlook(meter.capacity)
        self._last: Reading | None = None
        self._last_pass = ""
        # For each budget, by how much the forecasts have proved too low.
        self._shortfalls: dict[int, int] = {}
        self._warned: set[int] = set()
        self._state_apart: StateKeptApart | None = None
        self._has_garbage = False
        self._announced: set[Hashable] = set()

    def is_negligible(self, needs: Needs, budget: Budget) -> bool:
        return budget == Budget() and needs.peak * _NEGLIGIBLE < self.meter.capacity

    def is_small(self, needs: Needs, budget: Budget) -> bool:
        """Whether a first call is likely to get its fastest plan."""
        return self._may_risk(needs.peak, budget, self.limit_of(budget) - self.meter.read().level)

    def limit_of(self, budget: Budget) -> int:
        capacity = self.meter.capacity
        # One graph's budget holds for those that run while it waits.
        shared = self.recorder.round.limit if self.recorder.round else capacity
        return min(capacity, shared, capacity if budget.limit is None else budget.limit)

    @contextlib.contextmanager
    def forward(self, graph: Graph, accumulates: Hashable, budget: Budget) -> Iterator[tuple[Ticket, MakeRoom | None]]:
        with self._lock:
            self._close_gap(f"the forward pass of {graph.name}")
            self.recorder.end_round_if_over()
            limit = self.limit_of(budget)
            if not self.recorder.round:
                self._begin_round(limit)
            self._outlook.limit = limit
            needs = self._choose(graph, accumulates, budget)
            graph.prepare(needs)
            now = self._settled()
            ticket = self.recorder.begin_forward(graph, accumulates, needs, now, limit)
            ticket.round.limit = limit
        with self._running(graph, needs, now, "forward") as make_room:
            yield ticket, make_room

    @contextlib.contextmanager
    def backward(self, ticket: Ticket, retain: bool, unplanned: int) -> Iterator[MakeRoom | None]:
        """`unplanned` is the size of the gradients that the plan expected to be added in place, and are not."""
        with self._lock:
            self._close_gap(f"the backward pass of {ticket.graph.name}")
            now = self._settled()
            self.recorder.begin_backward(ticket, now, retain, unplanned)
        with self._running(ticket.graph, ticket.needs, now, "backward") as make_room:
            yield make_room

    @contextlib.contextmanager
    def inference(self, graph: Graph, budget: Budget) -> Iterator[tuple[Needs, MakeRoom | None]]:
        """It leaves nothing for later, so to the rounds it is eager code."""
        limit, needs = self.limit_of(budget), graph.fastest
        if budget.is_min or not self._is_roomy(self.meter.read().level, needs.peak, limit):
            self.meter.settle()
            level, options = self.meter.read().level, graph.options(())
            room = self._ceiling(limit, level, self.meter.overhead()) - level
            fitting = [one for one in options if one.peak <= room and not budget.is_min]
            needs = min(fitting, key=lambda one: one.cost) if fitting else leanest(options, 0)
            if level + needs.peak > limit:
                raise self._refusal(graph, needs, level, limit)
        graph.prepare(needs)
        try:
            now = self.meter.read()
            may_pass = now.reserved + 2 * needs.peak > limit and not self._outlook.is_set_aside
            yield needs, self._guard(now, limit) if may_pass else None
        except torch.OutOfMemoryError as error:
            raise self._out_of_memory(graph, needs, self.meter.read().level, limit, error) from None

    def __str__(self) -> str:
        with self._lock:
            return statement.text(self._account())

    def _begin_round(self, limit: int) -> None:
        if self._has_garbage and self._outlook.is_tight:
            # Tracing leaves cycles that hold real tensors, such as a step's whole cache.
            gc.collect()
        self._has_garbage, self._outlook = False, _Outlook(limit)
        if self._state_apart:
            self._state_apart.close()
            self._state_apart = None

    def note_tracing(self) -> None:
        self._has_garbage = True

    def _choose(self, graph: Graph, accumulates: Hashable, budget: Budget) -> Needs:
        current, outlook = self.recorder.round, self._outlook
        taken, keys = (current.choices, current.keys) if current else ([], [])
        pasts = self.recorder.history.continuing([*keys, (graph.family, accumulates)])

        def forecasts() -> list[Forecast]:
            outside = self.meter.read().level - self.recorder.saved()
            return [Forecast(past, taken, graph, outside) for past in pasts]

        if not pasts or graph.family in self.recorder.outlasting:
            outlook.allotment, outlook.is_set_aside = None, False
            return self._choose_unseen(graph, accumulates, budget)
        if outlook.allotment and len(pasts) == 1 and not budget.is_min:
            self._settled()
            (expected, choices), (now,) = outlook.allotment, forecasts()
            drift = now.base - expected.base
            if now.graphs == expected.graphs and drift * _STEADY * 4 <= outlook.limit:
                return choices[len(taken)]
        if not budget.is_min and not outlook.is_tight:
            ahead = forecasts()
            if all(self._is_roomy(one.base, one.top(one.fastest()) - one.base, outlook.limit) for one in ahead):
                outlook.allotment = ahead[0], ahead[0].fastest()
                self._announce(*outlook.allotment)
                return graph.fastest
        self._tighten()
        allotments = [(one, self._allot(one, budget)) for one in forecasts()]
        forecast, choices = min(allotments, key=lambda one: one[1][len(taken)].saved)
        level = self.meter.read().level
        if self._cannot_fit(forecast, choices, level):
            raise self._refusal(graph, choices[len(taken)], level, outlook.limit, forecast)
        outlook.allotment = forecast, choices
        self._announce(forecast, choices)
        if not taken and not budget.is_min:
            top = max(one.top(plans) for one, plans in allotments)
            spare = self.meter.slack(outlook.limit - forecast.base) + outlook.overhead
            # Small tensors, which PyTorch keeps apart, may yet need more than they did.
            most = outlook.limit - self.meter.slack(outlook.limit - forecast.base) // 8
            self.meter.set_aside(most if top + 2 * spare > most else top + 2 * spare)
            outlook.is_set_aside = self.device.type == "cuda"
        return choices[len(taken)]

    def _choose_unseen(self, graph: Graph, accumulates: Hashable, budget: Budget) -> Needs:
        limit, saved = self._outlook.limit, self.recorder.saved()
        if self._may_risk(saved + graph.fastest.peak, budget, limit - self.meter.read().level + saved):
            return graph.fastest
        options = graph.options(accumulates)
        self._tighten()
        level = self.meter.read().level
        # The weights that are not this graph's may belong to as many more graphs of its kind.
        others = min(max((level - saved) / max(graph.weight_bytes, 1) - 1, 0), 64)
        # With gradients and Adam's state, weights take four times their size.
        self._outlook.may_fill |= not self._is_roomy(4 * level, int(graph.fastest.peak * (1 + others)), limit)
        needs = leanest(options, others)
        if self._outlook.may_fill and self.device.type == "cuda" and not self._state_apart:
            self._state_apart = StateKeptApart(self.meter, limit)
        if level + needs.peak > limit:
            needs = leanest(options, 0)
        if level + needs.peak > limit:
            # Only a whole round tells how much would do.
            is_first = all(past.limit != limit for past in self.recorder.history.rounds())
            base = self.recorder.round.base if self.recorder.round else level
            if not is_first or base > limit or level + needs.peak > self.meter.capacity:
                raise self._refusal(graph, needs, level, limit)
        return needs

    def _may_risk(self, size: int, budget: Budget, room: int) -> bool:
        share = _UNSEEN_SHARE if budget.limit is None else _UNSEEN_SHARE_OF_STATED
        return not budget.is_min and size * share <= room

    def _is_roomy(self, base: int, rise: int, limit: int) -> bool:
        """Left to itself, an allocator may hold half as much again as is in use."""
        return base + rise * 3 // 2 + self._shortfalls.get(limit, 0) <= limit

    def _tighten(self) -> None:
        self.meter.settle()
        if not self._outlook.is_tight:
            self._outlook.is_tight, self._outlook.overhead = True, self.meter.overhead()

    def _ceiling(self, limit: int, base: int, overhead: int) -> int:
        return limit - overhead - self.meter.slack(max(limit - base, 0)) - self._shortfalls.get(limit, 0)

    def _allot(self, forecast: Forecast, budget: Budget) -> list[Needs]:
        if budget.is_min:
            return forecast.leanest()
        limit, known = self._outlook.limit, forecast.past.allotted
        ceiling = self._ceiling(limit, forecast.base, self._outlook.overhead)
        if forecast.top(forecast.fastest()) <= ceiling:
            return forecast.fastest()
        room, choices = known.get(forecast.key, (0, []))
        # Readings differ a little from round to round, and the slack can bear that.
        tolerance = self.meter.slack(max(limit - forecast.base, 0)) // 4
        if not choices or forecast.top(choices) > ceiling + tolerance or (
            (ceiling - forecast.base - room) * _STEADY > limit
        ):
            choices = forecast.allot(ceiling)
            known[forecast.key] = ceiling - forecast.base, choices
        return choices

    def _cannot_fit(self, forecast: Forecast, choices: list[Needs], level: int) -> bool:
        """What is only guessed of larger sizes is no reason to refuse."""
        position = len(self.recorder.round.visits) if self.recorder.round else 0
        top = level + choices[position].forward
        if forecast.growth == 1 or len(choices) == 1:
            top = max(top, forecast.base + forecast.timeline.top_of_passes(choices))
        # A forecast that the job has already outrun will be outrun again.
        limit = self._outlook.limit
        return top + self._outlook.overhead + self._shortfalls.get(limit, 0) > limit

    def _settled(self) -> Reading:
        if self._outlook.is_tight:
            self.meter.settle()
        return self.meter.read()

    def _guard(self, now: Reading, limit: int, keeps_apart: bool = False) -> MakeRoom:
        """Has the allocator give back what it holds unused, before that would take it past the limit."""
        meter, most = self.meter, limit - self.meter.slack(max(limit - now.level, 0)) // 2

        def make_room(size: int, lasts: bool) -> None:
            if (lasts and keeps_apart) or meter.reserved() + size > most:
                meter.release()

        return make_room

    @contextlib.contextmanager
    def _running(self, graph: Graph, needs: Needs, before: Reading, name: str) -> Iterator[MakeRoom | None]:
        outlook, guard = self._outlook, None
        limit, is_card = outlook.limit, self.device.type == "cuda"
        # Gradients, and then the optimizer's state, would pin down whatever larger blocks they were cut from.
        keeps_apart = is_card and outlook.is_tight and not outlook.is_set_aside and outlook.may_fill
        # A card that is full frees its cache by itself.
        is_watched = not outlook.is_set_aside and (not is_card or limit < self.meter.capacity)
        if keeps_apart or (is_watched and before.reserved + 2 * needs.peak > limit):
            guard = self._guard(before, limit, keeps_apart and name == "backward")
        try:
            yield guard
        except torch.OutOfMemoryError as error:
            raise self._out_of_memory(graph, needs, before.level, limit, error) from None
        finally:
            with self._lock:
                if guard:
                    self.meter.release()
                now = self._last = self._settled()
                self._last_pass = f"the {name} pass of {graph.name}"
                self.recorder.end_pass(now)
                if outlook.allotment:
                    self._note_excess(before, now)

    def _close_gap(self, next_pass: str) -> None:
        before, now, limit = self._last, self.meter.read(), self._outlook.limit
        self.recorder.close_gap(now)
        if not before or before.reserved > limit or not _excess(before, now, limit):
            return
        # Unless the budget would have held with leaner plans.
        if self._outlook.allotment and self.recorder.saved():
            self._note_excess(before, now)
        if limit not in self._warned:
            self._warned.add(limit)
            warnings.warn(
                f"Code outside Cutline took {self.device} to {in_mib(limit + _excess(before, now, limit))}, "
                f"past the budget of {in_mib(limit)}, between {self._last_pass} and {next_pass}.",
                stacklevel=1,
            )

    def _note_excess(self, before: Reading, now: Reading) -> None:
        limit = self._outlook.limit
        if before.reserved <= limit and (excess := _excess(before, now, limit)):
            self._shortfalls[limit] = self._shortfalls.get(limit, 0) + excess

    def _account(self, forecast: Forecast | None = None, choices: list[Needs] | None = None) -> statement.Account:
        if not forecast and self._outlook.allotment:
            forecast, choices = self._outlook.allotment
        if forecast and choices:
            shown, base = forecast.past, forecast.base
        else:
            self.recorder.extend_spans()
            latest = self.recorder.round or next(reversed(self.recorder.history.rounds()), None)
            if not latest:
                return statement.account(self.device, self._outlook.limit, self.meter.read().level)
            shown, base, choices = latest, latest.base, latest.choices
        return statement.account(self.device, self._outlook.limit, base, shown, choices)

    def _announce(self, forecast: Forecast, choices: list[Needs]) -> None:
        if self.recorder.round or not (self.reports or _log.isEnabledFor(logging.INFO)):
            return
        key = self._outlook.limit, len(self.reports), *(one[:4] for one in choices)
        if key not in self._announced:
            self._announced.add(key)
            account = self._account(forecast, choices)
            _log.info("%s", statement.text(account))
            for path in self.reports:
                chart.add_to_page(path, account)

    def _least(self, graph: Graph, needs: Needs, level: int, forecast: Forecast | None) -> tuple[int, int]:
        """The base and the top of the leanest plans, in whichever round of a step goes highest."""
        base = level - self.recorder.saved()
        tops = [(level + needs.peak, base)]
        rounds = [one for one in self.recorder.history.rounds() if one.keys[0][0] == self._first_family(graph)]
        growth = max(forecast.base - forecast.past.base, 0) if forecast else 0
        for past in rounds[rounds.index(forecast.past) if forecast and forecast.past in rounds else 0 :]:
            ahead = Forecast(past, [], past.graphs()[0] if self.recorder.round else graph, past.base + growth)
            tops.append((ahead.top(ahead.leanest()), ahead.base))
            if not forecast and not self.recorder.round:
                tops.append((tops[-1][0] - ahead.base + base, base))
            last = past.timeline.moments[-1]
            if last.kind is Kind.EAGER and last.is_exact:
                tops.append((past.base + last.outside + last.rise, ahead.base))
        top, base = max(tops)
        return base, top

    def _first_family(self, graph: Graph) -> Hashable:
        return self.recorder.round.keys[0][0] if self.recorder.round else graph.family

    def _refusal(
        self, graph: Graph, needs: Needs, level: int, limit: int, forecast: Forecast | None = None
    ) -> BudgetError:
        base, top = self._least(graph, needs, level, forecast)
        account = self._account(forecast, forecast.leanest() if forecast else None)
        least = max(top, limit) + account.holdings.state_to_come + self.meter.overhead()
        least += self._shortfalls.get(limit, 0) + self.meter.slack(least - base) * 3 // 2
        return BudgetError(statement.refusal(account, limit, least, graph.name, graph.largest_tensors(needs)))

    def _out_of_memory(self, graph: Graph, needs: Needs, level: int, limit: int, error: Exception) -> BudgetError:
        top = level + needs.peak
        return BudgetError(
            f"{self.device} ran out of memory in {graph.name}, whose plan was to reach {in_mib(top)} of "
            f"{in_mib(limit)}. If other processes or libraries take a part of it, set `memory` to the rest.\n"
            f"{statement.text(self._account())}\nThe allocator said: {error}"
        )


def _excess(before: Reading, now: Reading, limit: int) -> int:
    return max((now.peak_reserved if now.peak_reserved > before.peak_reserved else now.reserved) - limit, 0)


@functools.cache
def ledger_of(device: torch.device) -> Ledger:
    return Ledger(device, meter_of(device))


def ledger(device: torch.device | str | None = None) -> str:
    """The job's memory on a device, by default the GPU that is in use or else the CPU, as a table."""
    chosen = torch.device(device or ("cuda" if torch.cuda.is_initialized() else "cpu"))  # type: ignore[no-untyped-call]
    if chosen.type == "cuda" and chosen.index is None:
        chosen = torch.device("cuda", torch.cuda.current_device())
    return str(ledger_of(chosen))

"""One ledger for each device, which all its graphs share. Every pass that matters runs under it."""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

import torch

from cutline.errors import UserError
from cutline.torch import progress

from . import chart, refusals, statement
from .budget import MIB, Budget
from .chooser import Allotment, Chooser, NothingFits, may_risk
from .host import HostMemory
from .keeper import MakeRoom
from .meters import Meter, Reading, meter_of
from .recorder import Recorder, Ticket
from .rounds import Graph, Key
from .timeline import Needs

_log = logging.getLogger("cutline.memory")

# A graph whose peak is under this share of the device is not worth the readings.
_NEGLIGIBLE = 2048


class Ledger:
    def __init__(self, device: torch.device, meter: Meter) -> None:
        self.device, self.meter, self._recorder = device, meter, Recorder(meter)
        self.host = HostMemory(device)
        # The pages that show the job's timeline.
        self.reports: set[Path] = set()
        self._lock = threading.RLock()
        self._chooser = Chooser(device, meter, self._recorder, meter.capacity)
        # When the last pass ended, and which it was.
        self._last: tuple[Reading, str] | None = None
        self._has_garbage = False
        self._announced: set[Hashable] = set()

    def is_negligible(self, needs: Needs, budget: Budget) -> bool:
        is_free = budget.limit is None and not budget.is_min and not needs.host
        return is_free and needs.peak * _NEGLIGIBLE < self.meter.capacity

    def is_small(self, needs: Needs, budget: Budget) -> bool:
        """Whether a first call is likely to get its fastest plan."""
        return may_risk(needs.peak, budget, self.limit_of(budget) - self.meter.read().level)

    def limit_of(self, budget: Budget) -> int:
        # One graph's budget holds for those that run while it waits.
        limit = self._chooser.limit if self._recorder.is_waiting() else self.meter.capacity
        if budget.limit is not None and type(self.meter) is Meter:
            raise UserError(f"`memory` cannot be kept on {self.device}, whose allocator keeps no statistics")
        return limit if budget.limit is None else min(limit, budget.limit)

    def note_tracing(self) -> None:
        self._has_garbage = True

    @contextlib.contextmanager
    def forward(
        self, graph: Graph, accumulates: Hashable, budget: Budget, dispensable: dict[int, torch.Tensor]
    ) -> Iterator[tuple[Ticket, MakeRoom | None]]:
        """If nothing fits beside the `dispensable` tensors, they are dropped."""
        with self._lock:
            if budget.limit not in (None, self._chooser.limit) and not self._recorder.is_waiting():
                # What came since the last pass was done under another budget.
                self._last = None
            self._close_gap(f"the forward pass of {graph.name}")
            self._recorder.end_round_if_over()
            is_first = not self._recorder.round
            if is_first and self._has_garbage and self._chooser.is_tight:
                # Tracing leaves cycles that hold real tensors, such as a step's whole cache.
                gc.collect()
                self._has_garbage = False
            chooser = self._chooser_for(budget, (graph.family, accumulates))
            if is_first:
                chooser.begin_round()
            self.host.stated = self._host_memory_for(budget, (graph.family, accumulates))

            def choose() -> Needs:
                while True:
                    needs = chooser.for_training(graph, accumulates, budget, self.host.room(budget))
                    if self.host.pin(needs.host, budget):
                        return needs

            def choose_or_dispense() -> Needs:
                try:
                    return choose()
                except NothingFits:
                    if dispensable:
                        dispensable.clear()
                        chooser.allotment = None
                        with contextlib.suppress(NothingFits):
                            return choose()
                    raise

            needs = self._prepared(graph, chooser, choose_or_dispense)
            if is_first:
                self._announce()
            now = chooser.read()
            if is_first and now.level <= chooser.limit < now.reserved:
                self.meter.release()
                if (now := self.meter.read()).reserved > chooser.limit:
                    chooser.excesses.warn(now.reserved, f"before the forward pass of {graph.name}")
            ticket = self._recorder.begin_forward(graph, accumulates, needs, now, chooser.limit)
            ticket.round.host_memory, ticket.is_tight = self.host.stated, chooser.is_tight
            ticket.calls_to_spare = 0 if graph.fastest.host else chooser.calls_to_spare()
        with self._running(graph, needs, now, "forward") as make_room:
            yield ticket, make_room

    @contextlib.contextmanager
    def backward(
        self, ticket: Ticket, retain: bool, unplanned: int, ends_model: bool
    ) -> Iterator[MakeRoom | None]:
        """`unplanned` is the size of the gradients that the plan expected to be added in place, and are not.

        A graph that `ends_model` gave the loss, so the eager code before its backward is none of the model's.
        """
        with self._lock:
            self._close_gap(f"the backward pass of {ticket.graph.name}", not ends_model)
            now = self._chooser.read()
            self._recorder.begin_backward(ticket, now, retain, unplanned)
        with self._running(ticket.graph, ticket.needs, now, "backward") as make_room:
            yield make_room

    @contextlib.contextmanager
    def inference(self, graph: Graph, budget: Budget) -> Iterator[tuple[Needs, MakeRoom | None]]:
        with self._lock:
            chooser = self._chooser_between_rounds(budget)
            needs = self._prepared(graph, chooser, lambda: chooser.for_inference(graph, budget))
        with self.outside_rounds(graph, needs, budget) as make_room:
            yield needs, make_room

    @contextlib.contextmanager
    def outside_rounds(self, graph: Graph, needs: Needs, budget: Budget) -> Iterator[MakeRoom | None]:
        """For a pass whose saved tensors, if it has any, the ledger cannot follow."""
        with self._lock:
            chooser, before = self._chooser_between_rounds(budget), self.meter.read()
            if not self._recorder.is_waiting():
                self.host.stated = None
            if not self._recorder.round:
                self._close_gap(f"a pass of {graph.name}")
        with self._refusing_when_full(graph, before.level + needs.peak):
            yield (guard := chooser.keeper.guard(before, needs.peak))
        if not self._recorder.round and self.meter.is_stated:
            if guard:
                self.meter.release()
            self._last = self.meter.read(), f"a pass of {graph.name}"
            if reached := chooser.reached(before, self._last[0]):
                chooser.excesses.warn(reached, f"in {self._last[1]}", "Cutline")

    def eager_guard(self) -> MakeRoom | None:
        """For work that no plan covers, on top of which would come what the allocator holds unused."""
        chooser, meter = self._chooser, self.meter
        if meter.is_stated and chooser.is_tight and self.device.type == "cpu":
            # That would also be read as what the work needs.
            return lambda size: meter.release() if size >= MIB else None
        return chooser.keeper.guard(meter.read(), chooser.limit) if meter.is_stated else None

    def __str__(self) -> str:
        with self._lock:
            return statement.text(self._account(self._chooser.limit, self._chooser.allotment))

    def _chooser_for(self, budget: Budget, key: Key) -> Chooser:
        """What was learnt under another budget, or of graphs that are gone, belongs to another job."""
        limit, history, is_first = self.limit_of(budget), self._recorder.history, not self._recorder.round
        pasts = history.starting_with(key) if is_first else []
        if pasts and budget.limit is None:
            # A later graph of the round may state it.
            limit = min(limit, pasts[-1].limit)
        self.meter.is_stated = limit < self.meter.capacity
        if limit != self._chooser.limit or (is_first and not pasts and not history.rounds()):
            self._chooser.keeper.close()
            self._chooser = Chooser(self.device, self.meter, self._recorder, limit)
        return self._chooser

    def _host_memory_for(self, budget: Budget, key: Key) -> int | None:
        """A later graph of the round may state it."""
        known = [self._recorder.round] if self._recorder.round else self._recorder.history.starting_with(key)
        return known[-1].host_memory if known and budget.host is None else budget.host

    def _chooser_between_rounds(self, budget: Budget) -> Chooser:
        limit = self.limit_of(budget)
        self.meter.is_stated = limit < self.meter.capacity
        if limit == self._chooser.limit:
            return self._chooser
        chooser = Chooser(self.device, self.meter, self._recorder, limit)
        # A training job's own must outlast a graph with another budget.
        if not self._recorder.round:
            self._chooser, self._last = chooser, None
        return chooser

    def _prepared(self, graph: Graph, chooser: Chooser, choose: Callable[[], Needs]) -> Needs:
        try:
            needs = choose()
        except NothingFits as cause:
            lean = Allotment(cause.forecast, cause.forecast.leanest()) if cause.forecast else None
            account = self._account(chooser.limit, lean)
            error = refusals.refusal(cause, graph, account, chooser, self._recorder, self.meter, self.host)
            # The script may try again, with a smaller batch or more room.
            chooser.excesses.failure = 0
            if cause.forecast:
                self._recorder.history.forget(cause.forecast.past)
            raise error from None
        graph.prepare(needs)
        return needs

    @contextlib.contextmanager
    def _refusing_when_full(self, graph: Graph, top: int) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError as error:
            account = self._account(self._chooser.limit, self._chooser.allotment)
            raise refusals.out_of_memory(error, graph, top, account) from None

    @contextlib.contextmanager
    def _running(self, graph: Graph, needs: Needs, before: Reading, name: str) -> Iterator[MakeRoom | None]:
        chooser = self._chooser
        guard = chooser.keeper.guard(before, needs.peak)
        # By backward, the level includes what was saved.
        top = before.level + (needs.forward if name == "forward" else needs.backward - needs.saved)
        try:
            with self._refusing_when_full(graph, top):
                yield guard
        finally:
            with self._lock:
                if guard:
                    self.meter.release()
                now = chooser.read()
                self._last = now, f"the {name} pass of {graph.name}"
                self._recorder.end_pass(now)
                if reached := chooser.reached(before, now):
                    chooser.excesses.note(reached, was_leanest := chooser.is_leanest())
                    if not was_leanest:
                        where = f"in {self._last[1]}. Its plans will be leaner from now on"
                        chooser.excesses.warn(reached, where, "Cutline")

    def _close_gap(self, next_pass: str, is_models: bool = True) -> None:
        chooser, now = self._chooser, self.meter.read()
        self._recorder.close_gap(now)
        reached = chooser.reached(self._last[0], now) if self._last else 0
        # Once its graphs are gone, the job is over.
        if reached and self._last and (not self._recorder.round or self._recorder.round.is_whole()):
            if is_models and self._recorder.is_waiting():
                chooser.excesses.note(reached, chooser.is_leanest())
            chooser.excesses.warn(reached, f"between {self._last[1]} and {next_pass}")

    def _account(self, limit: int, allotment: Allotment | None) -> statement.Account:
        if allotment:
            forecast, choices = allotment
            return statement.account(self.device, limit, forecast.base, forecast.past, choices)
        self._recorder.extend_spans()
        latest = self._recorder.round or next(reversed(self._recorder.history.rounds()), None)
        if not latest:
            return statement.account(self.device, limit, self.meter.read().level)
        return statement.account(self.device, limit, latest.base, latest, latest.choices)

    def _announce(self) -> None:
        limit, allotment = self._chooser.limit, self._chooser.allotment
        if allotment and progress.owes_result():
            progress.show_result(
                statement.headline(allotment.forecast.top(allotment.choices), limit, allotment.choices)
            )
        if not allotment or not (self.reports or _log.isEnabledFor(logging.INFO)):
            return
        key = limit, len(self.reports), *allotment.forecast.past.keys, *(one[:4] for one in allotment.choices)
        if key not in self._announced:
            self._announced.add(key)
            account = self._account(limit, allotment)
            _log.info("%s", statement.text(account))
            for path in self.reports:
                chart.add_to_page(path, account)


@functools.cache
def ledger_of(device: torch.device) -> Ledger:
    return Ledger(device, meter_of(device))


def ledger(device: torch.device | str | None = None) -> str:
    """The job's memory on a device, by default the GPU that is in use or else the CPU, as a table."""
    chosen = torch.device(device or ("cuda" if torch.cuda.is_initialized() else "cpu"))  # type: ignore[no-untyped-call]
    if chosen.type == "cuda" and chosen.index is None:
        chosen = torch.device("cuda", torch.cuda.current_device())
    return str(ledger_of(chosen))

"""Writes down the round that is under way, from readings taken as passes begin and end."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

from .meters import Meter, Reading
from .rounds import Graph, History, Round, Visit
from .timeline import Kind, Moment, Needs, Span, Timeline

# A round that goes on for longer is taken to have no end.
_MOST_MOMENTS = 1 << 14


class Ticket:
    """A call that waits for its backward. Dropping it, as autograd does with a graph, ends the wait."""

    __slots__ = ("__weakref__", "calls_to_spare", "graph", "is_tight", "needs", "position", "round")

    def __init__(self, graph: Graph, needs: Needs, in_round: Round) -> None:
        self.graph, self.needs, self.round = graph, needs, in_round
        self.position = len(in_round.visits)
        # Whether its round comes near the budget.
        self.is_tight = False
        # How many of its graph's next calls at these sizes may go uncounted.
        self.calls_to_spare = 0


class Recorder:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.history = History()
        self.round: Round | None = None
        # The families whose backward has come in a later round than their forward, as a generator's does.
        self._outlasting: set[Hashable] = set()
        self._waiting: dict[int, weakref.ref[Ticket]] = {}
        self._dropped: list[weakref.ref[Ticket]] = []
        self._saved = 0
        # Taken when the last pass ended, with what was saved then.
        self._last: tuple[Reading, int] | None = None

    def saved(self) -> int:
        """By this round's calls. What earlier ones still hold counts as outside."""
        return self._saved

    def is_waiting(self) -> bool:
        return any(ticket() for ticket in self._waiting.values())

    def close_gap(self, now: Reading) -> None:
        """Notes the eager code since the last pass, and the calls that it dropped."""
        if not self.round or not self._last:
            return
        (then, saved), self._last = self._last, None
        moments = self.round.timeline.moments
        is_exact = now.peak_level > then.peak_level
        rise = now.peak_level - then.level
        if not is_exact:
            rise = max(min(rise, now.churn - then.churn), now.level - then.level, 0)
        moments.append(
            Moment(Kind.EAGER, moments[-1].call, then.level - saved - self.round.base, rise, is_exact)
        )
        if self._dropped:
            self._dropped.clear()
            for position in [position for position, ticket in self._waiting.items() if not ticket()]:
                self._end_wait(position)

    def end_round_if_over(self) -> None:
        if not (current := self.round):
            return
        is_endless = len(current.timeline.moments) > _MOST_MOMENTS
        if not is_endless and not current.has_backward and 0 in self._waiting:
            return
        if not is_endless and any(current.visits[one].key[0] in self._outlasting for one in self._waiting):
            return
        for position in [*self._waiting]:
            self._end_wait(position)
        if not is_endless:
            self.history.add(current)
        self.round = None

    def begin_forward(
        self, graph: Graph, accumulates: Hashable, needs: Needs, now: Reading, limit: int
    ) -> Ticket:
        current = self.round = self.round or Round(
            now.level, limit, Timeline(self._meter.spread, self._meter.noise)
        )
        current.limit = limit
        ticket, moments = Ticket(graph, needs, current), current.timeline.moments
        key = graph.family, accumulates
        current.visits.append(Visit(weakref.ref(graph), graph.name, key, graph.fastest.peak))
        current.timeline.spans.append(Span(len(moments), len(moments), needs))
        moments.append(Moment(Kind.FORWARD, ticket.position, now.level - self._saved - current.base))
        self._waiting[ticket.position] = weakref.ref(ticket, self._dropped.append)
        self._saved += needs.saved
        return ticket

    def begin_backward(self, ticket: Ticket, now: Reading, retain: bool, unplanned: int) -> None:
        if self.round:
            self.round.has_backward = True
        if ticket.round is not self.round or ticket.position not in self._waiting:
            self._outlasting.add(ticket.graph.family)
            return
        outside = now.level - self._saved - ticket.round.base + unplanned
        ticket.round.timeline.spans[ticket.position].backwards.append(len(ticket.round.timeline.moments))
        ticket.round.timeline.moments.append(
            Moment(Kind.RETAINING if retain else Kind.BACKWARD, ticket.position, outside)
        )
        if not retain:
            self._end_wait(ticket.position)

    def end_pass(self, now: Reading) -> None:
        self._last = now, self._saved

    def extend_spans(self) -> None:
        """Up to now, for the calls that still wait."""
        for position in self._waiting if self.round else ():
            assert self.round
            self.round.timeline.spans[position].last = len(self.round.timeline.moments) - 1

    def _end_wait(self, position: int) -> None:
        assert self.round
        span = self.round.timeline.spans[position]
        span.last = len(self.round.timeline.moments) - 1
        self._saved -= span.needs.saved
        del self._waiting[position]

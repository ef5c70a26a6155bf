"""The job's history. A round runs from a forward pass to the next one that follows a backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .holes import Event
from .timeline import Kind, Needs, Timeline

_MOST_REMEMBERED = 16


class Graph(Protocol):
    """A compiled graph at one set of sizes."""

    # Equal at all sizes.
    family: Hashable
    name: str
    fastest: Needs

    @property
    def weight_bytes(self) -> int:
        """Of the parameters that it reads."""

    def options(self, accumulates: Hashable) -> Sequence[Needs]:
        """The fastest among them. Finding the others takes a search."""

    def prepare(self, needs: Needs) -> object:
        """Compiles the plan."""

    def allocations(self, needs: Needs, accumulates: Hashable, keeps_outputs: bool) -> list[Event]:
        """Those of the plan's two passes, on a GPU."""

    def largest_tensors(self, needs: Needs) -> list[tuple[int, str]]:
        """Those that are alive at the plan's peak, in the user's words."""


@dataclass(slots=True)
class Visit:
    """One call of a graph."""

    graph: weakref.ref[Graph]
    name: str
    # With the gradients that it adds in place, which change both its plans and what follows it.
    key: tuple[Hashable, Hashable]
    size: int


@dataclass
class Round:
    base: int
    limit: int
    timeline: Timeline
    visits: list[Visit] = field(default_factory=list)
    has_backward: bool = False
    # Plans that were allotted, with the room that there was, by the graphs that they are for.
    allotted: dict[Hashable, tuple[int, list[Needs]]] = field(default_factory=dict)

    @property
    def keys(self) -> list[tuple[Hashable, Hashable]]:
        return [visit.key for visit in self.visits]

    @property
    def shape(self) -> Hashable:
        return *self.keys, *((one.kind, one.call) for one in self.timeline.moments)

    @property
    def choices(self) -> list[Needs]:
        return [span.needs for span in self.timeline.spans]

    def graphs(self) -> list[Graph]:
        """Fewer than the visits, if one has been thrown away."""
        return [graph for visit in self.visits if (graph := visit.graph())]

    def is_whole(self) -> bool:
        return len(self.graphs()) == len(self.visits)


class History:
    def __init__(self) -> None:
        # The latest comes last.
        self._rounds: dict[Hashable, Round] = {}

    def rounds(self) -> list[Round]:
        return [one for one in self._rounds.values() if one.is_whole()]

    def continuing(self, keys: Sequence[tuple[Hashable, Hashable]]) -> list[Round]:
        """Those that began with these calls."""
        return [one for one in self.rounds() if one.keys[: len(keys)] == keys]

    def add(self, fresh: Round) -> None:
        """Of rounds that differ only in their sizes, the largest speaks for all."""
        shape = fresh.shape
        old = self._rounds.pop(shape, None)
        if old and old.is_whole():
            sizes = [(was.size, now.size) for was, now in zip(old.visits, fresh.visits, strict=True)]
            if all(was == now for was, now in sizes):
                _keep_tighter_bounds(old.timeline, fresh.timeline)
                fresh.allotted = old.allotted
            elif all(was >= now for was, now in sizes):
                old.base, fresh = fresh.base, old
        self._rounds[shape] = fresh
        if len(self._rounds) > _MOST_REMEMBERED:
            del self._rounds[next(iter(self._rounds))]


def _keep_tighter_bounds(old: Timeline, fresh: Timeline) -> None:
    for was, now in zip(old.moments, fresh.moments, strict=True):
        if now.kind is Kind.EAGER and not now.is_exact and was.rise < now.rise:
            now.rise, now.is_exact = was.rise, was.is_exact

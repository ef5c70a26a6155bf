"""The job's history. A round runs from a forward pass to the next one that follows a backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cutline.torch.tables import drop_oldest

from .holes import Event
from .timeline import Kind, Needs, Timeline

# Reentrant checkpoints make a round of each block, and a recurrent net one of each length.
_MOST_FIRST_CALLS, _MOST_FOR_EACH = 256, 16

# A graph's family, and the gradients that it adds in place, which change both its plans and what follows it.
Key = tuple[Hashable, Hashable]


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
    key: Key
    size: int


@dataclass
class Round:
    base: int
    limit: int
    timeline: Timeline
    visits: list[Visit] = field(default_factory=list)
    has_backward: bool = False
    # The `host_memory` that one of its graphs stated.
    host_memory: int | None = None
    # Plans that were allotted, with the room that there was, by the graphs that they are for.
    allotted: dict[Hashable, tuple[int, list[Needs]]] = field(default_factory=dict)

    @property
    def keys(self) -> list[Key]:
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
        # By the first call's key, and then by shape. The latest comes last.
        self._rounds: dict[Key, dict[Hashable, Round]] = {}

    def rounds(self) -> list[Round]:
        return [one for key in self._rounds for one in self.starting_with(key)]

    def starting_with(self, key: Key) -> list[Round]:
        return [one for one in self._rounds.get(key, {}).values() if one.is_whole()]

    def add(self, fresh: Round) -> None:
        """Of rounds that differ only in their sizes, the largest speaks for all."""
        key, shape = fresh.visits[0].key, fresh.shape
        alike = self._rounds[key] = self._rounds.pop(key, {})
        old = alike.pop(shape, None)
        if old and old.is_whole():
            sizes = [(was.size, now.size) for was, now in zip(old.visits, fresh.visits, strict=True)]
            if all(was == now for was, now in sizes):
                _keep_tighter_bounds(old.timeline, fresh.timeline)
                fresh.allotted = old.allotted
            elif all(was >= now for was, now in sizes):
                old.base, old.limit, fresh = fresh.base, fresh.limit, old
        alike[shape] = fresh
        drop_oldest(alike, _MOST_FOR_EACH)
        drop_oldest(self._rounds, _MOST_FIRST_CALLS)

    def forget(self, past: Round) -> None:
        self._rounds.get(past.visits[0].key, {}).pop(past.shape, None)


def _keep_tighter_bounds(old: Timeline, fresh: Timeline) -> None:
    for was, now in zip(old.moments, fresh.moments, strict=True):
        if now.kind is Kind.EAGER and not now.is_exact and was.rise < now.rise:
            now.rise, now.is_exact = was.rise, was.is_exact

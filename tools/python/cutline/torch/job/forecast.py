"""A remembered round, as it would go if it went on from the call at hand."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable, Sequence

from .rounds import Graph, Round
from .timeline import Needs


class Forecast:
    def __init__(self, past: Round, taken: Sequence[Needs], graph: Graph, outside: int, host: int) -> None:
        """Earlier calls have `taken` their plans, and the job holds `outside` besides what they saved.

        The calls to come may pin `host` between them.
        """
        self._host = host + sum(one.host for one in taken)
        self.past, self.timeline, self._taken = past, past.timeline, taken
        position, graphs = len(taken), past.graphs()
        self.base = self.base_at(position, outside)
        ratio = graph.fastest.peak / max(graphs[position].fastest.peak, 1)
        self.is_same_size = graph.fastest.peak == graphs[position].fastest.peak
        # What has not been seen at these sizes may grow as fast as attention's scores do.
        self.growth = max(ratio, 1) ** 2
        self._graph = graph
        self.graphs = [graph if one is graphs[position] else one for one in graphs]

    @property
    def key(self) -> Hashable:
        return self._host, *(one[:5] for one in self._taken), *map(weakref.ref, self.graphs)

    def base_at(self, position: int, outside: int) -> int:
        """If the job holds that as the call begins."""
        return outside - self.timeline.moments[self.timeline.spans[position].first].outside

    def fastest(self) -> list[Needs]:
        later = self.graphs[len(self._taken) :]
        return [*self._taken, *(self._sized(one, one.fastest) for one in later)]

    @functools.cached_property
    def menus(self) -> list[Sequence[Needs]]:
        later = [*zip(self.graphs, self.past.keys, strict=True)][len(self._taken) :]
        return [
            *([one] for one in self._taken),
            *([self._sized(graph, one) for one in graph.options(key[1])] for graph, key in later),
        ]

    def leanest(self) -> list[Needs]:
        return self.timeline.leanest(self.menus, self.growth, self._host)

    def allot(self, ceiling: int) -> list[Needs]:
        return self.timeline.allot(self.menus, ceiling - self.base, self.growth, self._host)

    def fits_host(self, choices: Sequence[Needs]) -> bool:
        return sum(one.host for one in choices) <= self._host

    def top(self, choices: Sequence[Needs]) -> int:
        return self.base + self.timeline.top(choices, self.growth)

    def _sized(self, graph: Graph, needs: Needs) -> Needs:
        return needs if graph is self._graph or self.growth == 1 else needs.scaled(self.growth)

"""Keeps what was made for the sizes that a job keeps meeting."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cutline.torch.tables import drop_oldest

Made = TypeVar("Made")

# A ragged job meets most of its sizes in one step only, and what is kept counts towards a budget on the CPU.
_MOST_NEW_NODES, _MOST_RETURNED, _MOST_DROPPED = 1 << 14, 64, 128


class Recent(Generic[Made]):
    def __init__(self, make: Callable[..., Made], nodes: int) -> None:
        """What it makes takes memory in proportion to the graph's `nodes`."""
        self._most_new = min(max(_MOST_NEW_NODES // nodes, 4), 256)
        self._make, self._lock = make, threading.RLock()
        self._new: dict[Hashable, Made] = {}
        # Those that were asked for after they had been dropped.
        self._returned: dict[Hashable, Made] = {}
        self._dropped: dict[Hashable, None] = {}

    def __call__(self, *key: Hashable) -> Made:
        return self._new.get(key) or self._returned.get(key) or self._added(key)

    def _added(self, key: tuple[Hashable, ...]) -> Made:
        made = self._make(*key)
        with self._lock:
            table, most = (
                (self._returned, _MOST_RETURNED) if key in self._dropped else (self._new, self._most_new)
            )
            table[key] = made
            if len(table) > most:
                self._dropped[next(iter(table))] = None
                drop_oldest(table, most)
                drop_oldest(self._dropped, _MOST_DROPPED)
        return made

"""Keeps what the allocator reserves close to what the job uses, without changing any of its settings."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .meters import Meter, Reading
from .optimizer_state import StateKeptApart

# It is told of each large tensor before that is allocated.
MakeRoom = Callable[[int], None]


class Keeper:
    """For one budget."""

    def __init__(self, device: torch.device, meter: Meter, limit: int) -> None:
        self._device, self._meter, self._limit = device, meter, limit
        self._is_card = device.type == "cuda"
        # Whether the allocator has been made to reserve all that the round needs.
        self.is_set_aside = False
        self._keeps_apart = False
        self._state_apart: StateKeptApart | None = None

    def begin_round(self) -> None:
        self.is_set_aside = self._keeps_apart = False
        if self._state_apart and self._state_apart.has_served:
            self.close()

    def close(self) -> None:
        if self._state_apart:
            self._state_apart.close()
        self._state_apart = None

    def set_aside(self, base: int, top: int) -> None:
        """For a round that has been seen before."""
        slack = self._meter.slack(self._limit - base)
        # Small tensors, which PyTorch keeps apart, may yet need more than they did.
        self.is_set_aside = self._meter.set_aside(min(top + 2 * slack, self._limit - slack // 8), self._limit)

    def expect_the_unseen(self, may_fill: bool) -> None:
        """A tensor that lasts would pin down whatever larger block it was cut from, perhaps for good."""
        self.is_set_aside = False
        self._keeps_apart |= may_fill and self._is_card
        if self._keeps_apart and not self._state_apart:
            self._state_apart = StateKeptApart(self._device, self._meter, self._limit)

    def guard(self, now: Reading, peak: int) -> MakeRoom | None:
        """Has the allocator give back what it holds unused, before that would take it past the limit."""
        meter, keeps_apart = self._meter, self._keeps_apart and not self.is_set_aside
        # A card that is full frees its cache by itself.
        is_watched = not self.is_set_aside and (not self._is_card or self._limit < meter.capacity)
        if not keeps_apart and not (is_watched and now.reserved + 2 * peak > self._limit):
            return None
        most = self._limit - meter.slack(max(self._limit - now.level, 0)) // 2

        def make_room(size: int) -> None:
            if keeps_apart or meter.reserved() + size > most:
                meter.release()

        return make_room

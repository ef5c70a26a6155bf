"""What is learnt, and said, when a job goes past its budget."""

from __future__ import annotations

import warnings

import torch

from .budget import in_mib
from .meters import Reading


class Excesses:
    def __init__(self, device: torch.device, limit: int) -> None:
        self._device, self._limit = device, limit
        # By how much the forecasts have proved too low.
        self.shortfall = 0
        # How high the job went, if its leanest plans have gone past the budget.
        self.failure = 0
        self._warned_of: set[str] = set()

    def reached(self, before: Reading, now: Reading) -> int:
        """How high it went between the readings if that was past the budget, or else 0."""
        top = now.peak_reserved if now.peak_reserved > before.peak_reserved else now.reserved
        return top if before.reserved <= self._limit < top else 0

    def note(self, reached: int, was_leanest: bool) -> None:
        if was_leanest:
            self.failure = max(self.failure, reached)
        else:
            self.shortfall += min(reached - self._limit, self._limit // 8)

    def warn(self, reached: int, where: str, who: str = "Code outside Cutline") -> None:
        if who not in self._warned_of:
            self._warned_of.add(who)
            warnings.warn(
                f"{who} took {self._device} to {in_mib(reached)}, past the budget of "
                f"{in_mib(self._limit)}, {where}.",
                stacklevel=1,
            )

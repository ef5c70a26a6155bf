"""The pinned host memory in which one GPU's graphs may offload."""

from __future__ import annotations

import functools
import os
import warnings

import torch

from cutline import _core
from cutline.errors import BudgetError, MachineError

from .budget import Budget, in_mib
from .meters import machine_memory

# Left for the few words that are pinned besides, such as the report of a bad index.
_ODDS_AND_ENDS = 4096
# As torchrun, Open MPI and Slurm say it.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


class HostMemory:
    def __init__(self, device: torch.device) -> None:
        self._gpu = device.index if device.type == "cuda" else None
        self._stated: int | None = None
        # Once the system has refused to pin more: the most that is still tried, and what it said.
        self._most, self.refusal = 1 << 62, ""

    def limit_of(self, budget: Budget) -> int:
        """For all that the process's pools pin."""
        if self._gpu is None:
            return 0
        stated = self._stated if budget.host is None else budget.host
        return max(min(_default() if stated is None else stated, self._most) - _ODDS_AND_ENDS, 0)

    def begin_call(self, budget: Budget, is_first: bool) -> None:
        """One graph's statement holds for the rest of its round."""
        if budget.host is not None or is_first:
            self._stated = budget.host

    def room(self, budget: Budget) -> int:
        """What a plan could take now."""
        if self._gpu is None or not (pinned := _core.pinned_bytes()):
            return self.limit_of(budget)
        return max(self.limit_of(budget) - pinned + _core.unused_pinned_bytes(self._gpu), 0)

    def pin(self, size: int, budget: Budget) -> bool:
        """If the system refuses, the limit is lower from then on."""
        limit = self.limit_of(budget)
        if self._gpu is None:
            return True
        if _core.pinned_bytes() > limit and _core.unused_pinned_bytes(self._gpu):
            _core.trim_pinned(self._gpu)
        if size > self.room(budget):
            raise BudgetError(
                f"a graph must offload {in_mib(size)}, but host_memory has {in_mib(self.room(budget))} left."
                + self.explanation()
            )
        try:
            if size:
                _core.reserve_pinned(self._gpu, size, limit)
        except MachineError as error:
            wanted = _core.pinned_bytes() - _core.unused_pinned_bytes(self._gpu) + size
            self._most, self.refusal = max(_core.pinned_bytes(), wanted // 2), str(error)
            warnings.warn("Cutline will offload less, since the system refuses to pin more.", stacklevel=1)
            return False
        return True

    def explanation(self) -> str:
        return f" Offloading is held to {in_mib(self._most)}, since {self.refusal}." if self.refusal else ""


@functools.cache
def _half_of_machine() -> int:
    return machine_memory() // 2


def _default() -> int:
    stated = next((text for name in _LOCAL_RANKS if (text := os.environ.get(name, "")).isdigit()), None)
    if stated:
        return _half_of_machine() // max(int(stated), 1)
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    ranks = min(torch.distributed.get_world_size(), torch.cuda.device_count()) if is_distributed else 1
    return _half_of_machine() // ranks

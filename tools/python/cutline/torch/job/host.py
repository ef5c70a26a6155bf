"""The pinned host memory in which one GPU's graphs may offload."""

from __future__ import annotations

import functools
import os
import warnings
from pathlib import Path

import torch

from cutline import _core
from cutline.errors import BudgetError, MachineError

from .budget import Budget, in_mib
from .meters import machine_memory

# Left for the few words that are pinned besides, such as the report of a bad index.
_ODDS_AND_ENDS = 4096
# Of what the machine has free, the most that is pinned at once where the user has stated no limit.
_SAFE_SHARE = 0.8
# As torchrun, Open MPI and Slurm say it.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


class HostMemory:
    def __init__(self, device: torch.device) -> None:
        self._gpu = device.index if device.type == "cuda" else None
        # What some graph of the round has stated, which holds for those that state nothing.
        self.stated: int | None = None
        # Once the system has refused to pin more: the most that is still tried, and why.
        self._most, self._refusal = 1 << 62, ""

    def limit_under(self, stated: int | None) -> int:
        """For all that the process's pools pin."""
        if self._gpu is None:
            return 0
        return max(min(_default() if stated is None else stated, self._most) - _ODDS_AND_ENDS, 0)

    def limit_of(self, budget: Budget) -> int:
        return self.limit_under(self._stated_for(budget))

    def room(self, budget: Budget) -> int:
        """What a plan could take now."""
        return max(self.limit_of(budget) - _core.pinned_bytes() + self._unused(), 0)

    def pin(self, size: int, budget: Budget) -> bool:
        """If the system refuses, the limit is lower from then on."""
        if self._gpu is None:
            return True
        if _core.pinned_bytes() > self.limit_of(budget) and self._unused():
            _core.trim_pinned(self._gpu)
        if size > self.room(budget):
            raise BudgetError(
                f"a graph must offload {in_mib(size)}, but host_memory has {in_mib(self.room(budget))} left."
                + self.explanation()
            )
        if (lacking := size - self._unused()) <= 0:
            return True
        wanted = _core.pinned_bytes() + lacking
        try:
            # The system would sooner end a process than refuse it.
            if (
                self._stated_for(budget) is None
                and lacking > (free := _core.available_memory_bytes()) * _SAFE_SHARE
            ):
                raise MachineError(f"the machine has only {in_mib(free)} free")
            _core.reserve_pinned(self._gpu, size, self.limit_of(budget))
        except MachineError as error:
            self._most, self._refusal = max(_core.pinned_bytes(), wanted // 2), str(error)
            warnings.warn("Cutline will offload less, since it cannot pin more host memory.", stacklevel=1)
            return False
        return True

    def explanation(self) -> str:
        return f" Offloading is held to {in_mib(self._most)}, since {self._refusal}." if self._refusal else ""

    def _stated_for(self, budget: Budget) -> int | None:
        return self.stated if budget.host is None else budget.host

    def _unused(self) -> int:
        """A card that has never offloaded is given no pool."""
        return _core.unused_pinned_bytes(self._gpu) if self._gpu is not None and _core.pinned_bytes() else 0


def _default() -> int:
    """Launchers may each know of only some of the local ranks."""
    ranks = [int(text) for name in _LOCAL_RANKS if (text := os.environ.get(name, "")).isdigit()]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        ranks.append(min(torch.distributed.get_world_size(), _cards_in_machine()))
    return _half_of_machine() // max([1, *ranks])


@functools.cache
def _half_of_machine() -> int:
    return machine_memory() // 2


@functools.cache
def _cards_in_machine() -> int:
    """A rank may be shown only its own."""
    return max(torch.cuda.device_count(), len([*Path("/proc/driver/nvidia/gpus").glob("*")]))

"""What the job holds on one device, and how to keep its allocator from holding much more."""

from __future__ import annotations

import ctypes
import functools
import os
import resource
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cutline.torch import _private_memory

from .budget import MIB

_PAGE, _STATM = resource.getpagesize(), Path("/proc/self/statm")


class Reading(NamedTuple):
    # In use, and taken from the system. The budget is on the second.
    level: int
    reserved: int
    # The most of each so far. They belong to the user, so nothing here resets them.
    peak_level: int
    peak_reserved: int
    # All that has ever been allocated.
    churn: int


class Meter:
    """By itself it sees nothing, as under an allocator that keeps no statistics."""

    # How much room code that plans nothing needs, for each byte that it holds at its peak.
    spread = 1.0
    # By how much readings of the same work may differ.
    noise = 0
    # Whether the user has stated the budget.
    is_stated = False

    @property
    def capacity(self) -> int:
        """The default budget."""
        return 1 << 62

    def read(self) -> Reading:
        return Reading(0, 0, 0, 0, 0)

    def reserved(self) -> int:
        return self.read().reserved

    def release(self) -> None:
        """Gives back what the allocator holds unused."""

    def settle(self) -> None:
        """Makes the level exact."""

    def overhead(self) -> int:
        """What is reserved and unused, yet of no use to a pass."""
        return 0

    def slack(self, room: int) -> int:
        """What to leave of that room for the gaps between tensors."""
        return room // 10 + min(room // 10, 24 * MIB)

    def holes(self) -> list[int]:
        """The unused stretches of what is reserved, where a tensor needs its bytes in one piece."""
        return []

    def set_aside(self, _total: int, _most: int) -> bool:
        """Has the allocator reserve between those, with its unused part in one piece. Says whether it can."""
        return False


def meter_of(device: torch.device) -> Meter:
    if device.type != "cuda":
        return HostMeter()
    return Meter() if torch.cuda.get_allocator_backend() == "pluggable" else CardMeter(device.index)


class CardMeter(Meter):
    spread = 4 / 3

    def __init__(self, index: int) -> None:
        self._index = index
        self._total = torch.cuda.get_device_properties(index).total_memory
        # The most that has been reserved for small tensors, other streams and CUDA graphs.
        self._most_apart = 0
        self._stream: int | None = None

    @property
    def capacity(self) -> int:
        # An allowance for the context, kernels and NCCL, since what is free depends on other processes.
        usable = self._total - min(512 * MIB, self._total // 8) - self._total // 64
        return int(min(usable, self._total * torch.cuda.get_per_process_memory_fraction(self._index)))

    def read(self) -> Reading:
        stats = torch.cuda.memory_stats_as_nested_dict(self._index)
        used, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        return Reading(
            used["current"], reserved["current"], used["peak"], reserved["peak"], used["allocated"]
        )

    def release(self) -> None:
        self._pools()
        torch.cuda.empty_cache()

    def overhead(self) -> int:
        pools = self._pools()
        return self._kept_apart - pools.used_apart + pools.crumbs

    def holes(self) -> list[int]:
        return self._pools().holes

    def set_aside(self, total: int, most: int) -> bool:
        """PyTorch's allocator never joins free neighbours that it reserved separately."""
        if not self._reserves_as_asked:
            return False
        pools, tolerance = self._pools(), total // 64
        lacking = total - pools.main - self._kept_apart
        if lacking < tolerance and pools.free_segments <= 1 and pools.main + pools.apart <= most:
            return True
        self.release()
        pools = self._pools()
        size = total - pools.main - self._kept_apart
        # Where another process has the rest, tensors may still fit one by one.
        if 32 * MIB <= size < torch.cuda.mem_get_info(self._index)[0]:
            self._reserve(size - size % (2 * MIB), pools.holes)
        return True

    def _reserve(self, size: int, holes: list[int]) -> None:
        """The allocator would serve it from a hole in a block that live tensors pin, so those are filled."""
        sizes, device = [hole for hole in holes if hole >= size], torch.device("cuda", self._index)
        held = [torch.empty(one, dtype=torch.uint8, device=device) for one in (*sizes, size)]
        del held

    @functools.cached_property
    def _reserves_as_asked(self) -> bool:
        is_native = torch.cuda.get_allocator_backend() == "native"
        return is_native and not _private_memory.allocator_rounds_sizes_up()

    @property
    def _kept_apart(self) -> int:
        """Other streams, such as FSDP's, reserve more once their caches are left alone."""
        return self._most_apart * 5 // 4

    def _pools(self) -> _Pools:
        stream = torch.cuda.current_stream(self._index).cuda_stream
        if self._stream not in (None, stream):
            # What was set aside for the last stream is of no use to this one.
            torch.cuda.empty_cache()
            self._most_apart = 0
        self._stream = stream
        main: list[dict[str, Any]] = []
        apart: list[dict[str, Any]] = []
        for segment in _private_memory.allocator_segments(self._index):
            is_main = segment["stream"] == stream and segment["segment_type"] == "large"
            (main if is_main and not any(segment["segment_pool_id"]) else apart).append(segment)
        holes = [[block["size"] for block in one["blocks"] if block["state"] == "inactive"] for one in main]
        unused = sum(map(sum, holes))
        # In a roomy segment holes come and go. Elsewhere they stay, and only small tensors fit them.
        pinned = [sizes for one, sizes in zip(main, holes, strict=True) if one["active_size"]]
        crumbs = [sum(sizes) for sizes in pinned if sum(sizes) * 8 < unused]
        pools = _Pools(
            main=sum(one["total_size"] for one in main),
            apart=sum(one["total_size"] for one in apart),
            used_apart=sum(one["allocated_size"] for one in apart),
            crumbs=sum(crumbs),
            free_segments=sum(not one["active_size"] for one in main),
            holes=[size for sizes in holes for size in sizes],
        )
        self._most_apart = max(self._most_apart, pools.apart)
        return pools


class _Pools(NamedTuple):
    """The main one serves the current stream's large tensors."""

    main: int
    apart: int
    used_apart: int
    crumbs: int
    free_segments: int
    holes: list[int]


class HostMeter(Meter):
    """What malloc holds unused cannot be told from the rest, until it is released."""

    spread = 1.125
    noise = 8 * MIB

    def __init__(self) -> None:
        self._capacity = machine_memory()

    @property
    def capacity(self) -> int:
        return self._capacity

    def read(self) -> Reading:
        usage, (level, left_out) = resource.getrusage(resource.RUSAGE_SELF), self._resident()
        peak = max(usage.ru_maxrss * 1024 - left_out, level)
        # Mapped files come and go, so without them the system's peak tells nothing of the limit.
        return Reading(level, level, peak, peak if self.is_stated else 0, usage.ru_minflt * _PAGE)

    def reserved(self) -> int:
        return self._resident()[0]

    def _resident(self) -> tuple[int, int]:
        """At the machine's own limit the system drops mapped files' pages, so there they are left out."""
        _, resident, of_files, _ = _STATM.read_bytes().split(maxsplit=3)
        left_out = 0 if self.is_stated else int(of_files) * _PAGE
        return int(resident) * _PAGE - left_out, left_out

    def release(self) -> None:
        if trim := getattr(_libc(), "malloc_trim", None):
            trim(0)

    def settle(self) -> None:
        self.release()

    def slack(self, room: int) -> int:
        return room // 32 + 24 * MIB


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def machine_memory() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * _PAGE, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> list[int]:
    """Those of the process's own groups and of the groups above them, under cgroup v2 and v1."""
    mount, listing = root / "sys/fs/cgroup", root / "proc/self/cgroup"
    files = []
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        if not controllers:
            files += [mount / one / "memory.max" for one in (group, *group.parents)]
        elif "memory" in controllers.split(","):
            files += [mount / "memory" / one / "memory.limit_in_bytes" for one in (group, *group.parents)]
    texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text.isdigit()]

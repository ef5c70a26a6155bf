"""The `memory` and `host_memory` options."""

from __future__ import annotations

from dataclasses import dataclass

from cutline import _core
from cutline.errors import UserError

MIB = 1 << 20


@dataclass(frozen=True)
class Budget:
    # None stands for all that the device has.
    limit: int | None = None
    is_min: bool = False
    # None stands for this rank's share of half the machine's.
    host: int | None = None

    @staticmethod
    def parse(memory: object, host_memory: object = None) -> Budget:
        host = None if host_memory is None else _size_of(host_memory, "host_memory must be a size")
        if memory is None or memory in ("min", "none"):
            return Budget(is_min=memory == "min", host=host)
        return Budget(_size_of(memory, 'memory must be a size or "min"'), host=host)


def _size_of(given: object, rule: str) -> int:
    try:
        return _core.parse_size(str(given))
    except UserError as error:
        raise UserError(f"{rule}: {error}") from None


def in_mib(size: float) -> str:
    return f"{size / MIB:,.0f} MiB" if abs(size) >= 10 * MIB else f"{size / MIB:.2f} MiB"

"""The `memory` option."""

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

    @staticmethod
    def parse(given: object) -> Budget:
        if given is None or given in ("min", "none"):
            return Budget(is_min=given == "min")
        try:
            return Budget(_core.parse_size(str(given)))
        except UserError as error:
            raise UserError(f'memory must be a size or "min": {error}') from None


def in_mib(size: float) -> str:
    return f"{size / MIB:,.0f} MiB" if abs(size) >= 10 * MIB else f"{size / MIB:.2f} MiB"

"""Whether a call's tensors will each find a hole in what PyTorch's CUDA allocator has reserved.

Bytes enough are not always enough: a large tensor needs them in one piece.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from .budget import MIB

# A tensor, and its bytes, or 0 where it is freed.
Event = tuple[Hashable, int]

_ROUNDING = 512


def all_fit(events: Iterable[Event], holes: Sequence[int]) -> bool:
    """As the allocator does, each takes the start of the smallest hole that will do."""
    # By their starts. Those given lie far apart, so that no two ever join.
    free = {number << 48: size for number, size in enumerate(holes)}
    taken: dict[Hashable, tuple[int, int]] = {}
    for tensor, wanted in events:
        # Smaller ones have a pool of their own.
        if wanted > MIB:
            size = -(-wanted // _ROUNDING) * _ROUNDING
            room, start = min(((room, start) for start, room in free.items() if room >= size), default=(0, 0))
            if not room:
                return False
            del free[start]
            if room - size > MIB:
                free[start + size] = room - size
            taken[tensor] = start, size if room - size > MIB else room
        elif tensor in taken:
            start, size = taken.pop(tensor)
            size += free.pop(start + size, 0)
            before = next((one for one, room in free.items() if one + room == start), start)
            free[before] = free.get(before, 0) + size
    return True

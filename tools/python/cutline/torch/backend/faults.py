"""A GPU finds a bad index after the call that queued it has returned. Each later pass looks for one."""

from __future__ import annotations

import atexit
import functools

from cutline import _core


@functools.cache
def watch(gpu: int) -> None:
    """The last pass has no later one, so the program's end looks too."""
    atexit.register(_core.check_queued_faults, gpu)

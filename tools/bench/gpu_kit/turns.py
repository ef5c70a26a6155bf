"""Parts compile side by side, and are then timed one at a time.

Each starts with a shared lock on one file. An exclusive lock is granted only once all have given theirs up.
"""

import fcntl
import functools
import os
import signal

from .results import IS_REHEARSAL

_MOST_SECONDS = 60


@functools.cache
def take_turn() -> None:
    """Returns once no other part uses the card or compiles. The turn lasts until this process ends."""
    signal.alarm(0)
    # Linux drops the shared lock before it waits.
    fcntl.flock(int(os.environ["GPU_KIT_LOCK"]), fcntl.LOCK_EX)
    signal.alarm(0 if IS_REHEARSAL else _MOST_SECONDS)

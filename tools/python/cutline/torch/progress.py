"""Shows a person at a terminal that a long compilation is going on."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

QUIET_SECONDS = 2.0
_WIPE = "\r\x1b[K"


class _Display:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        # The innermost comes last.
        self.activities: list[str] = []
        # Whether a line has been shown that no result has followed yet.
        self.owes_result = False


_display = _Display()


@contextlib.contextmanager
def showing(activity: str) -> Iterator[None]:
    """Standard error has a line such as "cutline: planning forward, 3 s", which is wiped at the end."""
    if not sys.stderr or not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    ticker = threading.Thread(target=_tick, args=(time.monotonic(), done), daemon=True)
    with _display.lock:
        is_outermost = not _display.activities
        _display.activities.append(activity)
    if is_outermost:
        ticker.start()
    try:
        yield
    finally:
        done.set()
        if is_outermost:
            ticker.join()
        with _display.lock:
            _display.activities.remove(activity)


def owes_result() -> bool:
    return _display.owes_result


def show_result(text: str) -> None:
    _display.owes_result = False
    print(f"cutline: {text}", file=sys.stderr, flush=True)


def _tick(start: float, done: threading.Event) -> None:
    has_shown = False
    while not done.wait(max(start + QUIET_SECONDS - time.monotonic(), QUIET_SECONDS / 8)):
        has_shown = _display.owes_result = True
        line = f"{_WIPE}cutline: {_display.activities[-1]}, {time.monotonic() - start:.0f} s"
        print(line, end="", file=sys.stderr, flush=True)
    if has_shown:
        print(_WIPE, end="", file=sys.stderr, flush=True)

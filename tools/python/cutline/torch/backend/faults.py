"""A GPU finds a bad index after the call that queued it has returned. Each later pass looks for one."""

from __future__ import annotations

import atexit
import functools
import os

import torch

from cutline import _core


@functools.cache
def watch(gpu: int) -> None:
    """The last pass has no later one, so the program's end looks too."""
    atexit.register(_check_last_pass, gpu, os.getpid())


def _check_last_pass(gpu: int, process: int) -> None:
    # A forked child cannot use CUDA.
    if os.getpid() == process:
        torch.cuda.synchronize(gpu)
        _core.check_queued_faults(gpu)

"""A GPU's last pass outlives the call that began it, so the program's end waits for it."""

from __future__ import annotations

import atexit
import functools
import os

import torch

from cutline import _core
from cutline.torch._private_autograd import drain_autograd_thread, is_any_thread_in_backward


@functools.cache
def finish_at_exit(gpu: int) -> None:
    atexit.register(_finish, gpu, os.getpid())


def _finish(gpu: int, process: int) -> None:
    # A forked child cannot use CUDA.
    if os.getpid() != process:
        return
    # Autograd's thread takes the GIL to let go of a backward that has returned. If the interpreter is
    # shutting down by then, the process aborts. A daemon thread's backward may never return.
    if not is_any_thread_in_backward():
        drain_autograd_thread(torch.device("cuda", gpu))
    # Each pass looks for the bad indices of those before it, and the last has none after it.
    torch.cuda.synchronize(gpu)
    _core.check_queued_faults(gpu)

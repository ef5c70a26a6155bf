"""Whether a call's gradients may be differentiated in turn.

Autograd tells only in backward, when inputs that no plan saves are gone. Keeping them always would cost every
job memory, so the calling code is asked. A wrong guess costs memory, or raises an error.
"""

from __future__ import annotations

import contextlib
import dis
import inspect
import threading
import types
import weakref
from collections.abc import Iterator

from cutline.torch import _private_autograd, _private_memory

# By the code's identity, since comparing code is slow.
_verdicts: dict[int, bool] = {}


class _State(threading.local):
    draws_as_eager = False


state = _State()


def is_graph_asked_for() -> bool:
    """Whether a function on the stack passes `create_graph`, or names a function that does."""
    frame = inspect.currentframe()
    while frame:
        verdict = _verdicts.get(id(frame.f_code))
        if verdict or (verdict is None and _judge(frame)):
            # A checkpoint runs forward twice, from different callers, and both runs must draw alike.
            return not _private_autograd.is_in_backward() and not _private_memory.has_saved_tensor_hooks()
        frame = frame.f_back
    return False


@contextlib.contextmanager
def drawing_as_eager() -> Iterator[None]:
    """PyTorch's generators then draw a step's random numbers, so that eager code can draw them again."""
    before, state.draws_as_eager = state.draws_as_eager, True
    try:
        yield
    finally:
        state.draws_as_eager = before


def _judge(frame: types.FrameType) -> bool:
    code = frame.f_code
    # Not `self`: reading a frame's locals would keep them alive.
    owner = frame.f_globals.get(code.co_qualname.partition(".")[0])
    scopes = frame.f_globals, vars(owner) if isinstance(owner, type) else {}
    names = {
        one.argval for one in dis.get_instructions(code) if one.opcode in dis.hasname and "LOAD" in one.opname
    }
    named = [scope.get(name) for scope in scopes for name in names]
    # PyTorch's own `grad` passes the keyword on, whatever its value.
    helpers = [
        one.__code__
        for one in named
        if isinstance(one, types.FunctionType) and (one.__module__ or "").partition(".")[0] != "torch"
    ]
    verdict = _verdicts[id(code)] = any(map(_passes_create_graph, (code, *helpers)))
    weakref.finalize(code, _verdicts.pop, id(code), None)
    return verdict


def _passes_create_graph(code: types.CodeType) -> bool:
    """A call's keywords are among its function's constants."""
    return any(isinstance(one, tuple) and "create_graph" in one for one in code.co_consts)

"""One traced graph as AOTAutograd calls it, compiled anew for each set of sizes that it meets."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from cutline.torch import _private

from . import derivatives, tangents
from .settings import Settings
from .source import Source
from .specialization import Call, Specialization
from .symbols import Symbols

# The sets of sizes whose kernels stay loaded. The kernels of others come back from the disk's cache.
_MOST_SPECIALIZATIONS = 256
_SPARE_SLOTS = 16


class _ForwardRecord(int):
    """What backward must know besides the saved tensors. AOTAutograd carries it across as a saved size."""

    code: Specialization
    call: Call
    # Saved tensors for which there was no slot.
    overflow: list[torch.Tensor]


class CompiledStep:
    """Each pass empties the list that it is given, so that a tensor is freed as soon as it is dead."""

    def __init__(self, source: Source, settings: Settings) -> None:
        symbols = self._symbols = Symbols(source.module)
        self._may_lack_tangents = tangents.may_be_absent(source.module)
        # Planning edits the graph for a moment.
        one_at_a_time = threading.Lock()

        @functools.lru_cache(_MOST_SPECIALIZATIONS)
        def specialize(values: tuple[Any, ...]) -> Specialization:
            sizes = dict(zip(symbols.hints, values, strict=True))
            with one_at_a_time:
                return Specialization(source, settings, sizes)

        self._specialize = specialize
        first = specialize(tuple(symbols.hints.values()))
        # The code for every call, if no size can change.
        self.only = None if symbols.hints else first
        # AOTAutograd wants the same number of saved tensors at all sizes. Spare slots hold an empty one.
        self._slots = first.saved_count + (first.saved_count // 2 + _SPARE_SLOTS if symbols.hints else 0)
        # With the link to the inputs.
        self.saved_count = self._slots + 1

    def infer(self, args: list[Any]) -> list[Any]:
        return self._specialize(self._symbols.read(args)).forward(args)[0]

    def forward(self, args: list[Any]) -> list[Any]:
        if self._may_lack_tangents:
            _private.keep_absent_tangents()
        record, inputs = _ForwardRecord(), [*args]
        record.code = code = self._specialize(self._symbols.read(args))
        outputs, saved, record.call = code.forward(args)
        link = derivatives.link_to(inputs, saved)
        record.overflow = saved[self._slots :]
        if len(saved) < self._slots:
            saved += [torch.empty(0, dtype=torch.uint8, device="cpu")] * (self._slots - len(saved))
        return [*outputs, *saved[: self._slots], link, record]

    def backward(self, args: list[Any]) -> list[Any]:
        record: _ForwardRecord = args[0]
        saved, given = args[1 : 1 + min(self._slots, record.code.saved_count)], args[1 + self.saved_count :]
        args.clear()
        saved += record.overflow
        retain = _private.backward_keeps_graph()
        if not retain:
            record.overflow = []
        return record.code.backward(saved, given, record.call, retain)

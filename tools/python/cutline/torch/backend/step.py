"""One traced graph as AOTAutograd calls it, compiled anew for each set of sizes that it meets."""

from __future__ import annotations

import functools
import threading
from collections.abc import Collection
from typing import Any

import torch
from torch import fx

from cutline.torch import _private

from .settings import Settings
from .specialization import Specialization
from .symbols import Symbols

# The sets of sizes whose kernels stay loaded. The kernels of others come back from the disk's cache.
_MOST_SPECIALIZATIONS = 256
_SPARE_SLOTS = 16


class _Ticket(int):
    """What backward must know besides the saved tensors. AOTAutograd carries it across as a saved size."""

    code: Specialization
    seed: int
    # Saved tensors for which there was no slot.
    overflow: list[torch.Tensor]


class CompiledStep:
    """Each pass empties the list that it is given, so that a tensor is freed as soon as it is dead."""

    def __init__(
        self,
        module: fx.GraphModule,
        num_fwd_outputs: int,
        settings: Settings,
        parameters: Collection[int] = (),
    ) -> None:
        symbols = self._symbols = Symbols(module)
        # Planning edits the graph for a moment.
        one_at_a_time = threading.Lock()

        @functools.lru_cache(_MOST_SPECIALIZATIONS)
        def specialize(values: tuple[Any, ...]) -> Specialization:
            sizes = dict(zip(symbols.hints, values, strict=True))
            with one_at_a_time:
                return Specialization(module, num_fwd_outputs, settings, parameters, sizes)

        self._specialize = specialize
        first = specialize(tuple(symbols.hints.values()))
        # The code for every call, if no size can change.
        self.only = None if symbols.hints else first
        # AOTAutograd wants the same number of saved tensors at all sizes. Spare slots hold an empty one.
        self.slots = first.saved_count + (first.saved_count // 2 + _SPARE_SLOTS if symbols.hints else 0)

    def infer(self, args: list[Any]) -> list[Any]:
        code = self._specialize(self._symbols.read(args))
        return code.forward(args, code.draw_seed())[0]

    def forward(self, args: list[Any]) -> list[Any]:
        ticket = _Ticket()
        ticket.code = code = self._specialize(self._symbols.read(args))
        ticket.seed = code.draw_seed()
        outputs, saved = code.forward(args, ticket.seed)
        ticket.overflow = saved[self.slots :]
        if len(saved) < self.slots:
            saved += [torch.empty(0, device="cpu")] * (self.slots - len(saved))
        return [*outputs, *saved[: self.slots], ticket]

    def backward(self, args: list[Any]) -> list[Any]:
        ticket: _Ticket = args[0]
        saved, tangents = args[1 : 1 + min(self.slots, ticket.code.saved_count)], args[1 + self.slots :]
        args.clear()
        saved += ticket.overflow
        retain = _private.backward_keeps_graph()
        if not retain:
            ticket.overflow = []
        return ticket.code.backward(saved, tangents, ticket.seed, retain)

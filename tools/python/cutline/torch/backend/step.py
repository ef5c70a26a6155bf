"""One traced graph as AOTAutograd calls it, with a program for each set of sizes that it meets."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

import torch

from cutline.torch import _private_autograd, _private_memory
from cutline.torch.job.fixed import choose_once
from cutline.torch.job.ledger import ledger_of
from cutline.torch.job.timeline import Needs

from . import derivatives, foresight, recompiles, tangents
from .accumulation import Accumulator, can_add_into
from .homes import Unclaimed, homes_on
from .menu import Family, Menu
from .planning import Planner
from .recent import Recent
from .settings import Settings
from .source import Source
from .specialization import Call
from .symbols import Symbols

_SPARE_SLOTS = 16


class _ForwardRecord(int):
    """What backward must know besides the saved tensors. AOTAutograd carries it across as a saved size."""

    call: Call
    # Saved tensors for which there was no slot.
    overflow: list[torch.Tensor]


class CompiledStep:
    """Each pass empties the list that it is given, so that a tensor is freed as soon as it is dead."""

    def __init__(self, source: Source, settings: Settings) -> None:
        symbols = self._symbols = Symbols(source.module)
        self._may_lack_tangents = tangents.may_be_absent(source.module)
        self._budget, self._replays = settings.memory, settings.replays
        ledger = self._ledger = ledger_of(source.device)
        ledger.note_tracing()
        cut, lock = settings.cut_for(ledger.device), threading.RLock()
        # By whether PyTorch draws the random numbers.
        families = self._families = [
            Family(source, settings, ledger.device, Planner(source, cut, as_eager, lock))
            for as_eager in (False, True)
        ]
        self._homes = homes_on(ledger.device)
        self._fixed: weakref.WeakKeyDictionary[Menu, Needs] = weakref.WeakKeyDictionary()

        def menu_at(values: tuple[Any, ...], draws_as_eager: bool) -> tuple[Menu, bool]:
            menu = Menu(families[draws_as_eager], dict(zip(symbols.hints, values, strict=True)))
            return menu, not settings.report and ledger.is_negligible(menu.fastest, settings.memory)

        self._menu_at = Recent(menu_at, len(source.module.graph.nodes))
        # The ledger goes by the largest round that it has seen, and forgets one whose graphs are gone.
        self._largest: Menu | None = None
        first, is_negligible = self._menu_at(tuple(symbols.hints.values()), False)
        if not is_negligible:
            recompiles.allow_one_more()
        code = first.prepare(first.fastest) if ledger.is_small(first.fastest, settings.memory) else None
        # PyTorch's own kernels need AOTAutograd's wrappers, which turn autocast off and check custom ops.
        self.needs_wrappers = bool(symbols.hints) or not code or code.calls_pytorch or settings.replays
        # AOTAutograd wants the same number of saved tensors under all plans. Spare slots hold an empty one.
        self._slots = code.saved_count if code else first.most_saved()
        if symbols.hints or not is_negligible:
            self._slots += self._slots // 2 + _SPARE_SLOTS
        # With the link to the inputs.
        self.saved_count = self._slots + 1

    def infer(self, args: list[Any]) -> list[Any]:
        menu, is_negligible = self._menu_at(self._symbols.read(args), False)
        if is_negligible or self._is_captured():
            return menu.prepare(menu.fastest if is_negligible else self._fixed_plan(menu)).forward(args)[0]
        with self._ledger.inference(menu, self._budget) as (needs, make_room):
            return menu.prepare(needs).forward(args, make_room)[0]

    def run_forward(self, args: list[Any]) -> tuple[list[Any], list[torch.Tensor], Call]:
        """The outputs and the saved tensors."""
        menu, is_negligible = self._menu_at(self._symbols.read(args), foresight.state.draws_as_eager)
        if is_negligible:
            return menu.prepare(menu.fastest).forward(args)
        if self._is_captured():
            return menu.prepare(self._fixed_plan(menu)).forward(args)
        # A checkpoint runs forward twice, and wants the same tensors saved both times.
        if _private_memory.has_saved_tensor_hooks():
            needs = self._fixed_plan(menu)
            while not self._ledger.host.pin(needs.host, self._budget):
                # It has no plan that takes less, so the lower limit ends in a refusal.
                pass
            with self._ledger.outside_rounds(menu, needs, self._budget) as make_room:
                outputs, saved, call = menu.prepare(needs).forward(args, make_room)
            call.watch = functools.partial(self._ledger.outside_rounds, menu, needs, self._budget)
            return outputs, saved, call
        if menu.uncounted_calls > 0:
            menu.uncounted_calls -= 1
            return menu.prepare(menu.fastest).forward(args)
        if not self._largest or menu.fastest.peak >= self._largest.fastest.peak:
            self._largest = menu
        weights, homes, unclaimed = self._gradients_in_place(menu, args)
        with self._ledger.forward(menu, tuple(weights), self._budget, unclaimed) as (ticket, make_room):
            outputs, saved, call = menu.prepare(ticket.needs).forward(args, make_room)
        call.ticket, menu.uncounted_calls = ticket, ticket.calls_to_spare
        if ticket.is_tight:
            call.weights, call.homes, call.unclaimed_homes = weights, homes, unclaimed
            if not homes and self._ledger.device.type == "cuda":
                self._homes.note_added_to(weights.values(), ticket.round)
        return outputs, saved, call

    def _gradients_in_place(
        self, menu: Menu, args: list[Any]
    ) -> tuple[dict[str, Any], dict[str, torch.Tensor], Unclaimed]:
        """The weights whose gradients have a place already, the new places, and those of later graphs."""
        inputs = {name: args[place] for name, place in menu.weights.items()}
        if weights := {name: one for name, one in inputs.items() if can_add_into(one)}:
            return weights, {}, Unclaimed()
        homes, unclaimed = self._homes.claim(inputs)
        return {name: inputs[name] for name in homes}, homes, unclaimed

    def run_backward(
        self,
        saved: list[torch.Tensor],
        given: list[Any],
        call: Call,
        retain: bool,
        builds_graph: bool = False,
    ) -> list[Any]:
        if call.watch:
            with call.watch() as make_room:
                return call.code.backward(saved, given, call, retain, make_room)
        if not call.ticket:
            return call.code.backward(saved, given, call, retain)
        self._families[0].absent = self._families[1].absent = tangents.absent_among(given)
        call.unclaimed_homes.clear()
        homes, call.homes = call.homes, {}
        accumulator = Accumulator(call.weights, homes, retain or builds_graph or derivatives.has_batch(given))
        unplanned = (
            0 if call.ticket.needs.source is call.ticket.graph.fastest.source else accumulator.unplanned
        )
        ends_model = all(one is None or one.numel() <= 1 for one in given)
        with self._ledger.backward(call.ticket, retain, unplanned, ends_model) as make_room:
            return call.code.backward(saved, given, call, retain, make_room, accumulator or None)

    def forward(self, args: list[Any]) -> list[Any]:
        if self._may_lack_tangents:
            _private_autograd.keep_absent_tangents()
        record, inputs = _ForwardRecord(), [*args]
        outputs, saved, record.call = self.run_forward(args)
        link = derivatives.link_to(inputs, saved)
        record.overflow = saved[self._slots :]
        if len(saved) < self._slots:
            saved += [torch.empty(0, dtype=torch.uint8, device="cpu")] * (self._slots - len(saved))
        return [*outputs, *saved[: self._slots], link, record]

    def backward(self, args: list[Any]) -> list[Any]:
        record: _ForwardRecord = args[0]
        count = min(self._slots, record.call.code.saved_count)
        saved, given = args[1 : 1 + count], args[1 + self.saved_count :]
        args.clear()
        saved += record.overflow
        retain = _private_autograd.backward_keeps_graph()
        if not retain:
            record.overflow = []
        builds_graph = bool(record.call.weights) and _private_autograd.is_in_double_backward()
        return self.run_backward(saved, given, record.call, retain, builds_graph)

    def _is_captured(self) -> bool:
        return self._replays or (
            self._ledger.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        )

    def _fixed_plan(self, menu: Menu) -> Needs:
        if menu not in self._fixed:
            self._fixed[menu] = choose_once(
                self._ledger,
                self._budget,
                min(menu.options(None), key=lambda one: one.cost) if menu.fastest.host else menu.fastest,
                lambda: menu.options(None),
                menu.weight_bytes,
                menu.largest_tensors,
                is_checkpointed=not self._is_captured(),
            )
        return self._fixed[menu]

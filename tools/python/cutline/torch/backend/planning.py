"""From a joint FX graph to a plan, at any of its sizes."""

from __future__ import annotations

import functools
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import fx

from cutline import _core
from cutline.errors import UserError
from cutline.graph import Graph
from cutline.plan import CutOptions, Plan, parse_options
from cutline.torch import _private, fx_nodes
from cutline.torch.fx_graph import JointGraph, read_joint
from cutline.torch.tables import drop_oldest

from . import einsum, refusals
from .deferral import Recipe
from .outline import Outline
from .source import Source

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_MOST_SEARCHES = 16


@dataclass(frozen=True)
class Leeway:
    """What a plan may do beyond the graph as it was traced."""

    # The weights whose gradients are added in place.
    taken_early: tuple[str, ...] = ()
    # The inputs that backward reads only through copies, which may be offloaded.
    let_go: tuple[str, ...] = ()
    host_memory: int = 0


class Traced(Graph):
    """An outline at one set of sizes. It has a trace of its own only if a user asks a plan for its graph."""

    def __init__(
        self,
        outline: Outline,
        lock: threading.RLock,
        symbols: Mapping[str, int],
        copies: Mapping[str, int],
        leeway: Leeway,
    ) -> None:
        self.outline, self.leeway = outline, leeway
        self.workspaces, self.workspaces_in_pieces = dict[str, int](), dict[str, int]()
        self._lock, self._symbols, self._copies = lock, symbols, copies

    def borrowed(self) -> _core.Trace:
        """The outline's, for as long as the caller holds the lock."""
        trace = self.outline.trace_at(self._symbols, self._copies, self.leeway.let_go)
        trace.gradients_taken_early = [*self.leeway.taken_early]
        self.workspaces, self.workspaces_in_pieces = trace.workspaces, trace.workspaces_in_pieces
        return trace

    @functools.cached_property
    def _trace(self) -> _core.Trace:  # type: ignore[override]
        with self._lock:
            return self.borrowed().copy()


class Planner:
    """Its caller holds the lock, since it edits the graph for a moment."""

    def __init__(self, source: Source, cut: CutOptions, draws_as_eager: bool, lock: threading.RLock) -> None:
        self.lock = lock
        self._source, self.cut, self._draws_as_eager = source, cut, draws_as_eager
        # Ops that Cutline knows by name, but not on these types.
        self._refused: set[object] = set()
        self._copied_outputs: list[str] = []
        # By the outputs that they defer.
        self._outlines: dict[tuple[int, ...], list[Outline]] = defaultdict(list)
        self._searches: dict[object, list[_core.Offer]] = {}

    def fastest(self, symbols: Mapping[str, int], host_memory: int) -> tuple[Traced, Plan, dict[str, int]]:
        """Within the budgets that the options put on this graph by itself. Also gives its layout copies."""
        traced, plan = self._partition(symbols, {}, host_memory)
        copies = traced.outline.copies.under(plan, symbols)
        # Only a plan tells the layouts. Small copies are left to the slack, unless the peak is promised.
        least = 0 if self.cut.get("peak_memory") is not None else plan._plan.totals.peak_bytes // 32
        if max(copies.values(), default=0) > least:
            traced, plan = self._partition(symbols, copies, host_memory)
        return traced, plan, copies

    def for_tight_budgets(
        self,
        symbols: Mapping[str, int],
        copies: Mapping[str, int],
        deferred: Sequence[Recipe],
        leeway: Leeway,
    ) -> tuple[Traced, list[_core.Offer]]:
        """The choices that one search finds serve all sizes up to the same powers of two."""
        outline = self._outline(symbols, deferred)
        traced = Traced(outline, self.lock, symbols, copies, leeway)
        key = outline, leeway, *(int(abs(size) - 1).bit_length() for size in symbols.values())
        earlier = self._searches.pop(key, None)
        offers = self.searcher(traced).offers_like(earlier) if earlier else None
        if not offers:
            earlier = offers = self.searcher(traced).offers()
        if symbols and earlier:
            self._searches[key] = earlier
            drop_oldest(self._searches, _MOST_SEARCHES)
        return traced, offers

    def searcher(self, traced: Traced) -> _core.Search:
        """Never kept: it is large, and the budget on a CPU counts it."""
        return _core.Search(traced.borrowed(), self._options_for(traced))

    def _options_for(self, traced: Traced) -> _core.CutOptions:
        return parse_options(self.cut | {"host_memory": traced.leeway.host_memory})

    def _partition(
        self, symbols: Mapping[str, int], copies: Mapping[str, int], host_memory: int
    ) -> tuple[Traced, Plan]:
        while True:
            outline = self._outline(symbols, ())
            try:
                traced = Traced(outline, self.lock, symbols, copies, Leeway(host_memory=host_memory))
                plan, self._copied_outputs = _core.plan_step_again(
                    traced.borrowed(), self._options_for(traced), self._copied_outputs
                )
                return traced, Plan(traced, plan)
            except UserError as error:
                blamed = outline.joint.nodes.get(error.node or "")
                if blamed is None or _form_of(blamed) in self._refused:
                    raise
                self._refused.add(_form_of(blamed))
                self._outlines.clear()

    def _outline(self, symbols: Mapping[str, int], deferred: Sequence[Recipe]) -> Outline:
        known = self._outlines[tuple(one.position for one in deferred)]
        outline = next((one for one in known if one.fits(symbols)), None)
        if not outline:
            with einsum.as_aten(self._source.module):
                outline = Outline(self._source, self._read(symbols), deferred, symbols)
            known.append(outline)
        return outline

    def _read(self, symbols: Mapping[str, int]) -> JointGraph:
        source, refused, on_gpu = self._source, self._refused, self.cut["target"] == "cuda"
        return read_joint(
            source.module,
            source.num_fwd_outputs,
            opaque=lambda node: (
                _is_left_to_pytorch(node)
                or (self._draws_as_eager and fx_nodes.draws_from_generator(node))
                or (on_gpu and _is_on_cpu(node))
                or (bool(refused) and _form_of(node) in refused)
            ),
            stateful_random=False,
            parameters=source.parameters,
            symbols=symbols,
        )


def _form_of(node: fx.Node) -> object:
    values = [fx_nodes.value_of(one) for one in (node, *node.all_input_nodes)]
    return node.target, *(value.dtype for value in values if isinstance(value, torch.Tensor))


def _is_left_to_pytorch(node: fx.Node) -> bool:
    name = fx_nodes.op_name(node)
    if name.startswith("_scaled_dot_product") or refusals.may_be_refused(node):
        return True
    if fx_nodes.draws_from_generator(node):
        return not _core.knows_op(name) or node.kwargs.get("generator") is not None
    values = _private.tree_leaves([fx_nodes.value_of(one) for one in (node, *node.all_input_nodes)])
    return any(isinstance(value, torch.Tensor) and value.dtype in _FLOAT8 for value in values)


def _is_on_cpu(node: fx.Node) -> bool:
    """Beside a GPU's step, PyTorch computes these where they are, so that none is waited for."""
    values = [one for one in _private.tree_leaves(fx_nodes.value_of(node)) if isinstance(one, torch.Tensor)]
    return bool(values) and all(value.is_cpu for value in values)

"""A joint graph's plans at one set of sizes. Each is compiled when it is first chosen."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import torch
from torch import fx

from cutline import _core
from cutline.plan import Plan
from cutline.torch import _private, fx_nodes, progress
from cutline.torch.job import names
from cutline.torch.job.holes import Event
from cutline.torch.job.timeline import Needs

from .deferral import Recipe, find_recipes
from .external import Boundary
from .overwrites import storage_of
from .planning import Planner, Traced
from .settings import Settings
from .source import Source
from .specialization import Specialization


@dataclass(eq=False)
class _Item:
    traced: Traced
    offer: _core.Offer | None = None
    plan: Plan | None = None
    code: Specialization | None = None
    is_announced: bool = False


@dataclass
class Family:
    """What a graph's menus share."""

    source: Source
    settings: Settings
    device: torch.device
    planner: Planner
    # The tangents that its last backward lacked.
    absent: int = 0
    identity: object = field(default_factory=object)
    # As Menu.weights, which is the same at all sizes.
    weights: dict[str, int] | None = None

    @functools.cached_property
    def recipes(self) -> list[Recipe]:
        return find_recipes(self.source) if self.source.may_defer else []


class Menu:
    def __init__(self, shared: Family, symbols: Mapping[str, int]) -> None:
        self._shared, self._symbols, source = shared, symbols, shared.source
        with shared.planner.lock, progress.showing(f"planning {source.name}"):
            traced, plan, self._copies = shared.planner.fastest(symbols)
        self.family: Hashable = shared.identity
        self.name = source.name
        self._fastest = _Item(traced, plan=plan)
        self.fastest = Needs.of(plan._plan.totals, -1, self._fastest)
        # Readings cost a small step much of its time.
        self.uncounted_calls = 0
        self._options: dict[Hashable, list[Needs]] = {}

    @property
    def weights(self) -> dict[str, int]:
        """The inputs that get a gradient and that come as the script has them, with their positions."""
        if self._shared.weights is None:
            self._shared.weights = self._find_weights()
        return self._shared.weights

    def _find_weights(self) -> dict[str, int]:
        joint, device = self._fastest.traced.outline.joint, self._shared.device
        return {
            name: position
            for position, node in enumerate(fx_nodes.forward_inputs(self._shared.source.module))
            if (name := joint.names.get(node, "")) in joint.document["gradients"]
            and name not in joint.document.get("updates", ())
            and _private.position_of_argument(node) is not None
            and not Boundary(fx_nodes.value_of(node), device).is_needed
        }

    @functools.cached_property
    def weight_bytes(self) -> int:
        return names.parameter_bytes(self._fastest.traced.outline.joint)

    def most_saved(self) -> int:
        """A guess at how many tensors any of its plans saves."""
        document, plan = self._fastest.traced.outline.joint.document, self._plan_of(self._fastest)
        return len(document["inputs"]) + len(document["outputs"]) + len(plan.saved)

    def options(self, accumulates: Hashable) -> Sequence[Needs]:
        with self._shared.planner.lock:
            if accumulates not in self._options:
                with progress.showing(f"looking for leaner plans of {self.name}"):
                    self._options[accumulates] = self._search(cast("Sequence[str] | None", accumulates))
            return self._options[accumulates]

    def prepare(self, needs: Needs) -> Specialization:
        """For a plan that is to run."""
        item: _Item = needs.source
        if item.code and item.is_announced:
            return item.code
        with self._shared.planner.lock:
            if not item.is_announced:
                self._shared.settings.announce(self._plan_of(item), self._shared.device)
                item.is_announced = True
            return self._compiled(item)

    def allocations(self, needs: Needs, accumulates: Hashable, keeps_outputs: bool) -> list[Event]:
        with self._shared.planner.lock:
            return self._compiled(needs.source).allocations(
                self._shared.absent, bool(accumulates), keeps_outputs
            )

    def largest_tensors(self, needs: Needs) -> list[tuple[int, str]]:
        source, item = self._shared.source, needs.source
        outputs = {}
        for node, description in _private.joint_outputs(source.module.graph)[: source.num_fwd_outputs]:
            position = _private.position_of_result(description)
            if isinstance(node, fx.Node) and position is not None and position < len(source.result_names):
                outputs[storage_of(node)] = source.result_names[position]
        return names.largest_tensors(self._plan_of(item), item.traced.outline.joint, outputs)

    def _search(self, taken_early: Sequence[str] | None) -> list[Needs]:
        """None stands for plans that may neither add gradients in place nor defer an output."""
        recipes, planner = self._shared.recipes if taken_early is not None else [], self._shared.planner
        deferred = [one for one in recipes if one.is_worthwhile(self._symbols, self.fastest.peak)]
        traced, offers = planner.for_tight_budgets(self._symbols, self._copies, deferred, taken_early or ())
        if (peak := planner.cut.get("peak_memory")) is not None and peak != "none":
            own = self._plan_of(self._fastest).peak_bytes if peak == "min" else _core.parse_size(str(peak))
            offers = [offer for offer in offers if offer.totals.peak_bytes <= own]
        options = [Needs.of_offer(offer)._replace(source=_Item(traced, offer)) for offer in offers]
        best = min((one.cost for one in options), default=0)
        quickest = min((one.seconds for one in options), default=0.0)
        options = [one._replace(seconds=one.seconds - quickest) for one in options]
        return [*options, self.fastest._replace(cost=best - 1)]

    def _compiled(self, item: _Item) -> Specialization:
        shared = self._shared
        if not item.code:
            with progress.showing(f"compiling {self.name}"):
                item.code = Specialization(
                    shared.source,
                    shared.settings,
                    self._symbols,
                    item.traced,
                    self._plan_of(item),
                    shared.absent,
                )
        return item.code

    def _plan_of(self, item: _Item) -> Plan:
        if not item.plan:
            assert item.offer
            item.plan = Plan(item.traced, self._shared.planner.searcher(item.traced).plan_of(item.offer))
        return item.plan

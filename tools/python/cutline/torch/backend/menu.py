"""A joint graph's plans at one set of sizes. Each is compiled when it is first chosen."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import torch
from torch import fx

from cutline import _core
from cutline.plan import Plan
from cutline.torch import _private_joint, fx_nodes, marks, progress
from cutline.torch.job import names
from cutline.torch.job.holes import Event
from cutline.torch.job.ledger import ledger_of
from cutline.torch.job.timeline import Needs

from .deferral import Recipe, find_recipes
from .external import Boundary
from .layouts import bytes_of
from .overwrites import storage_of
from .planning import Leeway, Planner, Traced
from .settings import Settings
from .source import Source
from .specialization import Specialization

# Deferring surely pays for an output this many times as large as what it keeps, with this share of the
# fastest plan's peak. It may pay for one with that share of the leanest's.
_SURE_GAIN, _SURE_SHARE, _LEAST_SHARE = 1.5, 1 / 16, 1 / 64
# Above any plan's own cost. The script may hold an input that a plan lets go, so only a job that fits in no
# other way counts on that.
_LAST_RESORT = 1 << 240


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

    @property
    def host_memory(self) -> int:
        return ledger_of(self.device).host.limit_of(self.settings.memory)

    @functools.cached_property
    def offloads_by_itself(self) -> bool:
        """Whether its own budgets may use the host's memory, which the job's other graphs may need."""
        return self.settings.memory.host is not None or any(
            map(marks.offload_mark, self.source.module.graph.nodes)
        )


class Menu:
    def __init__(self, shared: Family, symbols: Mapping[str, int]) -> None:
        self._shared, self._symbols, source = shared, symbols, shared.source
        with shared.planner.lock, progress.showing(f"planning {source.name}"):
            host = ledger_of(shared.device).host
            host_memory = host.limit_under(shared.settings.memory.host) if shared.offloads_by_itself else 0
            traced, plan, self._copies = shared.planner.fastest(symbols, host_memory)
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
            and _private_joint.position_of_argument(node) is not None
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
        """None is for plans that may not accumulate in place, defer an output, or offload by choice."""
        host_memory = (
            self._fastest.traced.leeway.host_memory if accumulates is None else self._shared.host_memory
        )
        with self._shared.planner.lock:
            if (accumulates, host_memory) not in self._options:
                leeway = Leeway(cast("tuple[str, ...]", accumulates or ()), host_memory=host_memory)
                with progress.showing(f"looking for leaner plans of {self.name}"):
                    self._options[accumulates, host_memory] = self._search(leeway, accumulates is None)
            return self._options[accumulates, host_memory]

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
        for node, description in _private_joint.joint_outputs(source.module.graph)[: source.num_fwd_outputs]:
            position = _private_joint.position_of_result(description)
            if isinstance(node, fx.Node) and position is not None and position < len(source.result_names):
                outputs[storage_of(node)] = source.result_names[position]
        return names.largest_tensors(self._plan_of(item), item.traced.outline.joint, outputs)

    def _search(self, leeway: Leeway, is_plain: bool) -> list[Needs]:
        if is_plain:
            options = self._offers([], leeway)
        else:
            deferred, options = self._offers_with_deferral(leeway)
            options += self._offers_without_inputs(deferred, leeway)
        best = min((one.cost for one in options), default=0)
        quickest = min((one.seconds for one in options), default=0.0)
        options = [one._replace(seconds=one.seconds - quickest) for one in options]
        options.append(self.fastest._replace(cost=best - 1))
        least = min(one.host for one in options)
        return [one for one in options if one.host == least] if is_plain else options

    def _offers_with_deferral(self, leeway: Leeway) -> tuple[list[Recipe], list[Needs]]:
        """Where its gain is in doubt both ways are tried, so that a smaller batch never needs more."""
        sizes = [(one, *one.sizes(self._symbols)) for one in self._shared.recipes]
        sure = [
            one for one, made, kept in sizes if made > max(_SURE_GAIN * kept, _SURE_SHARE * self.fastest.peak)
        ]
        options = self._offers(sure, leeway)
        lean = min(one.peak for one in (*options, self.fastest))
        likely = [
            one for one, made, kept in sizes if one in sure or (kept < lean and made > _LEAST_SHARE * lean)
        ]
        more = self._offers(likely, leeway) if likely != sure else []
        return (likely, options + more) if any(one.peak < lean for one in more) else (sure, options)

    def _offers_without_inputs(self, deferred: Sequence[Recipe], leeway: Leeway) -> list[Needs]:
        """A block's input is all that it need save, and only a copy of that can be offloaded."""
        joint = self._fastest.traced.outline.joint
        inputs = [
            one["name"]
            for one in joint.document["inputs"]
            if one["role"] == "data" and one["name"] in self.weights
        ]
        if not inputs or not leeway.host_memory:
            return []
        freed = sum(bytes_of(fx_nodes.value_of(joint.nodes[name]), self._symbols) for name in inputs)
        options = self._offers(deferred, replace(leeway, let_go=(*inputs,)))
        # Any other breaks the mark on a copy, and so reads the input after all.
        least = min((one.source.offer.rank[0] for one in options), default=0)
        return [
            one._replace(saved=one.saved - freed, cost=one.cost + _LAST_RESORT)
            for one in options
            if one.source.offer.rank[0] == least and one.saved < freed
        ]

    def _offers(self, deferred: Sequence[Recipe], leeway: Leeway) -> list[Needs]:
        planner = self._shared.planner
        traced, offers = planner.for_tight_budgets(self._symbols, self._copies, deferred, leeway)
        if (peak := planner.cut.get("peak_memory")) is not None and peak != "none":
            own = self._plan_of(self._fastest).peak_bytes if peak == "min" else _core.parse_size(str(peak))
            offers = [offer for offer in offers if offer.totals.peak_bytes <= own]
        return [Needs.of_offer(offer)._replace(source=_Item(traced, offer)) for offer in offers]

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

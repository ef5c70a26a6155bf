"""A plan that must be chosen once and for all, before the job has been seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cutline.errors import BudgetError

from . import statement
from .budget import Budget
from .ledger import Ledger
from .timeline import Needs, leanest


def choose_once(
    ledger: Ledger,
    budget: Budget,
    fastest: Needs,
    options: Callable[[], Sequence[Needs]],
    weight_bytes: int,
    describe: Callable[[Needs], list[tuple[int, str]]],
    is_checkpointed: bool = False,
) -> Needs:
    """A graph gets the share of the room that its weights are of the job's."""
    if ledger.is_small(fastest, budget):
        return fastest
    meter, limit = ledger.meter, ledger.limit_of(budget)
    meter.is_stated = limit < meter.capacity
    meter.settle()
    level = meter.read().level
    account = statement.account(ledger.device, limit, level)
    held = account.holdings
    share = min(weight_bytes / max(held.weights, 1), 1)
    others = 1 / max(share, 1 / 64) - 1
    # Other graphs' gradients are there before this one's backward ends.
    base = level + held.state_to_come + int(max(held.trained - held.gradients, 0) * (1 - share))
    # Nothing keeps the allocator in hand here, and it may hold a quarter more than is in use.
    room = (limit - base) * 4 // 5

    def fits(needs: Needs) -> bool:
        held = needs.outputs if is_checkpointed else needs.saved
        return needs.peak + held * others <= room and not budget.is_min

    if fits(fastest):
        return fastest
    if fitting := [*filter(fits, options())]:
        return min(fitting, key=lambda one: one.cost)
    needs = leanest(options(), 0 if is_checkpointed else others)
    if base + needs.peak > limit:
        needs = leanest(options(), 0)
    # The rest of the base is a guess.
    if level + needs.peak > limit:
        least = base + needs.peak * 5 // 4 + meter.slack(needs.peak)
        raise BudgetError(statement.refusal(account, least, "the graph", describe(needs)))
    return needs

"""Why a job does not fit, and the least budget that it would."""

from __future__ import annotations

from cutline.errors import BudgetError

from . import statement
from .budget import in_mib
from .chooser import Chooser, NothingFits
from .forecast import Forecast
from .host import HostMemory
from .meters import Meter
from .recorder import Recorder
from .rounds import Graph
from .timeline import Kind


def refusal(
    cause: NothingFits,
    graph: Graph,
    account: statement.Account,
    chooser: Chooser,
    recorder: Recorder,
    meter: Meter,
    host: HostMemory,
) -> BudgetError:
    top, base = max(_leanest_tops(cause, graph, recorder, chooser.host_room))
    least = max(top, chooser.excesses.failure, chooser.limit) + account.holdings.state_to_come
    least += meter.overhead() + chooser.excesses.shortfall + meter.slack(least - base) * 3 // 2
    tensors = graph.largest_tensors(cause.needs)
    return BudgetError(statement.refusal(account, least, graph.name, tensors, host.explanation()))


def out_of_memory(error: Exception, graph: Graph, top: int, account: statement.Account) -> BudgetError:
    return BudgetError(
        f"{account.device} ran out of memory in {graph.name}, whose plan was to reach {in_mib(top)} of "
        f"{in_mib(account.limit)}. If other processes take a part of it, set `memory` to the rest. "
        f"The allocator said: {error}\n{statement.text(account)}"
    )


def _leanest_tops(cause: NothingFits, graph: Graph, recorder: Recorder, host: int) -> list[tuple[int, int]]:
    """Each with its base: of this call, and of each round of a step."""
    forecast, base = cause.forecast, cause.level - recorder.saved()
    tops = [(cause.level + cause.needs.peak, base)]
    first = recorder.round.keys[0][0] if recorder.round else graph.family
    rounds = [one for one in recorder.history.rounds() if one.keys[0][0] == first]
    # What the job has gained since this round last came, such as an optimizer's state, the others will meet.
    gained = max(forecast.base - forecast.past.base, 0) if forecast else 0
    start = next((i for i, one in enumerate(rounds) if forecast and one is forecast.past), 0)
    host += sum(one.host for one in recorder.round.choices) if recorder.round else 0
    for past in rounds[start:]:
        ahead = Forecast(past, [], past.graphs()[0] if recorder.round else graph, past.base + gained, host)
        top = ahead.top(ahead.leanest())
        tops.append((top, ahead.base))
        if not forecast and not recorder.round:
            tops.append((top - ahead.base + base, base))
        last = past.timeline.moments[-1]
        if last.kind is Kind.EAGER and last.is_exact:
            tops.append((past.base + last.outside + last.rise, ahead.base))
    return tops

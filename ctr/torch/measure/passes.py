"""The calls of each backward pass, with their sizes and the work of replaying them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ctr.torch.measure.accounting import Account, Lifetimes
from ctr.torch.measure.overhead import PassSizes, sizes_of
from ctr.torch.measure.trace import Mark, Trace, TraceEvent
from ctr.torch.measure.tracing import Tracer


class Work(NamedTuple):
    """For each call of a pass."""

    seconds: np.ndarray
    flops: np.ndarray
    operators: np.ndarray


@dataclass
class Pass:
    """One backward pass and the calls whose graph is there as it begins. The step itself is the first of them."""

    ids: list[str]
    names: list[str]
    parents: list[int]
    owners: list[int]
    """The call that each tape segment belongs to."""
    sizes: PassSizes
    sizes_accumulating: PassSizes | None
    """With the previous step's gradients still allocated, where that can happen."""
    replay: Work
    """What replaying each call takes, callees included. For the step, all since the pass before."""
    onward: Work
    """What a stretch takes to get from the beginning of each call to that of the next."""
    is_in_series: np.ndarray
    """Whether the call and its siblings can form stretches."""
    is_reversed: np.ndarray
    """Whether this pass uses what the call saved."""
    lingering: list[str]
    """The outermost calls whose graph this pass goes past and leaves in place."""

    def members(self, stretches: Iterable[tuple[str, str]]) -> Iterator[np.ndarray]:
        """The places of the calls that each stretch is made of, for those that lie in this pass."""
        places, parents = {call: place for place, call in enumerate(self.ids)}, np.array(self.parents)
        for first, last in stretches:
            if first in places and last in places:
                begin = places[first]
                yield begin + np.flatnonzero(parents[begin : places[last] + 1] == parents[begin])


class OperatorCosts:
    """The seconds and FLOPs of each operator and of each pass. Of two timings, the shorter one counts."""

    def __init__(self, tracer: Tracer, other: Tracer, counted: Trace) -> None:
        trace = tracer.trace
        mine, self.passes = self._seconds(tracer)
        theirs, passes = self._seconds(other)
        self.seconds = np.array([min(seconds, theirs.get(key, seconds)) for key, seconds in mine.items()])
        if len(passes) == len(self.passes):
            self.passes = list(map(min, passes, self.passes))
        self.flops = np.array([operator.flops for operator in trace.operators], dtype=float)
        totals = [counted.marks[span.stop].flops - counted.marks[span.start].flops for span in counted.passes()]
        self.pass_flops = np.resize(totals, len(self.passes))

    @staticmethod
    def _seconds(tracer: Tracer) -> tuple[dict[object, float], list[float]]:
        trace, at, counts = tracer.trace, tracer.meter.clock.seconds(), Counter[object]()
        operators: dict[object, float] = {}
        for operator in trace.operators:
            key = trace.calls[operator.call].id, operator.name
            counts[key] += 1
            operators[key, counts[key]] = at[operator.ended] - at[operator.began]
        return operators, [
            at[trace.marks[span.stop].stamp] - at[trace.marks[span.start].stamp] for span in trace.passes()
        ]

    def of_calls(self, account: Account) -> tuple[Work, Work]:
        """The `replay` and the `onward` work of a pass."""
        calls, onward = account.trace.calls, _onward(account)
        replay = self._work([[], *(calls[call].replayed for call in account.calls[1:])])
        return replay, self._work([onward.get(call, []) for call in account.calls])

    def _work(self, series: list[list[int]]) -> Work:
        """That of each of these series of operators."""
        seconds, flops = (np.array([costs[each].sum() for each in series]) for costs in (self.seconds, self.flops))
        return Work(seconds, flops, np.array(list(map(len, series))))


class NativeCosts(OperatorCosts):
    """A second run goes from the beginning of a call to its last saved tensor. Those count as its operators."""

    def __init__(self, tracer: Tracer, other: Tracer, counted: Trace) -> None:
        super().__init__(tracer, other, counted)
        self._runs = [(each.meter.clock.seconds(), _second_runs(each.trace)) for each in (tracer, other)]
        self._counted = _second_runs(counted)

    def of_calls(self, account: Account) -> tuple[Work, Work]:
        rows = np.zeros((3, len(account.calls)))
        for place, number in enumerate(account.calls[1:], 1):
            call = account.trace.calls[number].id
            runs = [(at, *found[call]) for at, found in self._runs if call in found]
            first, last, saves = self._counted.get(call, runs[0][1:])
            seconds = min(at[end.stamp] - at[begin.stamp] for at, begin, end, _ in runs)
            rows[:, place] = seconds, last.flops - first.flops, saves
        return Work(*rows), Work(*np.zeros_like(rows))


def _second_runs(trace: Trace) -> dict[str, tuple[Mark, Mark, int]]:
    """For each call, the marks at which that begins and ends, and how many tensors it saves."""
    saves, runs = [i for i, mark in enumerate(trace.marks) if mark.event is TraceEvent.PACK], {}
    for call in trace.calls[1:]:
        first, stop = bisect_left(saves, call.first_mark), bisect_left(saves, call.last_mark)
        last = saves[stop - 1] if first < stop else call.first_mark
        runs[call.id] = trace.marks[call.first_mark], trace.marks[last], stop - first
    return runs


def _onward(account: Account) -> dict[int, list[int]]:
    """The operators from each call to the next, as far as a saved tensor depends on them."""
    calls, onward = account.trace.calls, {}
    for caller, callees in account.siblings.items():
        needed = sorted(calls[caller].replayed)
        for call, following in pairwise(callees):
            first, stop = (bisect_left(needed, calls[each].first_operator) for each in (call, following))
            onward[call] = needed[first:stop]
    return onward


def pass_of(number: int, lifetimes: Lifetimes, accumulating: Lifetimes | None, costs: OperatorCosts) -> Pass:
    trace, span = lifetimes.trace, lifetimes.trace.passes()[number]
    account = Account(lifetimes, span)
    calls, position = [trace.calls[call] for call in account.calls], {call: i for i, call in enumerate(account.calls)}
    used = {call for save in account.unpacks.values() for call in account.outwards(account.owner(save))}
    replay, onward = costs.of_calls(account)
    replay.seconds[0], replay.flops[0] = costs.passes[number], costs.pass_flops[number]
    return Pass(
        ids=[call.id for call in calls],
        names=[call.name for call in calls],
        parents=[position.get(call.parent, -1) for call in calls],
        owners=[position[owner] for owner in account.owners],
        sizes=sizes_of(account),
        sizes_accumulating=sizes_of(Account(accumulating, span)) if accumulating else None,
        replay=replay,
        onward=onward,
        is_in_series=np.array([call.parent in account.siblings for call in calls]),
        is_reversed=np.array([call in used for call in account.calls]),
        lingering=[trace.calls[call].id for call in account.lingering],
    )

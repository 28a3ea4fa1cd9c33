"""The call tree of a backward pass, with its loops made of equal iterations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any

import numpy as np

import ctr
from ctr.torch.measure.survey import Survey
from ctr.torch.planning.costs import StepPrices
from ctr.torch.runtime.schedule import ModuleScheme, path_of

_FEWEST_ITERATIONS = 8
_LONG_LOOP = 100
_MOST_CALLS_OF_AN_ITERATION = 16


@dataclass(eq=False)
class _CallNode:
    """A call, or an *iteration*: the calls of one round of a loop, and the code before and between them."""

    fields: dict[str, Any]
    """As a tree file has them. `tape`, `overhead` and `cost` are lists by segment."""
    callees: list[_CallNode] = field(default_factory=list)
    is_iteration: bool = False
    loop: object = None
    """The same for the iterations of one loop."""

    def subtree(self) -> Iterator[_CallNode]:
        yield self
        for callee in self.callees:
            yield from callee.subtree()

    def shape(self) -> tuple[Any, ...]:
        """All that must be equal in the iterations of a loop. Their costs and overheads are made so."""
        sizes = (self.fields.get(name) for name in ("site", "checkpoint", "state", "fixed"))
        return *sizes, *self.fields["tape"], *(callee.shape() for callee in self.callees)


class StepTree:
    """The root is the step, whose first tape segment is all that is resident. The `alone` calls get no state."""

    def __init__(
        self,
        survey: Survey,
        costs: StepPrices,
        number: int,
        fixed: Mapping[str, str],
        alone: Collection[str],
        accumulating: bool,
    ) -> None:
        self._unit, nodes = costs.unit, _calls(survey, costs, number, fixed, accumulating)
        for node in nodes:
            if node.fields["id"] in alone:
                node.fields.pop("state", None)
        self._root = nodes[0]
        for node in reversed(nodes):
            _fold(node)
        self._nodes = {node.fields["id"]: node for node in self._root.subtree()}
        iterations = [node for node in self._nodes.values() if node.is_iteration]
        self.has_long_loop = len(iterations) >= _LONG_LOOP
        self._iteration_of = {call.fields["id"]: node for node in iterations for call in node.callees}
        callers = (node for node in nodes[1:] if _is_all_in_callees(node, costs.per_checkpoint))
        self._whole = {
            self._calls_from(*(n.callees[end].fields["id"] for end in (0, -1))): n.fields["id"] for n in callers
        }
        """The stretches that are no different from their caller being joint, which is simpler to tell and to follow."""
        self.flat = self._tree(repeats=False)

    def compact(self) -> ctr.Tree:
        """With the first iteration of each loop alone, and its `repeat`."""
        return self._tree(repeats=True)

    def _tree(self, repeats: bool) -> ctr.Tree:
        calls = list(_rows(self._root, {}, repeats))
        units = {"memory": "B", "cost": self._unit}
        return ctr.Tree.from_dict({"format": "ctr-tree/2", "units": units, "hold_checkpoints": True, "calls": calls})

    def __contains__(self, call: str) -> bool:
        return call in self._nodes

    def read(self, solved: ctr.Scheme) -> ModuleScheme:
        """A scheme of the flat tree, in terms of the modules' calls alone."""
        spans = {
            self._calls_from(*span): None for span in (*((call, call) for call in solved.joint), *solved.stretches)
        }
        calls = {span: caller for span, caller in self._whole.items() if (caller, caller) not in spans}
        joint = tuple(calls.get(span, span[0]) for span in spans if span[0] == span[1] or span in calls)
        return ModuleScheme(joint, tuple(span for span in spans if span[0] != span[1] and span not in calls))

    def _calls_from(self, first: str, last: str) -> tuple[str, str]:
        a, b = self._nodes[first], self._nodes[last]
        return (a.callees[0] if a.is_iteration else a).fields["id"], (b.callees[-1] if b.is_iteration else b).fields[
            "id"
        ]

    def peak(self, scheme: ModuleScheme) -> int:
        """Under as much of the scheme as lies in this pass."""
        joint, stretches = [call for call in scheme.joint if call in self], []
        for first, last in scheme.stretches:
            if first in self and last in self:
                a, b = self._iteration_of.get(first), self._iteration_of.get(last)
                if a is not b:
                    stretches.append((a.fields["id"] if a else first, b.fields["id"] if b else last))
                elif a is not None and self._calls_from(a.fields["id"], a.fields["id"]) == (first, last):
                    joint.append(a.fields["id"])
                else:
                    stretches.append((first, last))
        return int(ctr.replay(self.flat, ctr.Scheme(joint, stretches=stretches)).peak)


def _calls(
    survey: Survey, costs: StepPrices, number: int, fixed: Mapping[str, str], accumulating: bool
) -> list[_CallNode]:
    entry = survey.passes[number]
    sizes = entry.sizes_accumulating if accumulating and entry.sizes_accumulating else entry.sizes
    overheads = sizes.overhead(lingers=any(fixed.get(call) != "joint" for call in entry.lingering))
    nodes = [
        _CallNode({"id": label, "name": name, "tape": [], "overhead": []})
        for label, name in zip(entry.ids, entry.names, strict=True)
    ]
    for owner, tape, overhead in zip(entry.owners, sizes.tape.tolist(), overheads.tolist(), strict=True):
        nodes[owner].fields["tape"].append(tape)
        nodes[owner].fields["overhead"].append(overhead)
    nodes[0].fields["tape"][0] += survey.footprint.resident + accumulating * survey.footprint.gradients

    # A tree has no cost that only a joint call pays. So each call's total is raised to include its own checkpoint,
    # and its caller's own cost gives way by as much as it can. What a call computes beyond what its own replay needs
    # is the cost of the segment after it.
    wanted, onward = costs.recomputation(survey, number)
    if survey.is_native:  # What a call that stays split would pay for itself must not raise its caller's cost.
        is_free = np.array([fixed.get(call) != "split" for call in entry.ids])
        wanted = wanted - costs.per_checkpoint * (costs.is_tied | ~is_free)
    # A call that saves only its inputs has no checkpoint of its own to pay for, but a stretch from it has one.
    onward = onward + costs.per_checkpoint * ((entry.replay.operators == 0) & (entry.onward.operators > 0))
    totals, between = [0] * len(nodes), [list[int]() for _ in nodes]
    for place in reversed(range(len(nodes))):
        node, parent = nodes[place], entry.parents[place]
        own, later = max(round(wanted[place]) - totals[place], 1), between[place][::-1]
        whole = max(sum(later), own)
        later = [cost * own // whole for cost in later]
        node.fields["cost"] = [own - sum(later), *later]
        totals[place] += own
        node.callees.reverse()
        if place:
            nodes[parent].callees.append(node)
            totals[parent] += totals[place]
            between[parent].append(max(round(onward[place]) - totals[place], 0))
            node.fields |= {"site": path_of(entry.ids[place]), "result": int(sizes.result[place])}
            node.fields["checkpoint"] = int(sizes.checkpoint[place]) + costs.surcharge
            if entry.is_in_series[place]:
                node.fields["state"] = int(sizes.state[place]) + costs.surcharge
            if entry.ids[place] in fixed:
                node.fields["fixed"] = fixed[entry.ids[place]]
    if costs.is_tied:
        _add_checkpoint_costs(nodes, costs.per_checkpoint)
    return nodes


def _add_checkpoint_costs(nodes: list[_CallNode], cost: int) -> None:
    """A leaf for each module that may be joint, as the step's last calls. Their ids are no module's."""
    calls = Counter(node.fields["site"] for node in nodes[1:] if "fixed" not in node.fields)
    for site, count in calls.items():
        fields = {"id": f"checkpoint of {site}", "name": "checkpoint", "site": site, "checkpoint": 0, "result": 0}
        nodes[0].callees.append(_CallNode(fields | {"tape": [0], "overhead": [0], "cost": [count * cost]}))
        for name in ("tape", "overhead", "cost"):
            nodes[0].fields[name].append(0)


def _is_all_in_callees(call: _CallNode, per_checkpoint: int) -> bool:
    fields = call.fields
    if len(call.callees) < 2 or "fixed" in fields or fields["checkpoint"] > call.callees[0].fields.get("state", -1):
        return False
    own_cost = fields["cost"][0] + fields["cost"][-1] - per_checkpoint
    return not (fields["tape"][0] or fields["tape"][-1]) and own_cost <= len(call.callees)  # Each costs 1 or more.


def _loops(caller: _CallNode) -> Iterator[tuple[int, int, int]]:
    """The first callee of each loop, the calls of an iteration, and the number of those.

    None begins at the very first callee, since the segment before that is no part of any iteration.
    """
    kinds: dict[object, int] = {}
    shapes = [
        kinds.setdefault((callee.shape(), lead) if _can_repeat(callee) else callee, len(kinds))
        for callee, lead in zip(caller.callees, caller.fields["tape"], strict=False)
    ]
    first = 1
    while first < len(shapes):
        for period in range(1, _MOST_CALLS_OF_AN_ITERATION + 1):
            stop = first + period
            while stop < len(shapes) and shapes[stop] == shapes[stop - period]:
                stop += 1
            if (count := (stop - first) // period) >= _FEWEST_ITERATIONS:
                yield first, period, count
                first += period * count - 1
                break
        first += 1


def _can_repeat(call: _CallNode) -> bool:
    return "state" in call.fields and call.fields.get("fixed") != "split"


def _fold(caller: _CallNode) -> None:
    """Put iterations in the place of each loop's calls. Nothing lies between two of them."""
    if len(caller.callees) <= _FEWEST_ITERATIONS:
        return
    for first, period, count in reversed(list(_loops(caller))):
        stop = first + period * count
        iterations = [_iteration(caller, begin, begin + period) for begin in range(first, stop, period)]
        caller.callees[first:stop] = iterations
        for name in ("tape", "overhead", "cost"):
            caller.fields[name][first:stop] = [0] * count
        _make_equal(iterations)


def _iteration(caller: _CallNode, first: int, stop: int) -> _CallNode:
    """A stretch begins with its first call. The segment before that stays, and so counts as part of the state."""
    calls = caller.callees[first:stop]
    fields: dict[str, Any] = {name: [*caller.fields[name][first:stop], 0] for name in ("tape", "overhead", "cost")}
    fields["state"] = fields["checkpoint"] = fields["tape"][0] + calls[0].fields["state"]
    fields |= {"id": f"from {calls[0].fields['id']}", "name": "iteration", "site": f"from {calls[0].fields['site']}"}
    return _CallNode(fields | {"result": calls[-1].fields["result"]}, calls, is_iteration=True)


def _make_equal(iterations: Sequence[_CallNode]) -> None:
    for counterparts in zip(*(iteration.subtree() for iteration in iterations), strict=True):
        for name, combine in (("overhead", max), ("cost", median_low)):
            common = list(map(combine, zip(*(node.fields[name] for node in counterparts), strict=True)))
            for node in counterparts:
                node.fields[name] = common
        result = max(node.fields["result"] for node in counterparts)
        for node in counterparts:
            node.fields["result"] = result
    for iteration in iterations:
        iteration.loop = iterations[0].fields["id"]


def _rows(node: _CallNode, more: dict[str, Any], repeats: bool) -> Iterator[dict[str, Any]]:
    runs: list[list[int]] = []
    for place, callee in enumerate(node.callees):
        if repeats and runs and callee.loop is not None and callee.loop == node.callees[place - 1].loop:
            runs[-1].append(place)
        else:
            runs.append([place])
    segments = [*(run[0] for run in runs), len(node.callees)]
    yield node.fields | more | {name: [node.fields[name][s] for s in segments] for name in ("tape", "overhead", "cost")}
    for run in runs:
        repeat = {"repeat": len(run)} if len(run) > 1 else {}
        yield from _rows(node.callees[run[0]], {"parent": node.fields["id"], **repeat}, repeats)

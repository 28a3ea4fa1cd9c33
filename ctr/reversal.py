"""The replay: what a scheme does, action by action. Only this module states a peak or a cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from ctr.bulk import paused_gc
from ctr.scheme import Choice, Scheme
from ctr.tree import Tree, as_tree

if TYPE_CHECKING:
    import networkx as nx


class Kind(StrEnum):
    RECORD = "record"
    """Start a call, taping, and pay its cost."""
    PUSH = "push"
    """Put one tape segment on the stack."""
    STORE_ARGUMENTS = "store arguments"
    RUN = "run"
    """Start a call without taping, and pay its cost."""
    STORE_RESULT = "store result"
    RESTORE_RESULT = "restore result"
    """Use a stored result in place of a run."""
    FREE_RESULT = "free result"
    RESTORE_ARGUMENTS = "restore arguments"
    FREE_ARGUMENTS = "free arguments"
    REVERSE = "reverse"
    """Interpret one tape segment, with its overhead, and pop it."""


class Action(NamedTuple):
    kind: Kind
    call: str
    segment: int | None
    memory: float
    """In use once the action is done; for REVERSE, while it lasts."""
    cost: float
    """Paid so far."""


Step = tuple[Kind, int, int | None, int, int]
"""An Action with the call's number, in ticks."""


@dataclass(frozen=True)
class Replay:
    peak: float
    cost: float
    extra_cost: float
    """The cost beyond one run of the program."""

    @staticmethod
    def from_ticks(tree: Tree, peak: int, extra: int) -> Replay:
        return Replay(tree.as_memory(peak), tree.as_cost(tree.total_cost[0] + extra), tree.as_cost(extra))


def replay(tree: Tree | nx.DiGraph, scheme: Scheme) -> Replay:
    """The exact peak and cost of a scheme, in time linear in the tree."""
    tree = as_tree(tree)
    return Replay.from_ticks(tree, *measure(tree, scheme.to_choice(tree)))


def actions(tree: Tree | nx.DiGraph, scheme: Scheme) -> Iterator[Action]:
    """Everything that the reversal does, in order, with each run of each call spelt out."""
    tree = as_tree(tree)
    return (
        Action(kind, tree.ids[call], segment, tree.as_memory(memory), tree.as_cost(cost))
        for kind, call, segment, memory, cost in steps(tree, scheme.to_choice(tree), fold_runs=False)
    )


@paused_gc()
def measure(tree: Tree, choice: Choice) -> tuple[int, int]:
    """The peak and the extra cost, in ticks."""
    peak = cost = 0
    for _, _, _, memory, cost in steps(tree, choice):  # noqa: B007 (the last cost is the total)
        if memory > peak:
            peak = memory
    return peak, cost - tree.total_cost[0]


def steps(tree: Tree, choice: Choice, fold_runs: bool = True) -> Iterator[Step]:
    """The reversal as a stack machine runs it.

    Nested joint calls run their subtrees again and again, up to calls x depth runs in all. With `fold_runs`, one RUN
    stands for a joint call's whole subtree, and only the storing and freeing of results inside it is listed.
    """
    callees, tape, overhead, checkpoint = tree.callees, tree.tape, tree.overhead, tree.checkpoint
    joint, runs = set(choice.joint), _Runs(tree, choice)
    run = runs.folded if fold_runs else runs.spelt_out
    record, push, reverse = Kind.RECORD, Kind.PUSH, Kind.REVERSE
    stack: list[tuple[int, int]] = []  # (call, tape segment), or (call, one of the two marks)
    stored_checkpoint, held_checkpoint = -1, -2
    memory = cost = 0
    recorded = 0
    while True:
        unfinished = [(recorded, 0)]
        while unfinished:
            call, segment = entry = unfinished.pop()
            if not segment:
                cost += tree.cost[call]
                yield record, call, None, memory, cost
            stack.append(entry)
            memory += tape[call][segment]
            yield push, call, segment, memory, cost
            if segment < len(callees[call]):
                callee = callees[call][segment]
                unfinished.append((call, segment + 1))
                if callee not in joint:
                    unfinished.append((callee, 0))
                    continue
                stack.append((callee, stored_checkpoint))
                memory += checkpoint[callee]
                yield Kind.STORE_ARGUMENTS, callee, None, memory, cost
                for kind, inner, grown, paid in run(callee, first=not recorded):
                    memory += grown
                    cost += paid
                    yield kind, inner, None, memory, cost

        while stack:
            call, segment = stack.pop()
            if segment >= 0:
                yield reverse, call, segment, memory + overhead[call][segment], cost
                memory -= tape[call][segment]
                continue
            if segment == stored_checkpoint:
                yield Kind.RESTORE_ARGUMENTS, call, None, memory, cost
            if segment == stored_checkpoint and tree.hold_checkpoints:
                stack.append((call, held_checkpoint))
            else:
                memory -= checkpoint[call]
                yield Kind.FREE_ARGUMENTS, call, None, memory, cost
            if segment == stored_checkpoint:
                recorded = call
                break
        else:
            return


def stored_results(tree: Tree, choice: Choice) -> dict[int, tuple[int, int]]:
    """The chosen results that are ever restored, each with the outermost and the innermost joint call around it.

    A result is stored when the outermost runs, and freed when the innermost does. So it is of use only if these
    differ, and no other stored result lies between the innermost and it.
    """
    if not choice.results:
        return {}
    joint, results = set(choice.joint), set(choice.results)
    outermost, innermost, shielded = [0] * len(tree), [0] * len(tree), [False] * len(tree)
    stored = {}
    for call in range(1, len(tree)):
        caller = tree.parent[call]
        outermost[call] = outermost[caller] or (call if call in joint else 0)
        innermost[call] = call if call in joint else innermost[caller]
        shielded[call] = call not in joint and (shielded[caller] or caller in stored)
        if call in results and outermost[call] != innermost[call] and not shielded[call]:
            stored[call] = (outermost[call], innermost[call])
    return stored


class _Runs:
    """Runs of joint calls, as (kind, call, change in memory, cost paid). `first` is the pass that records the root."""

    def __init__(self, tree: Tree, choice: Choice) -> None:
        self.tree = tree
        self.size: dict[int, int] = {}
        self.stored_in: dict[int, list[int]] = defaultdict(list)
        self.freed_in: dict[int, list[int]] = defaultdict(list)
        for call, (outermost, innermost) in stored_results(tree, choice).items():
            self.size[call] = tree.result[call] or 0
            self.stored_in[outermost].append(call)
            self.freed_in[innermost].append(call)
        self.rerun_cost = list(tree.cost) if self.size else tree.total_cost
        if self.size:
            for call in range(len(tree) - 1, 0, -1):
                if call not in self.size:
                    self.rerun_cost[tree.parent[call]] += self.rerun_cost[call]

    def folded(self, top: int, first: bool) -> Iterator[tuple[Kind, int, int, int]]:
        if first:
            yield Kind.RUN, top, 0, self.tree.total_cost[top]
            for call in self.stored_in.get(top, ()):
                yield Kind.STORE_RESULT, call, self.size[call], 0
            return
        if top not in self.size:
            yield Kind.RUN, top, 0, self.rerun_cost[top]
        for call in self.freed_in.get(top, ()):
            yield Kind.RESTORE_RESULT, call, 0, 0
            yield Kind.FREE_RESULT, call, -self.size[call], 0

    def spelt_out(self, top: int, first: bool) -> Iterator[tuple[Kind, int, int, int]]:
        freed = set(self.freed_in.get(top, ()))
        pending = [(top, False)]
        while pending:
            call, finished = pending.pop()
            if finished:
                yield Kind.STORE_RESULT, call, self.size[call], 0
            elif call in self.size and not first:
                yield Kind.RESTORE_RESULT, call, 0, 0
                if call in freed:
                    yield Kind.FREE_RESULT, call, -self.size[call], 0
            else:
                yield Kind.RUN, call, 0, self.tree.cost[call]
                if call in self.size:
                    pending.append((call, True))
                pending += [(callee, False) for callee in reversed(self.tree.callees[call])]

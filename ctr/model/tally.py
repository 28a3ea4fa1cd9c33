"""What a scheme does to each call of a tree, counted over all its copies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ctr._base.bulk import paused_gc
from ctr.model.choice import Choice
from ctr.model.part_replay import spans_of
from ctr.model.parts import Call, Part, Restarts, Stretch, Times, inner_first
from ctr.model.results import stored_results
from ctr.model.reversal import Kind, steps
from ctr.model.tree import CallTree
from ctr.model.views import WrittenOut, must_write_out, without_binomials


class Fate(NamedTuple):
    joint: bool
    stores_result: bool
    is_run: bool
    """Whether the call is visited before it is recorded."""


class Copies(NamedTuple):
    number: int
    least: int
    most: int
    """Visits of one of them before it is recorded."""

    def plus(self, other: Copies | None) -> Copies:
        if other is None:
            return self
        return Copies(self.number + other.number, min(self.least, other.least), max(self.most, other.most))


@dataclass(frozen=True)
class Tally:
    """Each list has an entry for each call."""

    fates: list[dict[Fate, Copies]]
    stretches: list[int]
    """How many begin at the call."""
    recomputed: list[int]
    """The cost that is added by its being joint, and by those stretches."""

    def joint(self, call: int) -> int:
        return sum(copies.number for fate, copies in self.fates[call].items() if fate.joint)

    def storing(self, call: int) -> int:
        return sum(copies.number for fate, copies in self.fates[call].items() if fate.stores_result)

    def add(self, call: int, fate: Fate, copies: Copies) -> None:
        self.fates[call][fate] = copies.plus(self.fates[call].get(fate))


@paused_gc()
def tally(tree: CallTree, choice: Choice) -> Tally:
    counts = Tally([{} for _ in tree.ids], [0] * len(tree), [0] * len(tree))
    if must_write_out(tree, choice):
        _count_calls(WrittenOut.of(tree, choice), counts)
    else:
        _count_parts(tree, without_binomials(tree, choice), counts)
    return counts


def _count_calls(plain: WrittenOut, counts: Tally) -> None:
    """Spelling out the runs would take calls x depth steps, so the visits are counted from the callers down."""
    tree, origin = plain.tree, plain.origin
    joint, stored = set(plain.choice.joint), set(stored_results(tree, plain.choice))
    visits = [0] * len(tree)
    for call, caller in enumerate(tree.parent):
        visits[call] = times = (1 if caller in stored else visits[caller]) + (call in joint)
        if call in plain.stretches:
            counts.stretches[origin[call]] += 1
        else:
            counts.add(origin[call], Fate(call in joint, call in stored, times > 0), Copies(1, times, times))
    paid = 0
    for kind, call, _, _, cost in steps(tree, plain.choice):
        if kind is Kind.RUN:
            counts.recomputed[origin[call]] += cost - paid
        paid = cost


def _count_parts(tree: CallTree, root: Part, counts: Tally) -> None:
    """From the root down, a part is met after all that use it. Its uses that are never run untaped are kept apart."""
    spans = spans_of(tree, root)
    uses: dict[Part, dict[bool, Copies]] = defaultdict(dict, {root: {False: Copies(1, 0, 0)}})
    for part in reversed(inner_first(root)):
        first, run = spans[part].first, spans[part].run
        for number, least, most in uses.pop(part).values():
            match part:
                case Call(call, _, joint):
                    counts.add(call, Fate(joint, False, joint or most > 0), Copies(number, least + joint, most + joint))
                    counts.recomputed[call] += number * run * joint
                case Stretch():
                    counts.stretches[first] += number
                    counts.recomputed[first] += number * run
                case Restarts(after, unit, count):
                    # The first stretch is over `after` alone, and each other ends some units before the part does.
                    others = (count - 1) * run - count * (count - 1) // 2 * spans[unit].run
                    counts.stretches[first] += number * count
                    counts.recomputed[first] += number * (spans[after].run + others)
            for inner, more in _uses_inside(part):
                used = Copies(number * more.number, least + more.least, most + more.most)
                uses[inner][used.most > 0] = used.plus(uses[inner].get(used.most > 0))


def _uses_inside(part: Part) -> Iterator[tuple[Part, Copies]]:
    """What one use of a part makes of those in it."""
    match part:
        case Times(unit, count):
            yield unit, Copies(count, 0, 0)
        case Restarts(after, unit, count):
            yield from ((after, Copies(1, count, count)), (unit, Copies(1, 0, 0)))
            if count > 1:
                yield unit, Copies(count - 1, 1, count - 1)
        case _:
            runs = int(isinstance(part, Stretch) or (isinstance(part, Call) and part.joint))
            yield from ((inner, Copies(1, runs, runs)) for inner in part.made_of)

"""The rules that a scheme must keep, whatever form it comes in."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.errors import InputError, quoted
from ctr.model.arrays import MODES, NO_STATE, SPLIT, sums_before
from ctr.model.scheme.ranges import Ends, first_crossing, outer_first
from ctr.model.tree import CallTree

GIVEN_TWICE = "a stretch that begins here is given twice"


def error(tree: CallTree, call: int, problem: str, field: str = "") -> InputError:
    return InputError(f"call {quoted(tree.ids[call])}{f', field {field!r}' if field else ''}: {problem}")


def against_fixed(tree: CallTree, call: int, field: str = "") -> InputError:
    problem = f"the tree has this call fixed as {MODES[tree.shape.fixed[call]]}"
    return error(tree, call, problem if call else "the root is always split", field)


def no_result(tree: CallTree, call: int, field: str = "") -> InputError:
    return error(tree, call, "the tree gives this call no result size", field)


def no_disk(tree: CallTree, call: int, field: str = "") -> InputError:
    return error(tree, call, "the scheme puts it on a disk, but the tree's 'storage' has no 'disk'", field)


def check_spilled(tree: CallTree, call: int, segment: int, field: str = "tape_on_disk") -> None:
    if not tree.storage.has_disk:
        raise no_disk(tree, call, field)
    if segment >= (count := int(tree.shape.first_segment[call + 1] - tree.shape.first_segment[call])):
        raise error(tree, call, f"it has {count:,} tape segment(s), so none has the number {segment:,}", field)


def wrong_length(tree: CallTree, call: int, length: int) -> InputError:
    return error(tree, call, f"it makes {tree.places[call][-1]:,} call(s), but the part inside it covers {length:,}")


def check_ends(tree: CallTree, first: NDArray[Any], last: NDArray[Any], field: str = "") -> None:
    """Check that stretches may lie between these siblings."""
    for call in first[(tree.summable[1] == NO_STATE)[first]][:1]:
        raise error(tree, call, "a stretch begins here, but the tree gives this call no 'state'", field)
    if len(first) and (is_split := tree.shape.fixed == SPLIT).any():
        before = sums_before(tree.shape, is_split.astype(np.int64))
        for call in first[before[last] + is_split[last] > before[first]][:1]:
            while not is_split[call]:
                call = tree.shape.end[call]
            raise error(tree, call, "it is inside a stretch, but the tree has it fixed as split", field)


def check_stretches(tree: CallTree, stretches: Collection[Ends]) -> None:
    """Check stretches that a user has listed."""

    def bad(stretch: Any, problem: str) -> InputError:
        ending = f"its stretch ends at {quoted(tree.ids[last[stretch]])}, {problem}"
        return error(tree, first[stretch], ending if first[stretch] else "the root is in no stretch", "stretches")

    (first, last), parent = outer_first(stretches).T, tree.shape.parent
    for stretch in np.flatnonzero((first == 0) | (parent[first] != parent[last])):
        raise bad(stretch, "which has another caller")
    for stretch in np.flatnonzero(last < first + (tree.repeat_counts[first] == 1)):
        raise bad(stretch, "but a stretch is two or more calls in their order")
    if crossing := first_crossing(first, tree.shape.end[last]):
        other = " to ".join(quoted(tree.ids[ends[crossing[0]]]) for ends in (first, last))
        raise bad(crossing[1], f"and crosses the one from {other}")
    check_ends(tree, first, last, "stretches")

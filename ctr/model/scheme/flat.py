"""Between a scheme's two forms: parts, and the flat arrays that the stack machine takes."""

from __future__ import annotations

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.bulk import paused_gc
from ctr._base.kernels import run_kernel
from ctr.model.arrays import JOINT, NO_RESULT, SPLIT
from ctr.model.scheme import binomial, rules
from ctr.model.scheme.choice import Choice, Flat, OnDisk, flags, in_parts
from ctr.model.scheme.fold import labelled
from ctr.model.scheme.parts import (
    Binomial,
    Call,
    Checkpoint,
    Part,
    Restarts,
    Times,
    Written,
    inner_first,
    nested,
    series,
    times,
    uses_disk,
)
from ctr.model.scheme.ranges import RangeArray, first_crossing, is_among, outer_first
from ctr.model.storage import DISK, MEMORY
from ctr.model.terms import MAX_REPLAYED
from ctr.model.tree import CallTree

MOST_FOLDED = 1000
"""Up to this many calls and written items, folding a scheme's parts is quick whatever the loops."""
COPIES_PER_FOLD = 300
"""The compiled stack machine takes this many copies in the time that the fold takes for one call."""


def fold_work(tree: CallTree, root: Part | None) -> int:
    return len(tree) + sum(len(part.way) for part in (inner_first(root) if root else ()) if isinstance(part, Written))


def uses_machine(tree: CallTree, choice: Choice) -> bool:
    """Say whether the stack machine replays the choice. Stored results have no closed form over a loop."""
    if not tree.has_loops or choice.flat or choice.results:
        return True
    if (work := fold_work(tree, choice.parts)) <= MOST_FOLDED:
        return False
    is_compiled = object not in (tree.summable[0].tape.dtype, tree.costs.own.dtype)
    return tree.unrolled_calls <= min(MAX_REPLAYED, work * (COPIES_PER_FOLD if is_compiled else 10))


def as_choice(tree: CallTree, root: Part) -> Choice:
    """Lay parts over a tree, and check that they are a scheme for it."""
    if not uses_machine(tree, Choice(parts=root)):
        return in_parts(labelled(tree, root))
    flat = _laid_out(tree, root)
    if not tree.has_loops:
        return in_lists(tree, flat)
    joint, results = (_calls_of(flat.copies.origin[:-1][chosen], len(tree)) for chosen in (flat.joint, flat.results))
    return Choice(joint, results, parts=root, flat=flat)


def in_lists(tree: CallTree, flat: Flat) -> Choice:
    """The tree has no loops, so its calls are the copies."""
    joint, results = (_calls_of(np.flatnonzero(chosen), len(tree)) for chosen in (flat.joint, flat.results))
    ends, disk, (shape, calls) = np.column_stack([flat.first, flat.last]), OnDisk(), (tree.shape, len(tree))
    if len(flat.on_disk):
        segments = np.sort(np.append(shape.first_segment[:-1], shape.segment_after)[flat.spilled]).tolist()
        disk = OnDisk(np.flatnonzero(flat.on_disk[:calls]).tolist(), RangeArray(ends[flat.on_disk[calls:]]), segments)
    return Choice(joint, results, RangeArray(ends), disk=disk)


def _calls_of(origins: NDArray[Any], calls: int) -> Sequence[int]:
    """Each call is listed once. A list would take five times the memory."""
    is_chosen = np.zeros(calls, bool)
    is_chosen[origins] = True
    return array("q", np.flatnonzero(is_chosen).astype(np.int64).tobytes())


def as_flat(tree: CallTree, choice: Choice) -> Flat:
    if choice.flat:
        return choice.flat
    if choice.parts or (tree.has_loops and (choice.stretches or choice.disk)):
        return _laid_out(tree, as_parts(tree, choice))
    joint, results = flags(choice.joint, len(tree)), flags(choice.results, len(tree))
    if tree.has_loops:
        joint, results = joint[tree.unrolled.origin[:-1]], results[tree.unrolled.origin[:-1]]
    ends, on_disk, spilled = outer_first(choice.stretches), _NO_FLAGS, _NO_FLAGS
    if disk := choice.disk:
        by_segment, shape = flags(disk.segments, len(tree.sizes.tape)), tree.shape
        on_disk = np.append(flags(disk.joint, len(tree)), is_among(ends, outer_first(disk.stretches)))
        spilled = by_segment[np.append(shape.first_segment[:-1], shape.segment_after)]
        spilled[len(tree)] = False  # Nothing follows the root.
    return _flat(tree, joint, results, ends[:, 0].copy(), ends[:, 1].copy(), on_disk, spilled)


def _flat(tree: CallTree, joint: Any, results: Any, first: Any, last: Any, on_disk: Any, spilled: Any) -> Flat:
    if len(on_disk) and tree.hold_checkpoints:  # What a held snapshot serves is in no place.
        on_disk[first] = on_disk[len(joint) + 1 + np.flatnonzero(first[1:] == first[:-1])] = False
    run = np.zeros(len(first), tree.costs.total.dtype)
    flat = Flat(tree.unrolled, joint, results, first, last, run, on_disk, spilled)
    if len(run):
        run_kernel(_cost_runs, len(joint), flat, tree.copy_offset, tree.cost_before, tree.costs.total)
    return flat


def _cost_runs(flat: Flat, offset: Any, cost_before: Any, total: Any) -> None:
    origin, size = flat.copies.origin, flat.copies.size
    for stretch in range(len(flat.run)):
        first, last = flat.first[stretch], flat.last[stretch]
        a, b, caller = origin[first], origin[last], flat.copies.parent[first]
        begin = cost_before[a] + (first - caller - offset[a]) // size[a] * total[a]
        flat.run[stretch] = cost_before[b] + ((last - caller - offset[b]) // size[b] + 1) * total[b] - begin


def _laid_out(tree: CallTree, root: Part) -> Flat:
    """From the root down, each part is met once, with all the slots at which it stands."""
    copies, fixed = tree.unrolled, tree.shape.fixed
    origin = copies.origin[:-1]
    joint, results, is_named = np.zeros((3, len(origin)), bool)
    uses, stretches = defaultdict(list, {root: [np.zeros(1, np.int32)]}), [np.zeros((0, 2), np.int32)]
    if not isinstance(root, Call):
        raise rules.against_fixed(tree, 0)
    parts, written = inner_first(root), stretches[:1]
    spilled = np.zeros(2 * len(origin), bool) if any(map(uses_disk, parts)) else _NO_FLAGS
    for part in reversed(parts):
        if part not in uses:
            continue
        slots = np.concatenate(uses.pop(part))
        if isinstance(part, Call):
            calls = copies.siblings[slots]
            is_named[calls], results[calls] = True, part.result
            if part.inside:
                slots = copies.first_slot[calls]
                for call in calls[copies.first_slot[calls + 1] - slots != np.int64(part.inside.length)][:1]:
                    raise rules.wrong_length(tree, origin[call], part.inside.length)
                uses[part.inside].append(slots)
            if part.spilled:
                _spill(tree, calls, np.array([*part.spilled]), spilled)
            continue
        inner, cuts = _layout(part)
        for each, offsets in inner:
            uses[each].append(np.add.outer(slots, offsets, dtype=np.int32).ravel())
        if len(cuts):
            ends = np.column_stack([cuts[:, 0], cuts[:, 0] + cuts[:, 1] - 1])
            stretches.append(copies.siblings[np.add.outer(slots, ends, dtype=np.int32)].reshape(-1, 2))
            if uses_disk(part):
                chosen = part.on_disk if isinstance(part, Written) else [0]
                written.append(stretches[-1].reshape(len(slots), -1, 2)[:, chosen].reshape(-1, 2))

    first, last = outer_first(np.concatenate(stretches)).T
    del stretches
    for copy in first[1:][(first[1:] == first[:-1]) & (last[1:] == last[:-1])]:
        raise rules.error(tree, origin[copy], rules.GIVEN_TWICE)
    joint[first[is_single := first == last]] = True
    first, last = first[~is_single], last[~is_single]
    rules.check_ends(tree, origin[first], origin[last])
    if crossing := first_crossing(first, last + copies.size[origin[last]]):
        raise rules.error(tree, origin[first[crossing[1]]], "a stretch that begins here crosses another")
    if fixed[1:].any():
        mode = fixed[origin]
        for copy in np.flatnonzero(np.where(joint, mode == SPLIT, is_named & (mode == JOINT))):
            raise rules.against_fixed(tree, origin[copy])
        joint |= mode == JOINT
    for call in origin[results][tree.sizes.result[origin[results]] == NO_RESULT]:
        raise rules.no_result(tree, call)
    on_disk, ends = _NO_FLAGS, np.concatenate(written)
    if len(spilled):
        for call in origin[ends[:1, 0]] if not tree.storage.has_disk else ():
            raise rules.no_disk(tree, call)
        single = flags(ends[ends[:, 0] == ends[:, 1], 0], len(origin))
        on_disk = np.append(single, is_among(np.column_stack([first, last]), ends))
    return _flat(tree, joint, results, first, last, on_disk, spilled)


def _spill(tree: CallTree, copies: NDArray[Any], segments: NDArray[Any], spilled: NDArray[np.bool_]) -> None:
    """Mark these segments of each of the copies."""
    shape, unrolled = tree.shape, tree.unrolled
    calls = unrolled.origin[copies]
    with_fewest = calls[(shape.first_segment[calls + 1] - shape.first_segment[calls]).argmin()]
    rules.check_spilled(tree, with_fewest, int(segments.max()))
    spilled[copies] = 0 in segments
    # Any other segment follows the last copy of a callee.
    callees = tree.callee_before[np.add.outer(shape.first_segment[calls], segments[segments > 0])]
    last = copies[:, None] + tree.copy_offset[callees] + (tree.repeat_counts[callees] - 1) * unrolled.size[callees]
    spilled[len(unrolled.parent) + last] = True


def _layout(part: Part) -> tuple[Iterable[tuple[Part, Any]], NDArray[Any]]:
    """Return the places of the parts directly inside, and the first place and the length of each checkpoint."""
    match part:
        case Checkpoint(inside):
            return [(inside, 0)], np.array([[0, part.length]])
        case Times(unit, count):
            return [(unit, np.arange(count) * unit.length)], _NO_CUTS
        case Binomial(unit, count, snapshots):
            return [(unit, np.arange(count) * unit.length)], binomial.cuts(count, snapshots) * unit.length
        case Restarts(after, unit, count):
            starts = after.length + np.arange(count) * unit.length
            return [(after, 0), (unit, starts)], np.column_stack([0 * starts, starts])
        case Written(palette, way, stretches):
            uses = np.bincount(way, minlength=len(palette))
            lengths = np.array([each.length if count else 0 for each, count in zip(palette, uses, strict=True)])
            starts = np.append(0, np.cumsum(lengths[way]))
            places = np.split(starts[np.argsort(way, kind="stable")], np.cumsum(uses)[:-1])
            used = [(each, at) for each, at in zip(palette, places, strict=True) if len(at)]
            first = starts[stretches[:, 0]]
            return used, np.column_stack([first, starts[stretches[:, 0] + stretches[:, 1]] - first])
    found, place = defaultdict(list), 0
    for each in part.made_of:
        found[each].append(place)
        place += each.length
    return found.items(), _NO_CUTS


_NO_CUTS, _NO_FLAGS = np.zeros((0, 2), np.int32), np.zeros(0, bool)


@paused_gc()
def as_parts(tree: CallTree, choice: Choice, origin: Sequence[int] | None = None) -> Part:
    """With the `origin` of an unrolled tree's calls, they are parts of the tree that it came from."""
    if choice.parts:
        return choice.parts
    joint, results = set(choice.joint), set(choice.results)
    written, closed = {*choice.disk.stretches, *choice.disk.joint}, Counter(last for _, last in choice.stretches)
    opened: dict[int, tuple[int, ...]] = defaultdict(tuple)
    for first, last in outer_first(choice.stretches).tolist():
        opened[first] += (DISK if (first, last) in written else MEMORY,)
    spilled = {call: frozenset(segments) for call, segments in tree.by_call(choice.disk.segments)}
    known: dict[object, Part] = {}
    of_call: dict[int, Part] = {}
    for call in range(len(tree) - 1, -1, -1):
        callees = tuple((opened.get(c, ()), of_call.pop(c), tree.repeat[c], closed[c]) for c in tree.callees[call])
        # Equal copies must get the same object, so that `series` can count them.
        label, own = origin[call] if origin else call, spilled.get(call, frozenset())
        if origin and own:
            own = _of_origin(tree, origin, call, own)
        if (key := (label, callees, call in results, own, call in joint, call in written)) not in known:
            inside = nested((begun, times(part, count), ended) for begun, part, count, ended in callees)
            split = Call(label, series(inside) if inside else None, call in results, own)
            known[key] = Checkpoint(split, DISK if call in written else MEMORY) if call in joint else split
        of_call[call] = known[key]
    return of_call[0]


def _of_origin(tree: CallTree, origin: Sequence[int], call: int, segments: frozenset[int]) -> frozenset[int]:
    """Number an unrolled call's segments as its origin does, which has none between two copies."""
    callees = [-1, *(origin[callee] for callee in tree.callees[call]), -2]
    real = [segment for segment, (before, after) in enumerate(pairwise(callees)) if before != after]
    return frozenset(number for number, segment in enumerate(real) if segment in segments)

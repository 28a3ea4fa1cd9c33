"""Rewriting a tree so that it has no loops, or no stretches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, quoted
from ctr._base.labels import LabelFinder
from ctr.model.arrays import FREE, NO_RESULT, Ticks, costs_of, shape_of, sizes_of
from ctr.model.scheme.choice import Choice, OnDisk
from ctr.model.scheme.flat import as_flat, as_parts, in_lists
from ctr.model.scheme.ranges import is_among, outer_first
from ctr.model.terms import MAX_UNROLLED
from ctr.model.tree import CallTree


@paused_gc()
def unrolled(tree: CallTree) -> tuple[CallTree, Sequence[int]]:
    """Make each copy a call of its own, and also return the origin of each. Copies share their name and their site."""
    if not tree.has_loops:
        return tree, range(len(tree))
    tree.check_unrollable(MAX_UNROLLED)
    of, parent = tree.unrolled.origin[:-1], tree.unrolled.parent
    origin, marks, counts = of.tolist(), [""], [0] * len(tree)
    for call, caller in zip(origin[1:], parent[1:].tolist(), strict=True):
        marks.append(marks[caller] + tree.copy_mark(call, counts[call] % tree.repeat[call]))
        counts[call] += 1
    labels = [tree.ids[call] + mark for call, mark in zip(origin, marks, strict=True)]
    if twice := LabelFinder(labels).first_repeat():
        raise InputError(f"call {quoted(labels[twice[0]])}: a copy in a loop would get this id too")

    shape = shape_of(parent.astype(np.int64), tree.shape.depth[of].astype(np.int64), tree.shape.fixed[of])
    # Each segment comes from the old tree's, but for those between two copies, which are empty.
    source = np.full(shape.first_segment[-1], -1)
    source[shape.first_segment[:-1]] = tree.shape.first_segment[of]
    is_last = tree.unrolled.origin[shape.end] != of
    is_last[0] = False
    source[shape.segment_after[is_last]] = tree.shape.segment_after[of[is_last]]
    sizes = *(_taken(each, source) for each in tree.sizes[:2]), *(each[of] for each in tree.sizes[2:])
    flat = replace(
        tree,
        ids=labels,
        given_names=[tree.names[call] for call in origin],
        given_sites=[tree.sites[call] if tree.sites is not tree.ids else None for call in origin],
        shape=shape,
        sizes=sizes_of(*sizes),
        costs=costs_of(shape, tree.costs.own[of]),
        states=None if tree.states is None else tree.states[of],
        repeats=None,
        segment_costs=None if tree.segment_costs is None else _taken(tree.segment_costs, source),
    )
    return flat, origin


def unroll(tree: CallTree, choice: Choice) -> tuple[CallTree, Choice]:
    if not tree.has_loops:
        return tree, choice
    flat, _ = unrolled(tree)
    return flat, spelt_out(tree, flat, choice)


def spelt_out(tree: CallTree, flat: CallTree, choice: Choice) -> Choice:
    """Give the same scheme for the tree with its loops written out."""
    return in_lists(flat, as_flat(tree, Choice(parts=as_parts(tree, choice))))


def wrapped(tree: CallTree, choice: Choice) -> tuple[CallTree, Choice, Sequence[int]]:
    """Make each stretch the joint call that it behaves as. Also return each call's origin, or -1 for those."""
    if not choice.stretches:
        return tree, choice, range(len(tree))
    ends_given, old = outer_first(choice.stretches), tree.shape
    first, last = ends_given.T
    of = np.insert(np.arange(len(tree)), first, -1)
    calls, stretches = np.flatnonzero(of >= 0), np.flatnonzero(of < 0)
    end = np.insert(old.end, first, old.end[last]).tolist()
    begin, parent, depth, around = np.insert(np.arange(len(tree)), first, first).tolist(), [-1], [0], [0]
    for call in range(1, len(of)):
        while end[around[-1]] <= begin[call]:
            around.pop()
        parent.append(around[-1])
        depth.append(len(around))
        around.append(call)
    shape = shape_of(np.array(parent), np.array(depth), np.insert(old.fixed, first, FREE))

    # A stretch takes its caller's segments between its calls. The one after them follows the outermost that ends there.
    source = np.full(shape.first_segment[-1], -1)
    source[shape.first_segment[calls]] = old.first_segment[:-1]
    source[shape.segment_after[1:]] = np.insert(old.segment_after, first, old.segment_after[last])[1:]
    source[shape.first_segment[stretches + 1] - 1] = -1
    size, states = np.insert(tree.summable[0].checkpoint, first, 0), tree.summable[1]
    size[stretches] = states[first]
    if tree.storage.hold:
        size[stretches + 1] = 0
    cost = _taken(np.array([cost for costs in tree.segment_cost for cost in costs], object), source)
    ends, (tape, overhead) = iter(last.tolist()), (_taken(sizes, source) for sizes in tree.sizes[:2])
    plain = replace(
        tree,
        ids=[tree.ids[at] + ("" if c >= 0 else f" to {tree.ids[next(ends)]}") for c, at in zip(of, begin, strict=True)],
        given_names=[tree.given_names[call] if call >= 0 else "stretch" for call in of.tolist()],
        given_sites=[tree.given_sites[call] if call >= 0 else None for call in of.tolist()],
        shape=shape,
        sizes=sizes_of(tape, overhead, size, np.insert(tree.sizes.result, first, NO_RESULT)),
        costs=costs_of(shape, np.add.reduceat(cost, shape.first_segment[:-1])),
        states=None,
        segment_costs=None,
    )
    joint = sorted([*stretches.tolist(), *calls[list(choice.joint)].tolist()])
    written = np.append(
        calls[list(choice.disk.joint)], stretches[is_among(ends_given, outer_first(choice.disk.stretches))]
    )
    disk = OnDisk(written.tolist(), (), np.flatnonzero(np.isin(source, list(choice.disk.segments))).tolist())
    return plain, Choice(joint, calls[list(choice.results)].tolist(), disk=disk), of.tolist()


def _taken(by_segment: Ticks, source: Ticks) -> Ticks:
    """A new segment whose source is -1 is empty."""
    return np.where(source < 0, 0, by_segment[source])

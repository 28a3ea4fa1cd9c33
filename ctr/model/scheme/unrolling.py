"""Rewriting a tree so that it has no loops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ctr._base.bulk import paused_gc
from ctr._base.errors import InputError, quoted
from ctr._base.labels import LabelFinder
from ctr.model.arrays import Ticks, shape_of
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_flat, as_parts, in_lists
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
    sizes = *(taken_from(each, source) for each in tree.sizes[:2]), *(each[of] for each in tree.sizes[2:])
    flat = tree.reshaped(
        shape,
        sizes,
        tree.costs.own[of],
        ids=labels,
        given_names=[tree.names[call] for call in origin],
        given_sites=[tree.sites[call] if tree.sites is not tree.ids else None for call in origin],
        states=None if tree.states is None else tree.states[of],
        segment_costs=None if tree.segment_costs is None else taken_from(tree.segment_costs, source),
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


def taken_from(by_segment: Ticks, source: Ticks) -> Ticks:
    """A new segment whose source is -1 is empty."""
    return np.where(source < 0, 0, by_segment[source])

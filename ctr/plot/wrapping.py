"""Stretches as calls, which is how a diagram shows them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ctr.model.arrays import FREE, NO_RESULT, shape_of
from ctr.model.scheme.choice import Choice, OnDisk
from ctr.model.scheme.ranges import is_among, outer_first
from ctr.model.scheme.unrolling import taken_from
from ctr.model.tree import CallTree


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
    ends, (tape, overhead) = iter(last.tolist()), (taken_from(sizes, source) for sizes in tree.sizes[:2])
    plain = tree.reshaped(
        shape,
        (tape, overhead, size, np.insert(tree.sizes.result, first, NO_RESULT)),
        np.add.reduceat(taken_from(tree.cost_by_segment, source), shape.first_segment[:-1]),
        ids=[tree.ids[at] + ("" if c >= 0 else f" to {tree.ids[next(ends)]}") for c, at in zip(of, begin, strict=True)],
        given_names=[tree.given_names[call] if call >= 0 else "stretch" for call in of.tolist()],
        given_sites=[tree.given_sites[call] if call >= 0 else None for call in of.tolist()],
    )
    joint = sorted([*stretches.tolist(), *calls[list(choice.joint)].tolist()])
    written = np.append(
        calls[list(choice.disk.joint)], stretches[is_among(ends_given, outer_first(choice.disk.stretches))]
    )
    disk = OnDisk(written.tolist(), (), np.flatnonzero(np.isin(source, list(choice.disk.segments))).tolist())
    return plain, Choice(joint, calls[list(choice.results)].tolist(), disk=disk), of.tolist()

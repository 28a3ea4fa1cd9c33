"""Copies and a disk read literally, with none of the product's code, on a tree without `repeat`.

A scheme here maps each checkpoint's first and last id to "memory" or "disk", and has each (id, segment) on the disk.
"""

import random
from itertools import chain, combinations, product

from tests import stretch_oracle
from tests.oracle import exact


def replay(document, checkpoints, spilled):
    """The peak, the cost and the disk's peak."""
    storage, hold = document.get("storage", {}), document.get("hold_checkpoints", False)
    copy, disk = exact(storage.get("copy", 0)), {name: exact(value) for name, value in storage.get("disk", {}).items()}
    used, peak, paid = {"memory": 0, "disk": 0}, {"memory": 0, "disk": 0}, []

    def add(place, size):
        used[place] += size
        peak[place] = max(peak[place], used[place])

    def transfer(place, size, way):
        paid.append(copy * size if place == "memory" else disk[way] * size + disk.get("latency", 0))

    def whole_cost(call):
        return sum(map(exact, call["cost"])) + sum(map(whole_cost, call["callees"]))

    def segment(call, number):
        tape, is_spilled = exact(call["tape"][number]), (call["id"], number) in spilled
        paid.append(exact(call["cost"][number]))
        add("memory", tape)
        if is_spilled:
            add("memory", -tape), add("disk", tape), transfer("disk", tape, "write")

        def reverse():
            if is_spilled:
                add("memory", tape), add("disk", -tape), transfer("disk", tape, "read")
            add("memory", exact(call["overhead"][number]))
            add("memory", -tape - exact(call["overhead"][number]))

        return [reverse]

    def record(call):
        stack, count = segment(call, 0), len(call["callees"])
        return stack + row(call, 0, count - 1, count, None) + segment(call, count) if count else stack

    def row(caller, first, last, longest, around):
        """The first checkpoint has at most `longest` calls, and finds the place of the stretch `around` it."""
        callees, stack, start = caller["callees"], [], first
        while start <= last:
            ends = range(min(last, start + longest - 1), start - 1, -1)
            end = next((end for end in ends if (callees[start]["id"], callees[end]["id"]) in checkpoints), None)
            stack += record(callees[start]) if end is None else checkpoint(caller, start, end, around)
            start, longest, around = (start if end is None else end) + 1, len(callees), None
            stack += segment(caller, start) if start <= last else []
        return stack

    def checkpoint(caller, first, last, around):
        calls = caller["callees"][first : last + 1]
        size, place = (
            exact(calls[0]["state" if last > first else "checkpoint"]),
            checkpoints[calls[0]["id"], calls[-1]["id"]],
        )
        is_served = hold and around
        if not is_served:
            add(place, size)
            if around != place:
                transfer(place, size, "write")
        paid.append(sum(map(whole_cost, calls)) + sum(map(exact, caller["cost"][first + 1 : last + 1])))

        def reverse():
            transfer("memory" if is_served else place, size, "read")
            held = size if hold and not is_served else 0
            add(place, 0 if is_served else -size), add("memory", held)
            unwind(row(caller, first, last, last - first, place) if last > first else record(calls[0]))
            add("memory", -held)

        return [reverse]

    def unwind(stack):
        for reverse in reversed(stack):
            reverse()

    unwind(record(stretch_oracle.nested(document)))
    return peak["memory"], sum(paid), peak["disk"]


def replay_scheme(document, tree, scheme):
    """For any tree. Only the writing out of the scheme is the product's."""
    import ctr

    _, flat = ctr.unroll(tree, scheme)
    chosen = dict.fromkeys((*flat.stretches, *((call, call) for call in flat.joint)), "memory")
    chosen |= {
        tuple(ends): "disk" for ends in (*flat.disk.get("stretches", ()), *([c, c] for c in flat.disk.get("joint", ())))
    }
    return replay(stretch_oracle.written_out(document), chosen, set(map(tuple, flat.disk.get("tape", ()))))


def segments_of(document):
    return [(call["id"], number) for call in document["calls"] for number, size in enumerate(call["tape"]) if size]


def frontier(document):
    """By trying every scheme."""
    flat, disk = stretch_oracle.written_out(document), document["storage"].get("disk")
    segments, points = segments_of(flat) if disk else [], []
    for joint, stretches in stretch_oracle.every_scheme(flat):
        chosen = [*stretches, *((call, call) for call in joint)]
        for places in product(["memory", "disk"][: 1 + bool(disk)], repeat=len(chosen)):
            for spilled in chain.from_iterable(combinations(segments, count) for count in range(len(segments) + 1)):
                peak, cost, disk_peak = replay(flat, dict(zip(chosen, places, strict=True)), spilled)
                points += [(peak, cost)] * (not disk or disk_peak <= disk.get("bound", disk_peak))
    kept = [min(points)]
    for point in sorted(points):
        kept += [point] * (point[1] < kept[-1][1])
    return kept


def random_storage(seed, document, bounded=True):
    """Give the tree prices at which recomputing, copying and the disk all have their uses."""
    rng, sizes = random.Random(f"storage/{seed}"), [size for call in document["calls"] for size in call["tape"]]
    storage = {"copy": rng.choice([0, 0, 0.1, 0.5, 2])}
    if not storage["copy"] or rng.random() < 0.7:
        storage["disk"] = {name: rng.choice([0, 0.2, 0.5, 1, 3]) for name in ("write", "read")}
        storage["disk"] |= {"latency": rng.choice([0, 0, 1, 5])}
        storage["disk"] |= {"bound": rng.choice([0, *sizes, sum(sizes) // 2])} if bounded and rng.random() < 0.4 else {}
    return document | {"storage": storage}

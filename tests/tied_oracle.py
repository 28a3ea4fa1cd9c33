"""Every tied scheme of a tree with loops, written out and given to the oracle. It uses none of the product's code."""

import random
from itertools import groupby, product
from math import comb

from tests import stretch_oracle
from tests.oracle import NUMBERS


def revolve_cuts(steps, snapshots):
    """The steps behind each checkpoint. Of the cheapest first cuts, the product takes the longest."""
    if len(steps) < 2:
        return []

    def runs(count, free):
        reruns = next(r for r in range(count) if comb(free + r, free) >= count) if free else 0
        return reruns * count - comb(free + reruns, free + 1) if free or count == 1 else float("inf")

    count = len(steps)
    cut = min(range(count - 1, 0, -1), key=lambda n: n + runs(n, snapshots) + runs(count - n, snapshots - 1))
    return [steps[:cut], *revolve_cuts(steps[:cut], snapshots), *revolve_cuts(steps[cut:], snapshots - 1)]


def every_scheme(document):
    """Joint calls and stretches of the tree written out, tied by name."""
    calls = stretch_oracle.written_out(document)["calls"][1:]
    repeated = {call["id"] for call in document["calls"] if call.get("repeat", 1) > 1}
    fixed = {call["name"]: call["fixed"] for call in calls if "fixed" in call}

    def loop_of(call):
        label = call["id"].split("[")[0]
        is_step = "state" in call and call["name"] not in fixed
        return is_step and (call["name"], label if label in repeated else None)

    loops = {}
    for caller in {call["parent"] for call in calls}:
        for key, run in groupby((call for call in calls if call["parent"] == caller), loop_of):
            if key and len(steps := [call["id"] for call in run]) > 1:
                loops.setdefault(key[0], []).append(steps)
    names = sorted({call["name"] for call in calls})
    options = [
        [fixed[name]] if name in fixed else ["split", "joint", *range(1, max(map(len, loops.get(name, [""]))))]
        for name in names
    ]
    for chosen in product(*options):
        mode = dict(zip(names, chosen, strict=True))
        binomial = [(steps, mode[name]) for name in loops for steps in loops[name] if isinstance(mode[name], int)]
        cuts = [cut for steps, snapshots in binomial for cut in revolve_cuts(steps, min(snapshots, len(steps) - 1))]
        joint = [call["id"] for call in calls if mode[call["name"]] == "joint"]
        yield joint + [cut[0] for cut in cuts if len(cut) == 1], [(cut[0], cut[-1]) for cut in cuts if len(cut) > 1]


def frontier(document):
    flat = stretch_oracle.written_out(document)
    points = sorted(stretch_oracle.replay(flat, joint, stretches) for joint, stretches in every_scheme(document))
    kept = points[:1]
    for point in points:
        if point[1] < kept[-1][1]:
            kept.append(point)
    return kept


def random_document(seed):
    """In turn: loops by `repeat`, the same written out, a row of unequal calls, and such rows among loops."""
    kind, numbers, rng = seed % 4, ["small", "bytes", "small"][seed % 3], random.Random(seed)
    document = stretch_oracle.random_document(
        seed, [4, 4, 9, 6][kind], numbers, [(1, 1, 4, 7), (1, 3, 6), (1,), (1, 1, 1, 5)][kind], state_share=0.95
    )
    names, fixed = "abcd" if kind < 2 else "aaaaabbc", {}
    for call in document["calls"][1:]:
        call["name"] = rng.choice(names)
        if "fixed" in call and (kind >= 2 or fixed.setdefault(call["name"], call["fixed"]) != call["fixed"]):
            del call["fixed"]
        if rng.random() < 0.5:
            call["tape"][0] += 3 * NUMBERS[numbers](rng)
    return stretch_oracle.written_out(document) if kind == 1 else document

"""Stretches and loops read literally, with none of the product's code: rewrite them away, and ask the plain oracle."""

import random
from itertools import chain, combinations, product

from tests.oracle import NUMBERS, Oracle, exact


def _listed(value, length):
    return [*value] if isinstance(value, list) else [value, *[0] * (length - 1)]


def nested(document):
    """The root, with each call's callees inside it and its tape, overhead and cost as lists."""
    calls = {call["id"]: {**call, "callees": []} for call in document["calls"]}
    for call in calls.values():
        if "parent" in call:
            calls[call["parent"]]["callees"].append(call)
    for call in calls.values():
        call |= {name: _listed(call.get(name, 0), len(call["callees"]) + 1) for name in ("tape", "overhead", "cost")}
    return next(call for call in calls.values() if "parent" not in call)


def _flat(call, parent=None):
    own = {name: value for name, value in call.items() if name not in ("callees", "parent", "repeat")}
    yield own | ({"parent": parent} if parent else {})
    for callee in call["callees"]:
        yield from _flat(callee, call["id"])


def written_out(document):
    def copy(call, marks):
        new = {**call, "id": call["id"] + marks, "callees": []}
        new |= {name: call[name][:1] for name in ("tape", "overhead", "cost")}
        for place, callee in enumerate(call["callees"], 1):
            count = callee.get("repeat", 1)
            new["callees"] += [copy(callee, marks + (f"[{k}]" if count > 1 else "")) for k in range(count)]
            for name in "tape", "overhead", "cost":
                new[name] += [*[0] * (count - 1), call[name][place]]
        return new

    return {**document, "calls": list(_flat(copy(nested(document), "")))}


def replay(document, joint, stretches, results=()):
    """Peak and cost on a tree without `repeat`."""
    root, joint, hold = nested(document), set(joint), document.get("hold_checkpoints", False)

    def wrap(call):
        for callee in call["callees"]:
            wrap(callee)
        ids = [callee["id"] for callee in call["callees"]]
        own = [(ids.index(first), ids.index(last)) for first, last in stretches if first in ids]
        spans = [(place, place) for place in range(len(ids))]
        for first, last in sorted(own, key=lambda ends: ends[1] - ends[0]):
            low, high = [start for start, _ in spans].index(first), [end for _, end in spans].index(last)
            inside = call["callees"][low : high + 1]
            wrapper = {"id": f"{ids[first]}..{ids[last]}", "callees": inside, "state": inside[0]["state"]}
            wrapper["checkpoint"] = wrapper["state"]
            for name in "tape", "overhead", "cost":
                wrapper[name] = [0, *call[name][low + 1 : high + 1], 0]
                del call[name][low + 1 : high + 1]
            if hold:
                inside[0]["checkpoint"] = 0
            joint.add(wrapper["id"])
            call["callees"][low : high + 1], spans[low : high + 1] = [wrapper], [(first, last)]

    wrap(root)
    calls = [call | {"cost": sum(map(exact, call["cost"]))} for call in _flat(root)]
    return Oracle({"hold_checkpoints": hold, "calls": calls}).replay(joint, results)


def replay_solution(document, tree, solution):
    """For any tree. Only the writing out of the scheme is the product's."""
    import ctr

    _, scheme = ctr.unroll(tree, solution.scheme)
    return replay(written_out(document), scheme.joint, scheme.stretches, scheme.results)


def every_scheme(document):
    """Joint calls and stretches, on a tree without `repeat`."""

    def families(callees):
        allowed = [
            (first, last)
            for first, last in combinations(range(len(callees)), 2)
            if "state" in callees[first] and all(c.get("fixed") != "split" for c in callees[first : last + 1])
        ]
        found = [[]]
        for a, b in allowed:
            found += [[*family, (a, b)] for family in found if not any(c < a <= d < b for c, d in family)]
        return [[(callees[a]["id"], callees[b]["id"]) for a, b in family] for family in found]

    def callers(call):
        yield call
        for callee in call["callees"]:
            yield from callers(callee)

    _, *calls = everyone = list(callers(nested(document)))
    modes = [{None: ((), (c["id"],)), "split": ((),), "joint": ((c["id"],),)}[c.get("fixed")] for c in calls]
    for stretches in product(*(families(call["callees"]) for call in everyone)):
        for joint in product(*modes):
            yield list(chain(*joint)), list(chain(*stretches))


def frontier(document, results=False):
    flat = written_out(document)
    storable = [call["id"] for call in flat["calls"] if results and "result" in call]
    stored = [chosen for count in range(len(storable) + 1) for chosen in combinations(storable, count)]
    points = sorted(replay(flat, *scheme, chosen) for scheme in every_scheme(flat) for chosen in stored)
    kept = points[:1]
    for point in points:
        if point[1] < kept[-1][1]:
            kept.append(point)
    return kept


def random_document(seed, calls=5, numbers="small", repeats=(1,), state_share=0.8):
    """A tree that uses every field now and then. States are mostly, but not always, small beside the tapes."""
    rng = random.Random(f"{seed}/{calls}/{numbers}/{repeats}")
    draw, with_overhead, with_fixed = NUMBERS[numbers], rng.random() < 0.4, rng.random() < 0.3
    entries, path = [{"id": "c0"}], ["c0"]
    for index in range(1, calls):
        del path[1 if rng.random() < 0.6 else rng.randint(1, len(path)) :]
        entries.append({"id": f"c{index}", "parent": path[-1]})
        path.append(f"c{index}")

    def mostly_small():
        return min(draw(rng) for _ in range(rng.choice([1, 3, 3])))

    for entry in entries:
        segments = 1 + sum(other.get("parent") == entry["id"] for other in entries)
        entry["tape"] = [draw(rng) if segments == 1 else mostly_small() for _ in range(segments)]
        entry["cost"] = [draw(rng) for _ in range(segments)] if rng.random() < 0.6 else draw(rng)
        entry |= {"overhead": [mostly_small() for _ in range(segments)]} if with_overhead else {}
        if "parent" in entry:
            entry |= {"checkpoint": mostly_small(), "result": mostly_small(), "repeat": rng.choice(repeats)}
            if rng.random() < state_share:
                entry["state"] = rng.choice([entry["checkpoint"], mostly_small()])
            if with_fixed and rng.random() < 0.25:
                entry["fixed"] = rng.choice(["split", "joint", "joint"])
    return {"hold_checkpoints": rng.random() < 0.5, "calls": entries}


def loop(steps, tape, state, cost=1, hold=False, **fields):
    step = {"id": "step", "parent": "main", "tape": tape, "checkpoint": state, "state": state, "cost": cost}
    main = {"id": "main", "tape": [0, 0], "cost": 0}
    return {"hold_checkpoints": hold, "calls": [main, step | {"repeat": steps} | fields]}

"""Trees, schemes and solutions in words, as rows of a heading and a text. Labels in them are not yet escaped."""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from math import inf

import numpy as np

from ctr._base.exact import read_number
from ctr._base.units import bytes_in, format_bytes, format_cost, format_memory, seconds_in
from ctr.api.cost_limit import CostLimitedSolution
from ctr.api.solution import Shortfall, Solution, gradient_cost
from ctr.api.tradeoff import Frontier
from ctr.formats.storage import storage_fields
from ctr.model.bounds import as_number
from ctr.model.replay.holders import Holder
from ctr.model.replay.machine import Replay
from ctr.model.replay.tally import most_snapshots, tally
from ctr.model.replay.timeline import USES
from ctr.model.scheme.choice import Choice
from ctr.model.ties import group_calls
from ctr.model.tree import CallTree

Rows = list[tuple[str, str]]
MOST_LABELS = 12
MOST_HOLDERS = 4
USELESS_GAP = 0.5
STOPS = {
    "time limit": "stopped by the time limit",
    "interrupt": "interrupted",
    "memory": "stopped for lack of memory",
    "size": "too large to prove",
}
_IF_STOPPED = {
    "time limit": "No fit was found in time. Raise --time-limit or the bound.",
    "interrupt": "No fit had been found yet. Let it run longer, or raise the bound.",
    "memory": "No fit was found before the solver ran out of memory. Give it more, or raise the bound.",
    "size": "No fit was found, and none can be ruled out. Raise the bound (--bound min finds a fit), or {}.",
}
_TO_LIFT = {"ties": "drop the ties", "fixed": "free the calls that are fixed", "disk": "raise the disk's bound"}
_TO_SHRINK = {
    "tape": "cut the tape of {} into more calls",
    "checkpoints": "shrink the checkpoints of {}, or gather its calls under a common caller",
    "snapshots": "shrink the state before {}",
    "overhead": "lower the overhead of {}",
}


def memory(tree: CallTree, size: float, exact: bool = False) -> str:
    """With `exact`, a rounded size is followed by all its digits, to be used as a bound."""
    unit = tree.units.get("memory")
    text = format_memory(size, unit)
    return f"{text} ({size} {unit})" if exact and bytes_in(unit) and text != f"{size} {unit}" else text


def cost(tree: CallTree, amount: float) -> str:
    return format_cost(amount, tree.units.get("cost"))


def percent(share: float) -> str:
    return f"{Decimal(f'{100 * share:.3g}'):f} %" if share < 1 else f"{100 * share:,.0f} %"


def recomputation(tree: CallTree, extra_cost: float) -> str:
    """As a share of one run of the program."""
    return percent(extra_cost / tree.as_cost(tree.one_run)) if extra_cost else "0 %"


def labels(tree: CallTree, ids: Sequence[str]) -> str:
    """A few calls by label; many by routine, where that is shorter."""
    if len(ids) <= MOST_LABELS:
        return ", ".join(ids) or "none"
    is_named = tree.names is not tree.ids
    routines = Counter(map(tree.names.__getitem__, tree.finder.find(ids).data) if is_named else ids[:MOST_LABELS])
    return _by_routine(routines, len(ids))


def _by_routine(routines: Counter[str], calls: int) -> str:
    parts = [f"{name} x {count:,}" if count > 1 else name for name, count in routines.most_common(MOST_LABELS // 2)]
    more = calls - sum(count for _, count in routines.most_common(MOST_LABELS // 2))
    return f"{calls:,} call{'s' * (calls > 1)}: {', '.join(parts)}" + (f" and {more:,} more" if more else "")


def extremes(tree: CallTree, tie: str | None = None) -> dict[str, Replay]:
    """The two plainest schemes, as far as `fixed` allows them."""
    groups = group_calls(tree, tie)
    choices = {"all_split": groups.all_split(), "all_joint": groups.all_joint()}
    return {name: Replay.of(tree, choice) for name, choice in choices.items()}


def describe_tree(tree: CallTree, least: float | None, tie: str | None = None) -> Rows:
    rows = [("description", tree.description)] if tree.description else []
    held = ", checkpoints held while recomputing" if tree.hold_checkpoints else ""
    routines = len(tree) if tree.names is tree.ids else len(set(tree.names))
    rows.append(("calls", f"{tree.unrolled_calls:,} of {routines:,} routines, depth {tree.height:,}{held}"))
    if tree.has_loops:
        repeat = tree.repeat_counts
        loops = np.argsort(-repeat, kind="stable")[: np.count_nonzero(repeat > 1)]
        longest = [f"{tree.ids[call]} x {repeat[call]:,}" for call in loops[: MOST_LABELS // 2]]
        more = f" and {len(loops) - len(longest):,} more" if len(loops) > len(longest) else ""
        rows.append(("loops", ", ".join(longest) + more))
    rows += [("one run", cost(tree, tree.as_cost(tree.one_run))), *describe_storage(tree)]
    for name, replay in extremes(tree, tie).items():
        figures = f"peak {memory(tree, replay.peak)}, cost {describe_cost(tree, replay.cost, replay.extra_cost)}"
        rows.append((name.replace("_", " "), figures))
    return [*rows, ("least memory", "not proven in time" if least is None else memory(tree, least, exact=True))]


def describe_cost(tree: CallTree, total: float, extra: float) -> str:
    more = f"recomputing {cost(tree, extra)}" if tree.storage.is_plain else f"of which {cost(tree, extra)} is extra"
    return f"{cost(tree, total)}, {more} ({recomputation(tree, extra)} of one run)"


def extra_heading(tree: CallTree) -> str:
    return "recomputed" if tree.storage.is_plain else "extra"


def describe_costs(tree: CallTree, replay: Replay) -> Rows:
    rows = [("cost", describe_cost(tree, replay.cost, replay.extra_cost))]
    if not tree.storage.is_plain:
        whole, copying, disk = map(Fraction, map(read_number, (replay.extra_cost, replay.copy_cost, replay.disk_cost)))
        shares = {"recomputing": whole - copying - disk, "copying": copying} | (
            {"the disk": disk} if tree.storage.has_disk else {}
        )
        rows.append(("extra", ", ".join(f"{cost(tree, as_number(share))} for {use}" for use, share in shares.items())))
    if (gradient := gradient_cost(tree, replay.cost)) is not None:
        rows.append(("gradient", f"about {cost(tree, gradient)}, with taping and reversing"))
    return rows


def describe_storage(tree: CallTree) -> Rows:
    fields = storage_fields(tree)
    size, seconds = bytes_in(tree.units.get("memory")), seconds_in(tree.units.get("cost"))

    def speed(price: float) -> str:
        return (
            f"{format_bytes(size / (price * float(seconds)))}/s"
            if price and size and seconds
            else f"{price} for each unit"
        )

    rows = [("copies", speed(fields["copy"]))] if "copy" in fields else []
    if disk := fields.get("disk"):
        parts = [f"writes at {speed(disk['write'])}", f"reads at {speed(disk['read'])}"]
        parts += [f"latency {cost(tree, disk['latency'])}"] if "latency" in disk else []
        parts += [f"up to {memory(tree, disk['bound'])}"] if "bound" in disk else []
        rows.append(("disk", ", ".join(parts)))
    return rows


def describe_disk(tree: CallTree, choice: Choice, peak: float) -> Rows:
    if not tree.storage.has_disk:
        return []
    counts = tally(tree, choice)
    items = {"checkpoint": int(counts.written.sum()), "tape segment": int(counts.spilled.sum())}
    used = " and ".join(f"{count:,} {name}{'s' * (count > 1)}" for name, count in items.items() if count)
    bound = "" if tree.disk_bound is None else f" within a bound of {memory(tree, tree.as_memory(tree.disk_bound))}"
    return [("disk", f"peak {memory(tree, peak)}{bound}, for {used} in all" if used else "not used")]


def describe_solution(solution: Solution) -> Rows:
    tree = solution.tree
    cut = f", {STOPS[solution.stopped]}" if solution.stopped else ""
    rows = [("status", f"{solution.status} ({solution.solver}, {solution.seconds:.2f} s{cut})")]
    if solution.peak is None or solution.cost is None or solution.extra_cost is None:
        if isinstance(solution, CostLimitedSolution):
            return [*rows, *_within_cost(solution)]
        return [*rows, ("bound", memory(tree, solution.bound, exact=True)), *_advice(solution)]
    if isinstance(solution, CostLimitedSolution):
        rows += _within_cost(solution)
    else:
        rows.append(("peak", f"{memory(tree, solution.peak)} within a bound of {memory(tree, solution.bound)}"))
    of_storage = solution.disk_peak or 0, solution.copy_cost or 0, solution.disk_cost or 0
    rows += describe_costs(tree, Replay(solution.peak, solution.cost, solution.extra_cost, *of_storage))
    if solution.lower_bound is None or solution.gap is None:
        rows.append(("proof", "none yet" if cut else "none: this search gives no lower bound"))
    elif solution.gap > USELESS_GAP:
        least = cost(tree, solution.lower_bound)
        rows.append(
            ("proof", f"no useful lower bound is known; it is only proven that no scheme costs less than {least}")
        )
    elif solution.gap:
        gap = f"a gap of {percent(solution.gap)} of the {'recomputation' if tree.storage.is_plain else 'extra cost'}"
        rows.append(("proof", f"no scheme costs less than {cost(tree, solution.lower_bound)}, {gap}"))
    if solution.parts and solution.choice:
        rows += describe_loops(tree, solution.choice)
    else:
        rows += describe_choices(tree, solution.joint, solution.stretches)
    rows += describe_disk(tree, solution.choice, solution.disk_peak or 0) if solution.choice else []
    return [*rows, ("results", labels(tree, solution.results))] if solution.results else rows


def describe_choices(tree: CallTree, joint: Sequence[str], stretches: Sequence[Sequence[str]]) -> Rows:
    shown = ", ".join(f"{first} to {last}" for first, last in stretches[: MOST_LABELS // 2])
    more = f" and {len(stretches) - MOST_LABELS // 2:,} more" if len(stretches) > MOST_LABELS // 2 else ""
    return [("joint", labels(tree, joint)), *[("stretches", shown + more)] * bool(stretches)]


def describe_loops(tree: CallTree, choice: Choice) -> Rows:
    """As `describe_choices`, for a tree with `repeat`. Every copy counts."""
    counts, routines = tally(tree, choice), Counter[str]()
    joint = np.flatnonzero(counts.joint)
    # Calls without a name are each a routine, and only the most frequent are shown.
    joint = (
        joint if tree.names is not tree.ids else joint[np.argsort(-counts.joint[joint], kind="stable")[:MOST_LABELS]]
    )
    for name, count in zip(map(tree.names.__getitem__, joint.tolist()), counts.joint[joint].tolist(), strict=True):
        routines[name] += count
    rows = [("joint", _by_routine(routines, int(counts.joint.sum())) if routines else "none")]
    if stretches := int(counts.stretches.sum()):
        group = np.where((counts.stretches > 0)[counts.call], counts.most, -1).argmax()
        runs = f"{tree.names[counts.call[group]]} runs up to {counts.most[group] + 1:,} times"
        stored, where = most_snapshots(tree, choice), "in memory " * tree.storage.has_disk
        kept = f"up to {stored:,} snapshot{'s' * (stored != 1)} {where}at once" if stored else "no snapshot in memory"
        rows.append(("stretches", f"{stretches:,}, with {kept}; {runs}"))
    return rows


def _within_cost(solution: CostLimitedSolution) -> Rows:
    tree, limit, least = solution.tree, solution.max_extra_cost, solution.peak_lower_bound
    share = f" ({recomputation(tree, limit)} of one run)" if tree.one_run else ""
    rows = [("allowed", f"recomputing {cost(tree, limit)}{share}")]
    if solution.peak is None or least is None:
        cause = "The fixed joint calls recompute more" if solution.status == "infeasible" else "None was found"
        return [*rows, ("next", f"{cause}. Raise the limit, or free the calls that are fixed.")]
    proof = "the least at that cost"
    if least != solution.peak:
        proof = f"and no such scheme is below {memory(tree, least, exact=True)}"
    return [*rows, ("peak", f"{memory(tree, solution.peak, exact=True)}, {proof}")]


def _advice(solution: Solution) -> Rows:
    tree, least, shortfall = solution.tree, solution.least_memory, solution.shortfall
    rows = [] if least is None else [("least memory", memory(tree, least, exact=True))]
    if shortfall:
        rows += [("filled by", _filling(tree, shortfall.holders))] if shortfall.holders else []
        step = _remedy(tree, shortfall, least)
    elif solution.stopped:
        step = _IF_STOPPED[solution.stopped].format(_TO_LIFT["disk" if tree.storage.has_disk else "ties"])
    else:
        step = f"{solution.solver} found no fit, which proves nothing. Try --solver auto."
    return [*rows, ("next", step)]


def _largest_first(holders: list[Holder]) -> list[tuple[int, str, str]]:
    """Each routine's tape, checkpoints and overhead, as (size, part, routine)."""
    shares = [
        (size, use, holder.name) for holder in holders for use, size in zip(USES, holder.sizes, strict=True) if size
    ]
    return sorted(shares, key=lambda share: -share[0])


def _filling(tree: CallTree, holders: list[Holder]) -> str:
    shares = _largest_first(holders)
    named = [f"{memory(tree, tree.as_memory(size))} {part} of {name}" for size, part, name in shares[:MOST_HOLDERS]]
    rest = sum(size for size, _, _ in shares[MOST_HOLDERS:])
    return ", ".join(named) + (f", and {memory(tree, tree.as_memory(rest))} more" if rest else "")


def _remedy(tree: CallTree, shortfall: Shortfall, least: float | None) -> str:
    if shortfall.cause == "model":
        return "No scheme within the bound meets the changed model. Loosen your constraints, or raise the bound."
    if shortfall.cause == "tree":
        _, part, name = _largest_first(shortfall.holders)[0]
        steps = (call for call, times in enumerate(tree.repeat) if times > 1 and tree.state[call] is None)
        is_uncut = tree.has_loops and part != "overhead" and name in map(tree.names.__getitem__, steps)
        change = f"give {name} a state, so that its loop can be cut" if is_uncut else _TO_SHRINK[part].format(name)
    else:
        change = _TO_LIFT[shortfall.cause]
    amount = "(--bound min finds a fit)" if least is None else f"to at least {least} (--bound min)"
    return f"Nothing fits. Raise the bound {amount}, or {change}."


def describe_frontier(frontier: Frontier) -> str:
    if frontier.exact:
        return f"The exact frontier has {len(frontier.points):,} point(s)."
    cut = f" ({STOPS[frontier.stopped]})" if frontier.stopped else ""
    paid = "recomputation" if frontier.tree.storage.is_plain else "extra cost"
    proof = f"At each one's peak, at most {percent(frontier.gap)} of its {paid} could be saved."
    if frontier.gap > USELESS_GAP:
        proof = "For some of them no useful lower bound is known, so far cheaper schemes may exist."
    return f"Not the exact frontier{cut}: {len(frontier.points):,} scheme(s). {proof}"


def frontier_header(tree: CallTree) -> tuple[str, ...]:
    return "peak", "of all split", "cost", extra_heading(tree)


def frontier_rows(frontier: Frontier, most: int = 20) -> list[tuple[str, ...]]:
    """Points spread evenly over the range of memory, or by ratio where there are loops, under `frontier_header`."""
    tree, points = frontier.tree, frontier.points
    low, high = points[0].peak, points[-1].peak
    if len(points) > most:
        shares, by_ratio = (step / (most - 1) for step in range(most - 1)), tree.has_loops and low > 0
        bounds = [low * (high / low) ** share if by_ratio else low + (high - low) * share for share in shares] + [high]
        points = list(dict.fromkeys(points[max(0, bisect(points, (bound, inf)) - 1)] for bound in bounds))
    one_run = tree.as_cost(tree.one_run)
    return [
        (
            memory(tree, peak, exact=True),
            percent(peak / high if high else 1),
            cost(tree, total),
            recomputation(tree, total - one_run),
        )
        for peak, total in points
    ]

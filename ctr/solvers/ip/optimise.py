"""Driving HiGHS to an exact answer.

HiGHS works in floating point, so it is given a slightly relaxed model, and the replay has the last word. A scheme that
overflows is cut off. So is one whose exact cost leaves the gap open, until HiGHS's bound on all the rest closes it.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from ctr._base.clock import OutOfTimeError
from ctr.model.scheme.choice import Choice
from ctr.solvers.ip.scaled import SLACK
from ctr.solvers.ip.session import Session, build
from ctr.solvers.ip.strengthening import strengthen
from ctr.solvers.search import QUICK_REPLAY, Incumbent, Search
from ctr.solvers.written_out import WrittenOut

TOLERANCE = 1e-4
"""How far HiGHS's bound is trusted, in the model's scaled units."""
GAP_MARGIN = 0.99
"""HiGHS is asked for a little less than the gap, so that its bound still closes it once TOLERANCE is taken off."""
OVERFLOWS_BEFORE_SECURING = 2
"""One may be chance. After this many, many more may overflow by a hair, so a scheme that surely fits is secured."""


def build_and_solve(search: Search) -> None:
    """It goes on from the best scheme and the bound that the search has."""
    if not search.problem.stretches and (search.problem.tie or not search.problem.tree.has_loops):
        _build_and_solve(search)
        return
    written_out, search.obstacle = WrittenOut(search.problem), None
    with written_out.search(search, search.stores_results).turn() as own, suppress(OutOfTimeError):
        own.best = search.best and search.best._replace(choice=written_out.spell(search.best.choice))
        _build_and_solve(own)


def _build_and_solve(search: Search) -> None:
    started = search.clock.elapsed
    try:
        built = build(search.problem, search.bound, search.results, search.clock)
        strengthen(built, search.clock)
        session = Session(built, search.clock, highs_options(search))
    finally:
        search.build_seconds += search.clock.elapsed - started
    minimise_cost(search, session, search.best and search.best.choice)


def highs_options(search: Search) -> dict[str, object]:
    """Where each of its schemes can be replayed, HiGHS is not told the gap, but is stopped once that is reached.

    It then takes the same path under any gap, and a stricter one cannot end with a dearer scheme.
    """
    gap = 0.0 if len(search.problem.tree) <= QUICK_REPLAY else GAP_MARGIN * float(search.gap)
    return {"random_seed": search.seed % 2**31, "threads": search.threads, "mip_rel_gap": gap, **search.highs_options}


def minimise_cost(search: Search, session: Session, first: Choice | None) -> Any:
    """Returns the variables' values at the best scheme, if HiGHS found that one."""
    best_values, best_is_cut_off = None, False
    unit, step = session.built.scaled.cost_unit, search.problem.cost_step

    def prove(lower: float) -> bool:
        """HiGHS's bound holds for the schemes not cut off. None that was cut off is better than the best."""
        best = search.best.extra if search.best else math.inf
        ticks = max(0, lower - TOLERANCE) * unit
        if ticks > best and not best_is_cut_off:
            return False  # a scheme in hand contradicts HiGHS, so its bound proves nothing
        ticks = min(ticks, best)
        if math.isfinite(lower) or (lower > 0 and search.best):
            search.prove(step * math.ceil(ticks / step) if ticks < best else int(best))
        return search.over

    def offer(values: Any) -> bool:
        nonlocal best_values
        best, fits = search.best, search.offer(session.choice(values))
        best_values = best_values if search.best is best else values
        return fits

    on_solution = offer if len(search.problem.tree) <= QUICK_REPLAY else lambda _: None
    start, overflows = session.built.settings(first) if first else [], 0
    while not search.over:
        answer = session.highs.run(start, on_solution, prove)
        prove(answer.lower)
        fits = answer.values is not None and offer(answer.values)
        prove(answer.lower)
        if not answer.finished or search.over:
            break
        if answer.values is None:
            search.infeasible = search.best is None
            break
        if not fits:
            overflows += 1
            session.cut_overflow(session.choice(answer.values), search.bound)
            if overflows == OVERFLOWS_BEFORE_SECURING:
                safe = session.run_below_bound(on_solution)
                if safe.values is not None:
                    offer(safe.values)
                if not safe.finished:
                    break
            if search.best and not best_is_cut_off:
                start = session.built.settings(search.best.choice)
        elif search.highs_options.keys() & {"mip_rel_gap", "mip_abs_gap"}:
            break  # the user's own rule for stopping is met
        else:
            session.cut_no_cheaper(session.choice(answer.values))
            start, best_is_cut_off = [], True
    return best_values


def least_peak(search: Search, lean: Incumbent) -> tuple[Incumbent, bool]:
    """Lower a scheme's peak as far as the ties allow. Also returns whether that is proven."""
    problem, step = search.problem, search.problem.size_step
    with suppress(OutOfTimeError):
        built = build(problem, lean.peak - 1, False, search.clock)
        built.model.objective.expr = built.model.peak[0]
        session = Session(built, search.clock, highs_options(search))
        while not search.clock.expired:
            answer = session.highs.run([], lambda _: None, lambda _: False)
            if answer.values is None:
                return lean, answer.finished
            choice = session.choice(answer.values)
            lean = min(lean, Incumbent(choice, *problem.measure(choice), "ip"), key=lambda scheme: scheme.peak)
            if (answer.lower - SLACK) * built.scaled.memory_unit > lean.peak - step:
                return lean, True
            if not answer.finished:
                break
            session.cut_overflow(choice, lean.peak - 1)
    return lean, False

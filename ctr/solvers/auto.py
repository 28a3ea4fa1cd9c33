"""Running a solver by name, and the default that combines them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from fractions import Fraction

from ctr.solvers import anneal, dp, ip
from ctr.solvers.catalog import AUTO, BASELINES, SOLVERS
from ctr.solvers.declaration import Solver
from ctr.solvers.dp.refinement import bound_results, holds_sizes_exactly
from ctr.solvers.search import Search

FEW_GROUPS = 36
"""Up to this many, without result checkpoints, HiGHS needs no start from the annealer."""
LARGE_TREE = 500
"""Beyond this many, HiGHS rarely gets anywhere with result checkpoints or ties, and annealing gets most time."""
SLOW_BASELINES = 50_000
"""Beyond this many calls the baselines take long enough to run beside `dp`, whose first rounds use one thread."""
PLAIN_GAP, ROUGH_GAP = Fraction(1, 10_000), Fraction(1, 100)
"""How closely the basic problem is solved before result checkpoints are first tried, on a small and a large tree."""


def run(search: Search, solver: str) -> None:
    chosen = SOLVERS.get(solver)
    with search.within_memory():
        if not (chosen and chosen.is_baseline):
            search.offer_obvious()
            if search.over:
                return
        if chosen and not chosen.wants_start:
            chosen.run(search)
        elif search.results:
            _with_results(search, solver)
        else:
            _start(search, solver)
            _finish(search, solver)


def _run_baselines(search: Search) -> None:
    for name in BASELINES:
        SOLVERS[name].run(search)


def _baselines_run_beside_dp(search: Search, solver: str) -> bool:
    return _suits_dp(search, solver) and len(search.problem.tree) > SLOW_BASELINES


@contextmanager
def _beside_baselines(search: Search) -> Iterator[None]:
    """Their best scheme is taken over only after the block, so the answer does not depend on who is faster."""
    own = replace(search, report=None)

    def run_all() -> None:
        for name in BASELINES:
            own.adopt(search.best)  # A baseline gives up once it cannot beat this.
            SOLVERS[name].run(own)

    with ThreadPoolExecutor(1) as executor:
        finished = executor.submit(run_all)
        if search.threads == 1:
            wait([finished])
        try:
            yield
        finally:
            wait([finished])
            search.adopt(own.best)
        finished.result()


def _prover(solver: str) -> Solver:
    """`auto` leaves to the integer program what the dynamic program cannot do."""
    return SOLVERS.get(solver, ip.SOLVER)


def _suits_dp(search: Search, solver: str) -> bool:
    groups = search.problem.groups
    is_small = len(groups) <= AUTO.changes_method_above
    return solver == "auto" and dp.SOLVER.handles(search.results, groups.tie) and not is_small


def _start(search: Search, solver: str) -> None:
    """Find a good scheme for the solver that proves to start from."""
    groups = search.problem.groups
    is_basic = not groups.tie and not search.results
    if not search.over and is_basic and not _baselines_run_beside_dp(search, solver):
        _run_baselines(search)
    needs_no_start = len(groups) <= (AUTO.changes_method_above if search.results else FEW_GROUPS)
    if search.over or _suits_dp(search, solver) or needs_no_start:
        return
    if search.results and not groups.tie:
        bound_results(search)
    if not _prover(solver).reaches(search.problem, search.results):
        anneal.solve(search)
        return
    unlikely_to_be_proven = (search.results or groups.tie) and len(groups) > LARGE_TREE
    # The annealer gets nearly all the time where its scheme will be the answer, and else leaves most to the proof.
    with search.clock.share(0.9 if unlikely_to_be_proven else 0.3):
        anneal.solve(search, patience=4 if unlikely_to_be_proven else 2)


def _prove(search: Search, solver: str) -> None:
    if _suits_dp(search, solver):
        is_their_turn = _baselines_run_beside_dp(search, solver) and not search.rounds_done
        with _beside_baselines(search) if is_their_turn else nullcontext():
            dp.solve(search)
        if search.over or holds_sizes_exactly(search.problem):
            return
    if not search.over and _prover(solver).reaches(search.problem, search.results):
        _prover(solver).run(search)


def _finish(search: Search, solver: str) -> None:
    """Prove. Where the integer program is out of reach, `auto` anneals for the rest of its time."""
    _prove(search, solver)
    is_left_to_ip = not (_suits_dp(search, solver) and holds_sizes_exactly(search.problem))
    if is_left_to_ip and not _prover(solver).reaches(search.problem, search.results):
        if solver == "auto" and search.clock.remaining < math.inf:
            anneal.solve(search, patience=math.inf)
        if solver != "auto" or not search.clock.expired:
            search.obstacle = "size"


def _with_results(search: Search, solver: str) -> None:
    """The basic problem comes first and is not limited to a share of the time, so that results only add to it.

    Its proof may never end, so results are tried briefly before the last of it. It then goes on until it is solved, or
    is proven to cost more than their scheme.
    """
    groups = search.problem.groups
    many_ties, is_large = groups.tie and len(groups) > FEW_GROUPS, len(groups) > LARGE_TREE
    # On all but large trees the start does not depend on the gap, so that a stricter one only adds to the search.
    plain = search.without_results(max(ROUGH_GAP, search.gap) if is_large else PLAIN_GAP)

    def take_stock() -> None:
        search.infeasible, search.running = plain.infeasible, plain.running
        search.build_seconds, plain.build_seconds = search.build_seconds + plain.build_seconds, 0.0
        search.prove(0)

    with plain.within_memory():
        _start(plain, "auto")
        if not many_ties:
            _prove(plain, "auto")
    take_stock()
    plain.gap = min(plain.gap, search.gap)
    if not (many_ties or is_large):
        _start(search, solver)
    elif not plain.over:
        with search.clock.share(0.1):
            if not groups.tie:
                bound_results(search)
            anneal.solve(search, patience=2)
    plain.to_beat = search.best and search.best.extra
    if not search.over and not plain.over and not plain.obstacle:
        with plain.within_memory():
            _prove(plain, "auto")
        take_stock()
    if many_ties or is_large:
        _start(search, solver)
    _finish(search, solver)

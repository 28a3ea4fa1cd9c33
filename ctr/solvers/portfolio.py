"""The portfolio: for each variant of the problem, which solver runs when, and with what share of the time.

A solver that is asked for by name goes the same way as `auto`, which finds it a start, and then does the proving.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from fractions import Fraction
from functools import partial

from ctr._base.clock import OutOfTimeError
from ctr.model.storage import Storage
from ctr.model.terms import MAX_UNROLLED
from ctr.solvers import anneal, baselines, dp, ip, long_loops, stretches, tied_loops
from ctr.solvers.catalog import AUTO, BASELINES, SOLVERS, abilities
from ctr.solvers.declaration import Solver
from ctr.solvers.dp.refinement import bound_results, holds_sizes_exactly
from ctr.solvers.ip.formulation import takes_stretches
from ctr.solvers.progress import DIRECT
from ctr.solvers.routines import QUICK_START, has_long_row
from ctr.solvers.search import Search
from ctr.solvers.tape_bound import bound_by_tape
from ctr.solvers.written_out import WrittenOut

FEW_GROUPS = 36
"""Up to this many, without result checkpoints, HiGHS needs no start from the annealer."""
LARGE_TREE = 500
"""Beyond this many, HiGHS rarely gets anywhere with result checkpoints or ties, and annealing gets most time."""
SLOW_BASELINES = 50_000
"""Beyond this many calls the baselines take long enough to run beside `dp`, whose first rounds use one thread."""
PLAIN_GAP, ROUGH_GAP = Fraction(1, 10_000), Fraction(1, 100)
"""How closely the basic problem is solved before result checkpoints are first tried, on a small and a large tree."""
BASELINE_SHARE = 0.2
"""Of the time: the most for Revolve, and then for the search without stretches, where one with them is to follow."""
WIDE_GAP = Fraction(1, 10)
"""If the method for long rows leaves more, the steps may be too unlike for it, and single calls are tried too."""
RENTS = 10
"""The prices of writing that are tried for a bounded disk."""
SHORT_ROW = 14
"""Beyond this many calls, HiGHS rarely proves a tree with stretches and a bounded disk, and only uses up the time."""
FEW_CALLS = 8
"""Up to here, the integer program with both stretches and results is proven within seconds."""


def run(search: Search, solver: str) -> None:
    problem, chosen = search.problem, SOLVERS.get(solver)
    if (taken := _storage_taken(search, solver)) != problem.tree.prices:
        with search.sub(problem.priced(taken)).turn() as own:
            run(own, solver)
        return
    with search.within_memory():
        if not (chosen and chosen.is_baseline):
            search.offer_obvious(leanest=problem.is_plain or len(problem.tree) <= QUICK_START)
            if search.solved or (search.best and search.over):
                return
        if problem.is_plain and not problem.tree.storage.has_disk:
            _single_calls(search, solver)
            return
        if abilities(solver).proves:
            search.prove(bound_by_tape(problem, search.bound, search.results))
        (_with_disk if problem.tree.storage.has_disk else _tied_loops if problem.tie else _loops)(search, solver)
    # The leanest scheme of a long row takes as long to replay as a good one, so it is only the last resort.
    if not (search.best or search.infeasible or (chosen and chosen.is_baseline)):
        with search.within_memory():
            search.running = DIRECT
            search.offer_obvious()


def _storage_taken(search: Search, solver: str) -> Storage:
    """A solver that does not know some of the storage works without it. The replay still counts it."""
    prices = search.problem.tree.prices
    if search.stores_results or search.problem.tie:
        return Storage()
    return prices if abilities(solver).disk else prices.without_disk()


# Trees without stretches or loops


def _single_calls(search: Search, solver: str) -> None:
    chosen = SOLVERS.get(solver)
    if chosen and not chosen.wants_start:
        chosen.solve(search)
    elif search.results:
        _with_results(search, solver)
    else:
        _start(search, solver)
        _finish(search, solver)


def _run_baselines(search: Search) -> None:
    for name in BASELINES:
        SOLVERS[name].solve(search)


def _baselines_run_beside_dp(search: Search, solver: str) -> bool:
    return _suits_dp(search, solver) and len(search.problem.tree) > SLOW_BASELINES


@contextmanager
def _beside_baselines(search: Search) -> Iterator[None]:
    """Their best scheme is taken over only after the block, so the answer does not depend on who is faster."""
    own = search.sub(is_stand_in=True)

    def run_all() -> None:
        for name in BASELINES:
            own.adopt(search.best)  # A baseline gives up once it cannot beat this.
            SOLVERS[name].solve(own)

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
        anneal.SOLVER.solve(search)
        return
    unlikely_to_be_proven = (search.results or groups.tie) and len(groups) > LARGE_TREE
    # The annealer gets nearly all the time where its scheme will be the answer, and else leaves most to the proof.
    with search.clock.share(0.9 if unlikely_to_be_proven else 0.3):
        anneal.SOLVER.solve(search, patience=4 if unlikely_to_be_proven else 2)


def _prove(search: Search, solver: str) -> None:
    if _suits_dp(search, solver):
        is_their_turn = _baselines_run_beside_dp(search, solver) and not search.rounds_done
        with _beside_baselines(search) if is_their_turn else nullcontext():
            dp.SOLVER.solve(search)
        if search.over or holds_sizes_exactly(search.problem):
            return
    if not search.over and _prover(solver).reaches(search.problem, search.results):
        _prover(solver).solve(search)


def _finish(search: Search, solver: str) -> None:
    """Prove. Where the integer program is out of reach, `auto` anneals for the rest of its time."""
    _prove(search, solver)
    is_left_to_ip = not (_suits_dp(search, solver) and holds_sizes_exactly(search.problem))
    if is_left_to_ip and not _prover(solver).reaches(search.problem, search.results):
        if solver == "auto" and search.clock.remaining < math.inf:
            anneal.SOLVER.solve(search, patience=math.inf)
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
    plain = search.sub(results=False)
    plain.gap = max(ROUGH_GAP, search.gap) if is_large else PLAIN_GAP
    with plain.turn():
        _start(plain, "auto")
        if not many_ties:
            _prove(plain, "auto")
    search.obstacle = None
    search.prove(0)
    plain.gap = min(plain.gap, search.gap)
    if not (many_ties or is_large):
        _start(search, solver)
    elif not plain.over:
        with search.clock.share(0.1):
            if not groups.tie:
                bound_results(search)
            anneal.SOLVER.solve(search, patience=2)
    plain.to_beat = search.best and search.best.extra
    if not search.over and not plain.over and not plain.obstacle:
        with plain.turn():
            _prove(plain, "auto")
        search.obstacle = None
    if many_ties or is_large:
        _start(search, solver)
    _finish(search, solver)


# Trees with stretches or loops


def _loops(search: Search, solver: str) -> None:
    problem, chosen = search.problem, SOLVERS.get(solver)
    if solver == "auto" and search.stores_results:
        _stretches_or_results(search)
        if not search.over and problem.stretches and problem.tree.unrolled_calls <= FEW_CALLS:
            ip.SOLVER.solve(search)
    elif solver in ("auto", "dp"):
        _loops_by_dp(search, solver)
        if solver == "auto" and not search.over and problem.stretches and takes_stretches(problem.tree):
            ip.SOLVER.solve(search)  # Here `dp` leaves a gap only where floats cannot hold the numbers.
    elif solver == "ip" and problem.stretches:
        _stretches_by_ip(search)
    elif chosen and chosen.needs_states:
        chosen.solve(search)
    else:
        _without_stretches(search, solver)


def _first_schemes(search: Search) -> None:
    problem = search.problem
    if not problem.tree.storage.has_disk:
        long_loops.START.run(search)
    else:
        with _without_disk(search).turn() as own:
            if own.problem.leanest.peak <= own.bound:
                long_loops.START.run(own)
    if len(problem.tree) <= QUICK_START:
        (baselines.HREVOLVE if problem.tree.storage.has_disk else baselines.REVOLVE).solve(search)


def _loops_by_dp(search: Search, solver: str) -> None:
    from ctr.solvers.stretches.rounds import AT_ONCE, MOST_OPTIONS, exact_options

    def single_calls() -> None:
        with search.clock.share(BASELINE_SHARE if problem.stretches else 0.7):
            _without_stretches(search, solver)
        search.obstacle = None

    problem = search.problem
    with suppress(OutOfTimeError):
        with search.clock.share(BASELINE_SHARE), suppress(OutOfTimeError):
            _first_schemes(search)
        if search.over:
            return
        options = exact_options(problem)
        is_long = options > AT_ONCE and has_long_row(problem)
        if is_long:
            long_loops.SOLVER.solve(search, rounds=2 if options <= MOST_OPTIONS else None)
        if options > MOST_OPTIONS and not search.over and (not is_long or (search.proven_gap or 1) > WIDE_GAP):
            single_calls()
        # With fewer choices, the graph still finds what only single steps can show, but it has no eye for long loops.
        is_worth_narrowing = len(problem.tree) <= QUICK_START and not has_long_row(problem, most_cuts=math.inf)
        if options <= MOST_OPTIONS or not is_long or is_worth_narrowing:
            with search.within_memory():
                stretches.SOLVER.solve(search)
    _give_up(search)


def _stretches_by_ip(search: Search) -> None:
    tree = search.problem.tree
    with search.clock.share(BASELINE_SHARE):
        baselines.REVOLVE.solve(search)
    if search.stores_results and takes_stretches(tree):
        with search.sub(results=False).turn(0.5) as stretched:
            _stretches_by_ip(stretched)
    is_next = takes_stretches(tree) and not search.stores_results
    if not is_next or tree.unrolled_calls > AUTO.changes_method_above:
        with search.clock.share(BASELINE_SHARE if is_next else 1):
            _without_stretches(search, "ip")
    if is_next or (not search.over and takes_stretches(tree, search.stores_results)):
        ip.SOLVER.solve(search)
    else:
        _give_up(search)


def _stretches_or_results(search: Search) -> None:
    """Each has its turn. What the first leaves goes to the second."""
    with search.sub(results=False).turn(0.5) as stretched:
        _loops_by_dp(stretched, "auto")
    was_cut_short = not (stretched.solved or stretched.obstacle)
    _without_stretches(search, "auto")
    if was_cut_short and not search.over:
        with stretched.turn():
            _loops_by_dp(stretched, "auto")
    _give_up(search)


def _without_stretches(search: Search, solver: str) -> None:
    """Solve the tree with its loops written out and with checkpoints for single calls only."""
    tree = search.problem.tree
    if tree.has_loops and tree.unrolled_calls > MAX_UNROLLED:
        search.running, search.obstacle = solver, "size"
        return
    written_out = WrittenOut(search.problem, stretches=False)
    with written_out.search(search).turn() as plain:
        run(plain, solver)


def _give_up(search: Search) -> None:
    if not search.over:
        search.obstacle = search.obstacle or "size"


# Trees with a disk


def _with_disk(search: Search, solver: str) -> None:
    problem, chosen, calls = search.problem, SOLVERS.get(solver), search.problem.tree.unrolled_calls
    if chosen and chosen.is_baseline:
        chosen.solve(search)
        return
    suits_ip = takes_stretches(problem.tree) if problem.stretches else calls <= ip.SOLVER.most_calls
    if chosen and chosen.wants_start:
        with search.clock.share(BASELINE_SHARE if suits_ip else 1), _without_disk(search).turn() as own:
            run(own, solver)
        search.obstacle = None
    else:
        suits_ip &= not chosen and calls <= (SHORT_ROW if problem.stretches else LARGE_TREE)
        if problem.tree.disk_bound is not None:
            with search.clock.share(0.5 if suits_ip else 1):
                _bounded_disk(search)
        elif problem.is_plain:
            dp.SOLVER.solve(search)
        else:
            _loops_by_dp(search, solver)
    if suits_ip:
        ip.SOLVER.solve(search)
    else:
        _give_up(search)


def _without_disk(search: Search, bound: int | None = None, copy: int | None = None) -> Search:
    prices = search.problem.tree.prices
    return search.sub(search.problem.priced(Storage(copy=prices.copy if copy is None else copy)), bound=bound)


def _bounded_disk(search: Search) -> None:
    """Two relaxations give bounds: a disk of any size, and as much more memory as the disk has room."""
    problem, tree, prices = search.problem, search.problem.tree, search.problem.tree.prices
    room = tree.disk_bound or 0

    def solved(child: Search, share: float, gap: Fraction = ROUGH_GAP) -> Search:
        # Until some scheme fits, a wide gap would stop the child at one that puts everything on the disk.
        child.gap = max(gap, search.gap) if search.best else gap
        if not search.over:
            with child.turn(share):
                run(child, "dp")
        return child

    def relaxed(child: Search) -> None:
        """A closer look pays only if the real problem has a scheme that is as good."""
        if solved(child, 0.3).best and child.best and search.best and search.best.extra <= child.best.extra:
            solved(child, 0.5, search.gap)

    relaxed(search.sub(problem.priced(prices)))
    if not (search.over or problem.is_plain):
        with search.clock.share(BASELINE_SHARE), suppress(OutOfTimeError):
            _first_schemes(search)
        with search.clock.share(0.5):
            long_loops.SOLVER.solve(search, rounds=2)
    relaxed(_without_disk(search, search.bound + room, min(prices.copy, prices.write, prices.read)))
    if search.over or (not problem.is_plain and has_long_row(problem)):
        return
    solved(_without_disk(search), 0.3)
    # A rent on all that is written drives the least useful items off the disk. The lowest that makes room is sought.
    low, high = 0, 4 * (1 + tree.one_run // max(1, problem.all_split_peak) + prices.write) * RENTS**2
    for _ in range(RENTS):
        rent = math.isqrt(max(1, low, high // 2**RENTS) * high)
        found = solved(search.sub(problem.priced(prices._replace(write=prices.write + rent))), 0.2).best
        if not found or high - low < 2:
            break
        low, high = (low, rent) if problem.outcome(found.choice).disk_peak <= room else (rent, high)


# Loops under ties


def _tied_loops(search: Search, solver: str) -> None:
    proves = abilities(solver).proves
    branching = tied_loops.solver(partial(_modes_of_a_stand_in, solver=solver), proves)
    if not search.stores_results:
        branching.run(search)
        return
    # Stored results take the loops written out, and then no snapshots.
    with search.sub(results=False).turn(0.5) as plain:
        branching.run(plain)
    if not search.over:
        _without_stretches(search, solver)
    if proves:
        _give_up(search)


def _modes_of_a_stand_in(search: Search, solver: str) -> None:
    """The integer program takes a tied loop as it is. Only the annealer needs it written out."""
    problem = search.problem
    if not search.over:
        search.offer_obvious()
    if search.over:
        return
    wants_annealing = len(problem.groups) > FEW_GROUPS and problem.tree.unrolled_calls <= MAX_UNROLLED // 20
    if problem.is_plain:
        _single_calls(search, solver)
    elif solver == "anneal" or wants_annealing:
        _without_stretches(search, solver)
    elif ip.SOLVER.reaches(problem, False):
        ip.SOLVER.solve(search)
    else:
        _give_up(search)

"""Running a solver by name, and the default that combines them."""

from __future__ import annotations

from ctr.solvers import BASELINES
from ctr.solvers.search import Search

SMALL_TREE = 12
"""Up to this many decisions the integer program is done before a kernel would be compiled."""
LARGE_TREE = 500
"""Beyond this many, HiGHS rarely gets anywhere with result checkpoints, and the annealer gets most of the time."""


def run(search: Search, solver: str) -> str:
    """Returns the name of the solver that was used."""
    from ctr.solvers import anneal, baselines, dp

    if solver in BASELINES:
        baselines.solve(search, solver)
        return solver
    search.offer_obvious()
    groups = search.problem.groups
    if solver == "auto":
        solver = "ip" if search.results or groups.tie or len(groups) <= SMALL_TREE else "dp"
        if solver == "dp":
            _offer_baselines(search)
    if solver == "dp":
        dp.solve(search)
    elif solver == "anneal":
        anneal.solve(search)
    elif not search.over:
        from ctr.solvers import ip

        _find_start(search)
        ip.solve(search)
    return solver


def _offer_baselines(search: Search) -> None:
    from ctr.solvers import baselines

    if not search.over and not search.problem.groups.tie:
        baselines.solve(search, *BASELINES)


def _find_start(search: Search) -> None:
    """A good scheme for the integer program to start from and, with result checkpoints, a bound."""
    from ctr.solvers import anneal, dp

    groups = search.problem.groups
    if search.results:
        with search.without_results(), search.clock.share(0.5):
            run(search, "auto")
    else:
        _offer_baselines(search)
    if len(groups) <= (SMALL_TREE if search.results else 3 * SMALL_TREE):
        return
    if search.results and not groups.tie:
        dp.bound_results(search)
    unlikely_to_be_proven = search.results and len(groups) > LARGE_TREE
    with search.clock.share(0.9 if unlikely_to_be_proven else 0.3):
        anneal.solve(search, patience=4 if unlikely_to_be_proven else 2)

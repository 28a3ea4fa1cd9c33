"""Simulated annealing over schemes, for every variant of the problem. It finds schemes and proves nothing."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from ctr.scheme import Choice
from ctr.solvers.anneal.chain import BATCH, MOST_SWITCHES, Moves, Tracks, run_chain
from ctr.solvers.anneal.circuit import build, grouped, new_state
from ctr.solvers.grid import cost_grid, memory_grid
from ctr.solvers.jit import compiled
from ctr.solvers.search import Search

HEATS = (1.0, 0.25, 0.05, 0.01)
"""How hot each chain of a round starts: the hot ones explore, the cool ones refine the best scheme so far."""
MOVES_PER_SWITCH = 50
WORTHWHILE_GAIN = 1e-3


def solve(search: Search, patience: int = 3) -> None:
    """Run rounds of doubling length until `patience` of them in a row have gained next to nothing."""
    if search.over:
        return
    annealer = Annealer(search)
    if not len(annealer.moves.switches):
        return
    length, stale = max(2000, MOVES_PER_SWITCH * len(annealer.moves.switches)), 0
    with ThreadPoolExecutor(search.threads) as executor:
        while stale < patience and not search.over:
            over, extra = annealer.standing
            annealer.round(length, executor)
            gained = annealer.standing[0] < over or annealer.standing[1] < (1 - WORTHWHILE_GAIN) * extra
            length, stale = 2 * length, 0 if gained else stale + 1


class Annealer:
    def __init__(self, search: Search) -> None:
        problem = search.problem
        self.search, self.groups = search, problem.groups
        memory, cost = memory_grid(problem, round_up=False), cost_grid(problem)
        self.circuit, self.bound = build(problem, memory, cost), memory.limit(search.bound)
        self.moves = self._moves()
        self.seeds = np.random.default_rng(search.seed)

        start = search.best.choice if search.best else problem.leanest_tied
        self.on = np.zeros(2 * len(self.groups), np.int64)
        for offset, calls in enumerate(start):
            self.on[[2 * group + offset for group in self.groups.containing(calls)]] = 1
        self.standing = (0.0 if search.best else np.inf, np.inf)
        """The overshoot and the extra cost of `on`."""

        def positive(values: Any) -> Any:
            return values[values > 0] if values.any() else np.ones(1)

        gates = self.circuit.gates
        costs = positive(np.bincount(self.groups.of_call, cost(problem.tree.total_cost))[1:])
        tapes = positive(gates["lead_tape"] + gates["last_tape"])
        self.cost_range = np.quantile(costs, 0.1) / 20, max(costs.mean() / 2, np.quantile(costs, 0.1))
        self.size_range = np.quantile(tapes, 0.1) / 20, tapes.max()
        self.penalty = (
            2 * max(1.0, problem.tree.total_cost[0] / cost.unit) / max(1.0, problem.all_split_peak / memory.unit)
        )

    def round(self, length: int, executor: ThreadPoolExecutor) -> None:
        """First find a fit, if there is none yet; after that, make it cheap."""
        chain = partial(self._chain, length=length, fit_only=self.standing[0] > 0)
        ends = sorted(executor.map(chain, HEATS, self.seeds.integers(2**31, size=len(HEATS))), key=lambda end: end[0])
        for standing, on in ends:
            if standing < self.standing and (standing[0] or self.search.offer(self._choice(on))):
                self.standing, self.on = standing, on

    def _chain(self, heat: float, seed: int, length: int, fit_only: bool) -> tuple[tuple[float, float], Any]:
        cold, hot = self.size_range if fit_only else self.cost_range
        active, place, changed, is_changed = np.zeros((4, len(self.on) + 1), np.int64)
        tracks = Tracks(np.zeros(MOST_SWITCHES + 8, np.int64), active, place, changed, is_changed, self.on.copy())
        schedule = max(hot * heat, 2 * cold), cold, 1.0 if fit_only else self.penalty, length // BATCH, int(seed)
        state = new_state(self.circuit, self.on)
        halt = self.search.clock.flag
        standing = compiled(run_chain)(self.circuit, self.moves, state, tracks, self.bound, fit_only, *schedule, halt)
        return standing, tracks.best

    def _choice(self, on: Any) -> Choice:
        return self.groups.choice(np.flatnonzero(on[::2]).tolist(), np.flatnonzero(on[1::2]).tolist())

    def _moves(self) -> Moves:
        groups, of_call = self.groups, np.array(self.groups.of_call)
        free = np.zeros(2 * len(groups), np.int64)
        free[::2] = [mode is None for mode in groups.fixed]
        free[1::2] = np.array(groups.storable) & self.search.results
        edges = np.unique(of_call[list(self.search.problem.tree.parent[1:])] * len(groups) + of_call[1:])
        callers, callees = np.divmod(edges, len(groups))
        links = *grouped(callees, callers, len(groups)), *grouped(callers, callees, len(groups))
        return Moves(free, np.flatnonzero(free), *links)

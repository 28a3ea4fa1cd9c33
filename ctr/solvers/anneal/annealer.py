"""Rounds of Metropolis chains, each round from the best scheme so far."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ctr._base.jit import compiled
from ctr.model.scheme.choice import Choice
from ctr.solvers.anneal.chain import STAGES, ChainLists, Cooling, run_chain
from ctr.solvers.anneal.circuit import build, new_state
from ctr.solvers.anneal.moves import MOST_SWITCHES, neighbourhood
from ctr.solvers.blame import to_blame
from ctr.solvers.scale import cost_grid, memory_grid
from ctr.solvers.search import QUICK_REPLAY, Search

CHAINS = 8
"""A round has this many chains. Each starts from the best scheme so far, and cools in its own way."""
FIRST_MOVES_PER_SWITCH = 30
"""Enough for a first chain to try each switch at several temperatures."""
FIRST_WORK = 5_000_000
"""The most gate updates in a first chain, so that even on a large tree it cools long before the time is up."""
GATES_BESIDE_DEPTH = 10
"""A move updates a gate for each caller, and about this many for the pairs of callees on the way."""
GROWTH = 1.3
"""Of the chains' length from round to round, so that the eight rounds of the usual patience make it eightfold."""
WORTHWHILE_GAIN = 1e-3
"""A round that lowers the extra cost by a smaller share uses up patience."""
MOST_REPAIRS = 4
"""Each takes two replays, and mends one moment at which the memory overflows."""


def anneal(search: Search, patience: float = 8) -> None:
    """Run longer and longer rounds, until `patience` of them in a row have gained next to nothing."""
    annealer = Annealer(search)
    gates_per_move = GATES_BESIDE_DEPTH + search.problem.tree.shape.depth.mean()
    length, stale = min(FIRST_MOVES_PER_SWITCH * len(annealer.moves.switches), FIRST_WORK / gates_per_move), 0
    with ThreadPoolExecutor(search.threads) as executor, search.within_memory():
        while length and stale < patience and not search.over:
            over, extra = annealer.score
            annealer.round(int(length) + STAGES, executor)
            gained = annealer.score[0] < over or annealer.score[1] < (1 - WORTHWHILE_GAIN) * extra
            length, stale = GROWTH * length, 0 if gained else stale + 1
    annealer.offer(annealer.on)


class Annealer:
    def __init__(self, search: Search) -> None:
        problem = search.problem
        self.search, self.groups = search, problem.groups
        memory, cost = memory_grid(problem), cost_grid(problem)
        self.circuit, self.bound = build(problem, memory, cost), memory.limit(search.bound)
        self.cost_unit = cost.unit
        self.moves = neighbourhood(problem, search.results)
        self.confirm_later = memory.exact and len(problem.tree) > QUICK_REPLAY
        self.random = np.random.default_rng(search.seed + search.annealed)
        search.annealed += 1

        start = search.best.choice if search.best else problem.leanest_tied
        self.on = np.zeros(2 * len(self.groups), np.int64)
        for offset, calls in enumerate((start.joint, start.results)):
            self.on[[2 * group + offset for group in self.groups.containing(calls)]] = 1
        self.on[::2][problem.better_split] = 0
        self.score = (0.0 if search.best else np.inf, np.inf)
        """The overshoot and the extra cost of `on`."""

        # The tree's own scales, from which the cooling schedules are drawn.
        gates = self.circuit.gates
        costs = _positive(np.bincount(self.groups.of_call, cost(problem.tree.costs.total))[1:])
        self.small_cost, self.usual_cost = np.quantile(costs, 0.1), costs.mean()
        self.small_size = np.quantile(_positive(gates["lead_tape"] + gates["last_tape"]), 0.1)
        self.span = max(self.small_size, (problem.all_split_peak - problem.leanest.peak) / memory.unit)
        self.price = max(1, problem.tree.one_run / cost.unit) / max(1, problem.all_split_peak / memory.unit)

    def round(self, length: int, executor: ThreadPoolExecutor) -> None:
        coolings = [self._draw_cooling(length) for _ in range(CHAINS)]
        ends = executor.map(self._chain, coolings, self.random.integers(2**31, size=CHAINS).tolist())
        for score, on in sorted(ends, key=lambda end: end[0]):
            if score >= self.score:
                break
            if score[0] or self.confirm_later or self.offer(on):
                self.score, self.on = score, on
            elif self.search.best and not self.search.clock.expired:
                self._repair(on)

    def _repair(self, on: Any) -> None:
        """A scheme may fit only because its sizes were rounded. Take back the changes to blame, and keep the rest."""
        search = self.search
        for _ in range(MOST_REPAIRS):
            before = on.copy()
            for offset, calls in enumerate(to_blame(search.problem, self._choice(on), search.bound)):
                switches = [2 * group + offset for group in self.groups.containing(calls)]
                on[switches] = self.on[switches]
            if np.array_equal(on, before) or search.clock.expired:
                return
            if self.offer(on):
                score = 0.0, search.problem.measure(self._choice(on))[1] / self.cost_unit
                if score < self.score:
                    self.score, self.on = score, on
                return

    def _draw_cooling(self, length: int) -> Cooling:
        """No one schedule suits all bounds: a knapsack wants a cold start and a soft bound, a tight fit the opposite.

        While no scheme fits, the cost counts for nothing.
        """

        def between(low: float, high: float) -> float:
            return float(low * (high / low) ** self.random.random())

        # A chain ends too cold to pay for even a cheap call, and may start hot enough to pay for a usual one.
        cold = float(self.small_cost / 100)
        hot = max(2 * cold, self.usual_cost * between(0.002, 1))
        # The penalty ends up setting in within a small tape, and may start out spread over the whole range of memory.
        hard = float(self.small_size * between(0.01, 0.3))
        soft = max(hard, self.span * between(0.003, 1))
        # Memory starts at around what the tree pays for it on average, and only gets dearer.
        price = self.price * between(0.4, 10)
        prices = price, price * between(1, 100)
        return Cooling((hot, cold), (soft, hard), prices, between(0.003, 1), float(not self.score[0]), length)

    def _chain(self, cooling: Cooling, seed: int) -> tuple[tuple[float, float], Any]:
        active, place, changed, is_changed = np.zeros((4, len(self.on) + 1), np.int64)
        lists = ChainLists(np.zeros(MOST_SWITCHES + 1, np.int64), active, place, changed, is_changed, self.on.copy())
        state, halt = new_state(self.circuit, self.on), self.search.clock.flag
        score = compiled(run_chain)(self.circuit, self.moves, state, lists, self.bound, cooling, seed, halt)
        return score, lists.best

    def offer(self, on: Any) -> bool:
        return self.search.offer(self._choice(on))

    def _choice(self, on: Any) -> Choice:
        return self.groups.choice(np.flatnonzero(on[::2]).tolist(), np.flatnonzero(on[1::2]).tolist())


def _positive(values: Any) -> Any:
    return values[values > 0] if values.any() else np.ones(1)

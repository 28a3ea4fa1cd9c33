import numpy as np
import pytest
from scipy.optimize import differential_evolution

import fitting
from fitting.curves.annealer import Schedule, anneal
from fitting.curves.objective import Objective
from fitting.curves.search import search
from tests.fitting.series import case


def rastrigin(points):
    return 1 + (points**2 + 3 * (1 - np.cos(2 * np.pi * points))).sum(axis=1)


def run(seed, schedule):
    starts, widths = np.full((schedule.chains, 2), 4.0), np.full(2, 10.0)
    return anneal(rastrigin, lambda points: points.clip(-5, 5), starts, widths, schedule, np.random.default_rng(seed))


def test_chains_leave_a_local_minimum_for_the_global_one():
    ends, _ = run(0, Schedule())
    assert np.abs(ends[0]).max() < 0.02


def test_history_follows_the_schedule_and_the_seed():
    schedule = Schedule(chains=3, temperatures=7)
    first, again, other = (run(seed, schedule)[1] for seed in (1, 1, 2))
    assert first.shape == (8, 3)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_backtracking_at_once_undoes_every_uphill_step():
    def rises(after):
        return (np.diff(run(0, Schedule(backtrack_after=after))[1], axis=0) > 0).any()

    assert rises(1000)
    assert not rises(1)


def test_k_moves_with_i_so_that_the_slope_at_the_largest_size_stays():
    log_growth = fitting.FAMILIES["exp-pol"].log_growth_at(np.array([[2, 0.5], [2, 3]]), 50, np.array([50, 50.0001]))
    first, second = np.diff(log_growth)[:, 0]
    assert first == pytest.approx(second, rel=1e-4)


@pytest.mark.parametrize(("seed", "family"), [(0, "pol-log"), (2, "pol-log"), (1, "exp-pol"), (21, "exp-pol")])
def test_without_hints_the_search_matches_differential_evolution(seed, family):
    series = case(seed)
    runs = fitting.Series.of(series.sizes, series.times)
    objective = Objective(fitting.FAMILIES[family], fitting.METRICS["mape"], runs, runs.sizes.max(), {})
    with np.errstate(all="ignore"):
        curve, _ = search(objective, [], None, Schedule(), 0)
        reference = differential_evolution(
            lambda points: objective(points.T),
            list(zip(objective.low, objective.high, strict=True)),
            vectorized=True,
            updating="deferred",
            popsize=40,
            tol=1e-6,
            seed=0,
            polish=False,
        )
    assert np.abs(curve(runs.sizes) / runs.times - 1).mean() <= reference.fun * 1.002


@pytest.mark.parametrize("options", [{"chains": 0}, {"temperatures": 2.5}, {"last_temperature": 2}])
def test_an_impossible_schedule_is_refused(options):
    with pytest.raises(fitting.InputError):
        Schedule(**options)

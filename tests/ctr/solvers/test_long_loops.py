"""The method for long rows, against the exact program and known optima."""

import json
import random
import sys
from dataclasses import replace
from itertools import pairwise
from math import inf
from statistics import median

import numpy as np
import pytest

import ctr
from benchmarks import make_loops
from ctr._base.clock import Clock
from ctr.model.problem import Problem
from ctr.solvers import long_loops, portfolio, stretches
from ctr.solvers.long_loops import frontier, grid, rounds, start
from ctr.solvers.long_loops.tables import LAST
from ctr.solvers.scale import Scaled
from ctr.solvers.search import Search
from tests import stretch_oracle as oracle
from tests.ctr.solvers.test_stretches import revolve_runs
from tests.support import DATA, in_two_parts

pytestmark = pytest.mark.slow
PHASES = [json.loads(line) for line in (DATA / "phases.jsonl").read_text().splitlines()]
MIB = 2**20


def drifted(value, rng):
    if isinstance(value, list):
        return [drifted(each, rng) for each in value]
    return value + rng.choice([0, 0, 1, 2])


def uneven_document(seed):
    """Short loops of one random step whose numbers drift, with other calls between and around them."""
    rng = random.Random(seed)
    usual, odd = (oracle.random_document(seed + each, rng.randint(1, 3), repeats=(1, 1, 2)) for each in (0, 1000))
    calls = []
    for number in range(count := rng.randint(3, 6)):
        is_odd = rng.random() < 0.3
        step, *inner = (odd if is_odd else usual)["calls"]
        step = step | {"parent": None, "repeat": 1 if is_odd else rng.randint(1, 4), "checkpoint": 1 + seed % 4}
        step |= {"state": 1 + seed % 3} if rng.random() < 0.9 else {}
        for call in step, *inner:
            parent = f"{number}.{call['parent']}" if call["parent"] else "main"
            names = {"id": f"{number}.{call['id']}", "parent": parent}
            sizes = ("tape", "overhead", "cost", "checkpoint", "state")
            calls.append(call | names | {name: drifted(call[name], rng) for name in sizes if name in call})
    main = {"id": "main", "tape": drifted([0] * (count + 1), rng), "cost": drifted([0] * (count + 1), rng)}
    document = {"hold_checkpoints": usual["hold_checkpoints"], "calls": [main, *calls]}
    return oracle.written_out(document) if seed % 5 == 0 else document


@pytest.fixture
def as_long_rows(monkeypatch):
    """Gives the bound, and the peak and extra cost of the scheme, where even short rows count as long."""
    monkeypatch.setattr(rounds, "LONG_LOOP", 2)
    monkeypatch.setattr(rounds, "MANY_CUTS", 5)

    def solve(tree, bound, resolution, allowed=True):
        problem = Problem(tree, stretches_allowed=allowed)
        scaled = Scaled(problem, bound)
        rows = rounds.LongRows(scaled.problem)
        bounds, schemes = (rows.graph(scaled.high, resolution, is_bound, Clock(inf)) for is_bound in (True, False))
        choice = rounds.scheme_at(problem, schemes, scaled.high, resolution.pieces)
        return rounds.bound_at(bounds, scaled.high, resolution.pieces), choice and problem.measure(choice)

    return solve


@pytest.mark.parametrize("seeds", in_two_parts(range(120), 10))
def test_the_bound_is_below_the_exact_optimum_and_the_scheme_fits_wherever_a_row_stands(seeds, as_long_rows):
    schemes, proven = [], []
    for seed in seeds:
        rng, numbers = random.Random(seed), ["small", "bytes", "zeros"][seed // 2 % 3]
        looped = oracle.random_document(seed, rng.randint(2, 5), numbers, repeats=(1, 1, 5, 13))
        tree, allowed = ctr.Tree.from_dict(uneven_document(seed) if seed % 2 else looped), seed % 5 > 0
        for tightness in 1, 0.99, 0.9, 0.4:
            bound = int(ctr.bound_at(tree, tightness, stretches=allowed))
            best = ctr.solve(tree, bound, "dp", gap=0, stretches=allowed)
            detail = {"cells": [64, 1024], "kinds": [0, 1, 16, 16], "blocks": [1, 2, 8], "places": [1, 24, 24]}
            resolution = rounds.ROUNDS[1]._replace(
                bands=16, **{name: rng.choice(some) for name, some in detail.items()}
            )
            lower, found = as_long_rows(tree, bound, resolution, allowed)
            assert lower <= best.extra_cost, (seed, tightness)
            assert not found or found[0] <= bound, (seed, tightness)
            schemes.append((found[1] + 1) / (best.extra_cost + 1) if found else inf)
            proven.append((lower + 1) / (best.extra_cost + 1))
    assert np.quantile(schemes, 0.7, method="lower") <= 1.02
    assert median(proven) >= 0.8


@pytest.mark.parametrize("seeds", in_two_parts(range(60), 12))
def test_prices_come_close_to_the_optimum_of_equal_calls_with_segments_between_them(seeds, as_long_rows):
    for seed in seeds:
        rng, steps = random.Random(seed), 120
        between = {name: [rng.choice([0, rng.randint(1, 6)])] * (steps + 1) for name in ("tape", "overhead", "cost")}
        step = {name: rng.randint(1, 20) for name in ("tape", "checkpoint", "state", "cost")} | {"parent": "main"}
        calls = [{"id": "main", **between}, *(step | {"id": number} for number in range(steps))]
        tree = ctr.Tree.from_dict({"hold_checkpoints": seed % 2 == 0, "calls": calls})
        bound = ctr.least_memory(tree) + rng.randint(0, 100)
        best, (lower, (peak, extra)) = ctr.solve(tree, bound, gap=0), as_long_rows(tree, bound, rounds.ROUNDS[1])
        assert peak <= bound, seed
        # The bound cannot see that the last stretch is cut short, which matters in a loop this short.
        assert 0.9 * extra <= lower <= best.extra_cost <= extra <= 1.02 * best.extra_cost, seed


@pytest.fixture
def in_a_few_seconds(monkeypatch):
    """Keeps to the work that fits into such a time limit: three rounds for the scheme, and two for the bound."""
    prove, finest = rounds._prove_bound, rounds.ROUNDS[2]
    monkeypatch.setattr(rounds, "_prove_bound", lambda *given: given[-1] == finest or prove(*given))
    monkeypatch.setattr(rounds, "ROUNDS", rounds.ROUNDS[:3])
    monkeypatch.setattr(stretches, "SOLVER", replace(stretches.SOLVER, run=lambda _: None))
    monkeypatch.setattr(portfolio, "WIDE_GAP", 1)


def gaps_within_five_percent_of_the_optima(case):
    tree = ctr.Tree.from_dict(case["tree"])
    for bound, optimum in case["optima"]:
        solution = ctr.solve(tree, bound, gap=0.01)
        assert solution.lower_bound - tree.one_run <= optimum <= solution.extra_cost <= 1.05 * optimum, (case, bound)
        yield solution.gap


def test_loops_in_a_row_are_within_five_percent_of_their_known_optima(in_a_few_seconds):
    assert len(list(gaps_within_five_percent_of_the_optima(PHASES[0]))) == 5


def test_held_or_not_their_median_gap_is_five_percent(in_a_few_seconds):
    assert median(gap for case in PHASES for gap in gaps_within_five_percent_of_the_optima(case)) <= 0.05


@pytest.mark.parametrize("hold", [False, True])
def test_plenty_of_memory_for_a_million_drifting_steps_is_nearly_all_tape(hold):
    """A cell of the grid then holds thousands of snapshots, and all the stretches fit into the last few cells."""
    tree = ctr.Tree.from_dict(phases(40, 25_000).to_dict() | {"hold_checkpoints": hold})
    for bound in "3%", "50%":
        assert ctr.solve(tree, bound, gap=0.05).status == "optimal", bound


def loops_in_a_row(seed):
    rng = random.Random(seed)
    calls = []
    for number in range(count := rng.randint(2, 4)):
        state, numbers = (
            rng.choice([1, 2, 4]),
            {"tape": rng.choice([0, 1, 3, 6, 16, 30]), "cost": rng.choice([0, 1, 3, 30])},
        )
        numbers |= {"repeat": rng.choice([300, 3000, 10_000]), "state": state, "checkpoint": state}
        calls.append({"id": number, "parent": "main", **numbers})
    main = {"id": "main", "tape": [0] * (count + 1), "cost": 0}
    return ctr.Tree.from_dict({"hold_checkpoints": seed % 2 == 0, "calls": [main, *calls]})


@pytest.mark.parametrize("seeds", in_two_parts(range(12), 6))
def test_a_larger_bound_is_never_much_dearer(seeds, monkeypatch):
    monkeypatch.setattr(rounds, "_prove_bound", lambda *_: None)
    monkeypatch.setattr(portfolio, "WIDE_GAP", 1)
    for seed in seeds:
        tree = loops_in_a_row(seed)
        low = ctr.least_memory(tree) + random.Random(seed).choice([0, 5, 20, 100])
        costs = [ctr.solve(tree, bound).extra_cost for bound in range(low, low + 4)]
        assert all(more <= 1.02 * less for less, more in pairwise(costs)), (seed, costs)


def test_nested_loops_get_revolve_on_each_level_without_any_search(monkeypatch):
    monkeypatch.setattr(long_loops.SOLVER, "run", lambda *_, **__: None)
    loop = {"cost": 1, "checkpoint": MIB, "state": MIB, "tape": [MIB // 4, MIB // 8]}
    levels = [("step", "main", 1000), ("newton", "step", 100), ("sweep", "newton", 100)]
    calls = [loop | {"id": label, "parent": parent, "repeat": count} for label, parent, count in levels]
    tree = ctr.Tree.from_dict(
        {"calls": [{"id": "main", "tape": [0, 0], "cost": 0}, *calls[:2], calls[2] | {"tape": 4 * MIB}]}
    )
    # With 64 snapshots, Revolve runs a step again twice at most, and each of the inner ones 1.4 times on average.
    assert ctr.solve(tree, 200 * MIB).extra_cost <= 5 * tree.one_run


@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.parametrize("make", [make_loops.growing_mesh, make_loops.drifting_tapes, make_loops.inner_iterations])
def test_a_long_row_of_unequal_steps_gets_a_good_scheme_however_late_it_is(make, hold, monkeypatch):
    for module in portfolio, start:
        monkeypatch.setattr(module, "QUICK_START", 100)
    document = make(3000) | {"hold_checkpoints": hold}
    document["calls"][0] |= {"tape": [5] * 3001, "overhead": [7] * 3001}
    tree, state = ctr.Tree.from_dict(document), max(call.get("state", 0) for call in document["calls"])
    for bound in ctr.least_memory(tree) + 30 * state, "10%", "90%":
        late, best = ctr.solve(tree, bound, time_limit=0), ctr.solve(tree, bound, gap=0.5)
        assert late.extra_cost <= 2 * best.extra_cost, bound


@pytest.mark.parametrize("make", [make_loops.growing_mesh, make_loops.drifting_tapes, make_loops.inner_iterations])
def test_a_hundred_thousand_unequal_steps_are_proven_to_a_tenth(make):
    tree = ctr.Tree.from_dict(make(100_000))
    for snapshots in 40, 1000:
        bound = ctr.least_memory(tree) + snapshots * make_loops.STATE * (20 if make is make_loops.growing_mesh else 1)
        assert ctr.solve(tree, bound, gap=0.1, time_limit=600).status == "optimal", snapshots


def test_two_held_loops_at_their_least_memory():
    def call(label, parent, tape, cost, checkpoint, **more):
        return {"id": label, "parent": parent, "tape": tape, "cost": cost, "checkpoint": checkpoint, **more}

    calls = [
        {"id": "main", "tape": [0, 1, 2, 0, 0], "cost": [0, 0, 3, 3, 0]},
        call("copy", "main", 1, 0, 3, state=3, repeat=90),
        call("between", "main", 0, 2, 5),
        call("step", "main", [0, 2], 8, 2, state=2, repeat=62),
        call("inner", "step", 0, 0, 0),
        call("misfit", "main", 7, 1, 2),
    ]
    assert ctr.solve(ctr.Tree.from_dict({"hold_checkpoints": True, "calls": calls}), "min", gap=0).status == "optimal"


def phases(count, steps, odd=None):
    """The tape grows a little from each phase to the next."""
    main, step = oracle.loop(steps, tape=0, state=100)["calls"]
    calls = []
    for number in range(count):
        calls.append(step | {"id": f"phase {number}", "tape": 1000 + number})
        calls += [step | {"id": f"output {number}", "repeat": 1} | odd] if odd else []
    return ctr.Tree.from_dict({"calls": [main | {"tape": [0] * (len(calls) + 1)}, *calls]})


@pytest.mark.parametrize("snapshots", [1, 2, 11, 300])
def test_revolve_takes_a_row_of_loops_as_one(snapshots):
    solution = ctr.solve(phases(40, 25_000), 1039 + 100 * snapshots, "revolve")
    assert solution.extra_cost == revolve_runs(10**6, snapshots)


@pytest.mark.parametrize("odd", [None, {"tape": 1700, "cost": 3}], ids=["drifting", "with outputs"])
def test_a_million_steps_in_many_phases_are_solved_nearly_as_well_as_equal_ones(odd):
    tree = phases(40, 25_000, odd)
    solution = ctr.solve(tree, 20_000, gap=0.02)
    assert solution.status == "optimal"
    assert solution.extra_cost < ctr.solve(tree, 20_000, "revolve").extra_cost


def test_the_frontier_of_many_phases_has_schemes_between_its_ends(monkeypatch):
    monkeypatch.setattr(frontier, "SAMPLES", 8)
    tree = phases(40, 25_000)
    found = ctr.frontier(tree)
    assert len(found.points) > 6
    for peak, cost in found.points[1::3]:
        solution = ctr.solve(tree, peak, gap=0.05)
        assert np.interp(peak, *zip(*found.lower, strict=True)) <= solution.cost
        assert solution.lower_bound <= cost <= 1.1 * solution.cost


@pytest.mark.parametrize("snapshots", [1, 3])
def test_no_phase_is_written_out_near_the_least_memory(snapshots):
    solution = ctr.solve(phases(40, 10**7), 1039 + 100 * snapshots, gap=0.3)
    assert solution.extra_cost <= revolve_runs(4 * 10**8, snapshots)
    assert len(solution.parts) < 100_000


def test_the_first_scheme_of_a_long_row_names_no_stretch_twice():
    tree = ctr.Tree.from_dict(make_loops.layers(30_000, is_correlated=False))
    start.offer_start(search := Search(Problem(tree), ctr.bound_at(tree, 0.99), Clock(inf)))
    assert search.best.extra < search.problem.measure(search.problem.leanest.choice)[1] / 100


def test_a_debugger_may_keep_the_solver_s_frames():
    frames = []
    tree = ctr.Tree.from_dict(make_loops.nested_loops(1000, 3))
    sys.setprofile(lambda frame, *_: frames.append(frame) if frame.f_code.co_name == "evaluate" else None)
    try:
        solution = ctr.solve(tree, "5%", gap=0.2)
    finally:
        sys.setprofile(None)
    assert frames
    assert solution.status == "optimal"


def test_the_manual_s_longest_row_of_unequal_steps_is_solved_exactly():
    tree = ctr.Tree.from_dict(make_loops.varying_steps(280))
    assert ctr.solve(tree, ctr.least_memory(tree) + 3 * make_loops.STATE, gap=0).status == "optimal"


def test_a_grid_over_a_few_bytes_takes_no_work_for_the_terabyte_of_a_snapshot():
    state, last_step = 10**12 + 1, np.zeros(1, grid.OPTION)
    last_step["role"], last_step["reach"] = LAST, state
    block = grid.Block(10**6, 10**6, state, 0, 0, 0, last_step, (0, 0), (0, 0))
    assert 512 <= len(grid.Cells([block], state + 10**4, 1024, is_bound=True).frees) <= 1025

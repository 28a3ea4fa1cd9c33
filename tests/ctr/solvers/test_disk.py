"""Solving with prices for copies and with a disk, against brute force, known optima and H-Revolve."""

import json
import random
from math import inf
from statistics import median

import numpy as np
import pyomo.environ as pyo
import pytest

import ctr
from benchmarks import make_loops
from benchmarks.make_tree import family
from ctr._base.clock import Clock
from ctr.model.problem import Problem
from ctr.solvers.baselines import hrevolve
from ctr.solvers.long_loops import rounds
from ctr.solvers.scale import Scaled
from generators import FAMILIES
from tests import storage_oracle as oracle
from tests import stretch_oracle
from tests.ctr.solvers.test_long_loops import as_long_rows, uneven_document  # noqa: F401
from tests.oracle import bounds_to_try, exact
from tests.support import DATA, as_decimal, in_two_parts

TREES, LOOPS = (
    [*map(json.loads, (DATA / f"{name}.jsonl").read_text().splitlines())] for name in ("storage", "storage-loops")
)


def assert_frontier(document, frontier, solver):
    """`dp` may leave a gap where the disk has a bound, but claims nothing false."""
    tree = ctr.Tree.from_dict(document)
    is_exact = solver != "dp" or tree.disk_bound is None
    for bound, optimum in bounds_to_try(frontier):
        solution = ctr.solve(tree, as_decimal(bound), solver, gap=0)
        assert not is_exact or solution.status == ("infeasible" if optimum is None else "optimal"), bound
        assert solution.status != "infeasible" or optimum is None
        assert solution.least_memory is None or exact(solution.least_memory) == frontier[0][0]
        if solution.fits:
            peak, cost, disk_peak = oracle.replay_scheme(document, tree, solution.scheme)
            assert (peak, cost, disk_peak) == tuple(map(exact, (solution.peak, solution.cost, solution.disk_peak)))
            assert peak <= bound
            assert disk_peak <= exact(document["storage"].get("disk", {}).get("bound", disk_peak))
            assert exact(solution.lower_bound) <= optimum <= cost
            assert cost == optimum or solution.status == "feasible"


@pytest.mark.parametrize("solver", ["auto", "dp", "ip"])
@pytest.mark.parametrize("cases", in_two_parts(TREES, 13))
def test_known_frontiers_are_met_at_each_point_and_just_below(cases, solver):
    for case in cases:
        assert_frontier(case["tree"], case["frontier"], solver)


def tiny_document(seed):
    """At most three segments have tape, since brute force tries each in both places."""
    numbers, is_loop = ["small", "bytes", "decimal", "zeros"][seed % 4], seed % 3 == 0
    document = stretch_oracle.random_document(seed, 4 - is_loop, numbers, state_share=0.8 * (seed % 5 > 0))
    document["calls"][-1]["repeat"] = 1 + is_loop
    tapes = [(call["tape"], number) for call in document["calls"] for number in range(len(call["tape"]))]
    for tape, number in sorted(tapes, key=lambda each: each[0][each[1]])[:-3]:
        tape[number] = 0
    return oracle.random_storage(seed, document)


@pytest.mark.slow
def test_fresh_trees_get_the_cost_of_brute_force():
    for seed in range(60):
        document = tiny_document(seed)
        tree, frontier = ctr.Tree.from_dict(document), oracle.frontier(document)
        for solver in "auto", "dp", "ip":
            assert_frontier(document, frontier, solver)
        found = ctr.frontier(tree)
        assert found.exact, seed
        assert [tuple(map(exact, point)) for point in found.points] == frontier, seed
        assert exact(ctr.least_memory(tree)) == exact(ctr.solve(tree, "min").peak) == frontier[0][0], seed


@pytest.mark.parametrize("cases", in_two_parts(LOOPS[2:] + LOOPS[:2], 9))
def test_loops_get_their_known_optimum(cases):
    for case in cases:
        solution = ctr.solve(ctr.Tree.from_dict(case["tree"]), case["bound"], gap=0)
        assert (solution.status, solution.extra_cost) == ("optimal", case["extra_cost"])


@pytest.mark.parametrize("seeds", in_two_parts(range(30), 10))
def test_the_two_exact_programs_agree_on_trees_without_states(seeds):
    for seed in seeds:
        document = oracle.random_storage(seed, stretch_oracle.random_document(seed, 14, "small", state_share=0), False)
        tree = ctr.Tree.from_dict(document)
        document["calls"][-1]["state"] = 10**6  # That takes the tree to the graph, and allows no further scheme.
        assert ctr.frontier(tree).points == ctr.frontier(ctr.Tree.from_dict(document)).points, seed


@pytest.mark.slow
def test_long_rows_have_a_bound_below_the_optimum_and_a_scheme_near_it(as_long_rows):  # noqa: F811
    schemes, proven = [], []
    for seed in range(120):
        rng, numbers = random.Random(seed), ["small", "bytes", "zeros"][seed // 2 % 3]
        looped = stretch_oracle.random_document(seed, rng.randint(2, 4), numbers, repeats=(1, 1, 5, 13))
        tree = ctr.Tree.from_dict(oracle.random_storage(seed, uneven_document(seed) if seed % 2 else looped, False))
        for tightness in 1, 0.98, 0.9, 0.4:
            bound = int(ctr.bound_at(tree, tightness))
            best = round(ctr.solve(tree, bound, "dp", gap=0).extra_cost * 10**tree.cost_places)
            detail = {"cells": [64, 1024], "kinds": [0, 1, 16, 16], "blocks": [1, 2, 8], "places": [1, 24, 24]}
            resolution = rounds.ROUNDS[1]._replace(
                bands=16, **{name: rng.choice(some) for name, some in detail.items()}
            )
            lower, found = as_long_rows(tree, bound, resolution)
            assert lower <= best, (seed, tightness)
            assert not found or found[0] <= bound, (seed, tightness)
            schemes.append((found[1] + 1) / (best + 1) if found else inf)
            proven.append((lower + 1) / (best + 1))
    assert np.median(schemes) <= 1.02
    assert median(proven) >= 0.8


def in_bytes(steps, rng, hold=False):
    """A loop whose snapshot takes from a tenth of a step to some hundred steps to write."""
    state = rng.randint(10**6, 10**8)
    tape, step = int(state * 2 ** rng.uniform(-1, 5)), rng.randint(1000, 100_000)
    write = float(f"{step * 2 ** rng.uniform(-3, 8) / state:.3g}")
    disk = {"write": write, "read": rng.choice([write, write / 2]), "latency": rng.choice([0, 100])}
    storage = {"copy": rng.choice([0, float(f"{write / 20:.2g}")]), "disk": disk}
    tree = ctr.Tree.from_dict(stretch_oracle.loop(steps, tape, state, step, hold) | {"storage": storage})
    return tree, tape + state * hold + int(state * 2 ** rng.uniform(-1, 8))


@pytest.mark.parametrize("seeds", in_two_parts(range(24), 12))
def test_a_million_and_a_billion_steps_are_proven_to_a_thousandth(seeds):
    for seed in seeds:
        tree, bound = in_bytes(10 ** (6 + 3 * (seed // 2 % 2)), random.Random(seed), hold=seed % 3 == 2)
        assert ctr.solve(tree, bound, gap=0.001).status == "optimal", seed


def cost_of_h_revolve(steps, in_memory, on_disk, write, read):
    """Count what the real one's actions cost beyond one run, in runs of a step."""
    checkpoint_schedules = pytest.importorskip("checkpoint_schedules")
    extra, disk = -steps, checkpoint_schedules.StorageType.DISK
    for action in checkpoint_schedules.HRevolve(steps, in_memory, on_disk, wd=write, rd=read):
        if isinstance(action, checkpoint_schedules.Forward):
            extra += action.n1 - action.n0 + write * (action.storage == disk and action.write_ics)
        elif isinstance(action, checkpoint_schedules.Copy | checkpoint_schedules.Move):
            extra += read * (action.from_storage == disk) + write * (action.to_storage == disk)
        elif isinstance(action, checkpoint_schedules.EndReverse):
            break
    return extra


@pytest.mark.slow
def test_neither_our_h_revolve_nor_dp_is_dearer_than_the_real_one():
    for seed in range(40):
        rng = random.Random(seed)
        steps, in_memory, on_disk = rng.randint(20, 200), rng.randint(1, 6), rng.choice([1, 2, 5, 12, 200])
        write, read, tape = rng.choice([0.5, 2, 9]), rng.choice([0.5, 2]), rng.choice([1, 4, 20])
        disk = {"write": write, "read": read, "bound": on_disk}
        tree = ctr.Tree.from_dict(stretch_oracle.loop(steps, tape, 1)).with_storage(disk=disk)
        ours, best = (ctr.solve(tree, tape + in_memory, solver, gap=0.01) for solver in ("hrevolve", "dp"))
        assert best.extra_cost <= ours.extra_cost <= cost_of_h_revolve(steps, in_memory, on_disk, write, read), seed
        assert max(ours.disk_peak, best.disk_peak) <= on_disk


def test_h_revolve_by_prices_comes_close_to_its_exact_tables(monkeypatch):
    for on_disk in 1, 3, 20, 300, None:
        tree = ctr.Tree.from_dict(stretch_oracle.loop(1500, 4, 1)).with_storage(
            disk={"write": 3, "read": 2, "bound": on_disk}
        )
        exactly = ctr.solve(tree, 7, "hrevolve").extra_cost
        with monkeypatch.context() as patch:
            patch.setattr(hrevolve, "MOST_EXACT_STEPS", 0)
            assert exactly <= ctr.solve(tree, 7, "hrevolve").extra_cost <= 1.005 * exactly, on_disk


@pytest.mark.slow
@pytest.mark.parametrize("room", [2, 50, 20_000])
@pytest.mark.parametrize("steps", [10**6, 10**9])
def test_a_bounded_disk_is_kept_on_a_long_loop_and_still_pays(steps, room):
    tree = ctr.Tree.from_dict(make_loops.plain_loop(steps))
    bound, disk = 7_340_033 + 4 * make_loops.STATE, {"write": 2e-6, "read": 1e-6, "bound": room * make_loops.STATE}
    solution, baseline = (ctr.solve(tree, bound, solver, gap=0.01, disk=disk) for solver in ("auto", "hrevolve"))
    assert solution.disk_peak <= disk["bound"]
    assert solution.extra_cost <= baseline.extra_cost < ctr.solve(tree, bound, gap=0.01).lower_bound - steps


@pytest.mark.slow
@pytest.mark.parametrize("make", [make_loops.growing_mesh, make_loops.drifting_tapes, make_loops.inner_iterations])
def test_unequal_steps_gain_from_a_disk(make):
    tree = ctr.Tree.from_dict(make(3000))
    bound, price = 2 * ctr.least_memory(tree), float(f"{tree.one_run / sum(filter(None, tree.state)):.2g}")
    solution = ctr.solve(tree, bound, gap=0.25, disk=price, copy=price / 10)
    assert solution.status == "optimal"
    assert solution.extra_cost < 0.8 * ctr.solve(tree, bound, gap=0.25).extra_cost


@pytest.mark.slow
def test_a_large_tree_with_a_disk_is_proven():
    tree = ctr.Tree.from_dict(family("bytes", 50_000, 0))
    price = float(f"{tree.one_run / int(tree.sizes.tape.sum()) / 2:.2g}")
    solution = ctr.solve(tree, "20%", gap=0.01, disk=price)
    assert solution.status == "optimal"
    assert 0 < solution.disk_cost < solution.extra_cost < ctr.solve(tree, "20%", gap=0.01).lower_bound - tree.one_run
    bounded = ctr.solve(tree, "20%", gap=0.01, disk={"write": price, "read": price, "bound": solution.disk_peak // 2})
    assert 0 < bounded.disk_peak <= solution.disk_peak // 2


@pytest.mark.parametrize("solver", ["lmi", "lmd", "smi", "anneal", "revolve"])
def test_a_solver_that_knows_no_disk_claims_nothing_that_one_could_improve(solver):
    tree = ctr.Tree.from_dict(stretch_oracle.loop(12, 9, 2, 100)).with_storage(copy=1, disk=0.5)
    solution = ctr.solve(tree, 40, solver)
    assert (solution.status, solution.disk_peak) == ("feasible", 0)
    assert solution.copy_cost > 0
    assert ctr.solve(tree, 40).cost < solution.cost
    assert (ctr.solve(tree, 9, solver).status, ctr.solve(tree, 9).status) == ("unknown", "optimal")


@pytest.mark.parametrize("variant", [{"tie": "name"}, {"result_checkpoints": True}])
def test_ties_and_results_refuse_a_disk_and_count_copies(variant):
    tree = ctr.load("gpt2")
    with pytest.raises(ctr.InputError, match=r"(ties|result checkpoints) cannot be used with a disk"):
        ctr.solve(tree, "50%", disk="1GB/s", **variant)
    small = ctr.load("thesis").to_dict()
    small["calls"] = [call | {"name": call["id"], "result": 5} for call in small["calls"]]
    solution = ctr.solve(ctr.Tree.from_dict(small), 290, copy=1, **variant)
    assert (solution.status, solution.cost, solution.copy_cost, solution.lower_bound) == ("feasible", 360, 10, 350)


def test_the_model_with_a_disk_can_be_extended():
    tree = ctr.load("thesis").with_storage(disk={"write": 0.2, "read": 0.1, "bound": 100})
    program = ctr.integer_program(tree, 250)
    assert program.solve().cost == ctr.solve(tree, 250).cost == 325.5
    program.model.no_tape = pyo.Constraint(expr=sum(program.model.tape_on_disk.values()) == 0)
    program.on_disk("h").fix(1)
    solution = program.solve()
    assert (solution.status, solution.disk, solution.cost) == ("optimal", {"joint": ["h"]}, 501.5)
    assert program.tape_on_disk("f", 1).value == 0


@pytest.mark.parametrize("steps", [30, 3000, 10**6])
def test_a_bounded_disk_is_filled_up_with_tape(steps):
    """Two steps fit in memory, so a snapshot saves both at the price of a run. A tape saves one for far less."""
    tree = ctr.Tree.from_dict(stretch_oracle.loop(steps, 36, 8, 40))
    solution = ctr.solve(tree, 80, "dp", gap=0.01, disk={"write": 0.1, "read": 0.1, "bound": 12 * steps})
    assert solution.extra_cost <= 1.01 * steps * (7.2 / 4 + 40.8 * 3 / 4)


@pytest.mark.slow
def test_min_and_the_frontier_reach_what_a_solve_can_fit_beside_a_small_disk():
    tree = ctr.Tree.from_networkx(FAMILIES["timestepping"](steps=30, equal=True))
    tree = tree.with_storage(disk={"write": 0.3, "read": 0.3, "bound": 3000})
    fitted = ctr.solve(tree, 4000)
    assert fitted.fits
    assert ctr.solve(tree, 4000, gap=1).fits
    assert ctr.solve(tree, "min").peak <= fitted.peak
    assert ctr.frontier(tree, gap=0.9).points[0].peak <= fitted.peak


@pytest.mark.slow
@pytest.mark.parametrize("room", [None, 1000 * make_loops.STATE])
def test_a_billion_steps_between_two_calls_are_not_written_out_for_the_disk(room):
    tree = ctr.Tree.from_dict(make_loops.with_neighbours(10**9))
    bound = ctr.least_memory(tree) + 2 * make_loops.STATE
    solution = ctr.solve(tree, bound, gap=0.5, disk={"write": 2e-6, "read": 2e-6, "bound": room})
    assert solution.disk_peak > 0
    assert len(solution.parts) < 100_000
    assert solution.extra_cost < ctr.solve(tree, bound, gap=0.1).extra_cost


@pytest.mark.slow
def test_a_long_row_inside_a_step_keeps_no_node_that_the_step_s_graph_has_dropped():
    for seed in 116, 145, 194:
        rng = random.Random(seed)
        calls, numbers = rng.randint(2, 6), rng.choice(["small", "bytes", "zeros"])
        document = stretch_oracle.random_document(seed, calls, numbers, repeats=(1, 1, 1, 7, 300, 10**6, 10**9))
        tree = ctr.Tree.from_dict(oracle.random_storage(seed, document, bounded=seed % 3 == 1))
        bound = int(ctr.least_memory(tree.with_storage(disk=False)) * rng.choice([0.8, 1, 1.3, 3, 30]))
        problem = Scaled(Problem(tree), bound)
        graph = rounds.LongRows(problem.problem).graph(problem.high, rounds.ROUNDS[1], False, Clock(inf))
        assert graph.long_rows, seed


@pytest.mark.slow
def test_long_loops_take_sizes_and_costs_of_17_digits():
    for seed in range(30):
        document = stretch_oracle.random_document(seed, 5, "float", repeats=(1, 1, 60, 10**6))
        tree = ctr.Tree.from_dict(oracle.random_storage(seed, document) if seed % 2 else document)
        solution = ctr.solve(tree, 3 * ctr.least_memory(tree.with_storage(disk=False)), gap=0.5, time_limit=0.5)
        assert ctr.replay(tree, solution.scheme).cost == solution.cost, seed
        assert solution.peak <= solution.bound, seed

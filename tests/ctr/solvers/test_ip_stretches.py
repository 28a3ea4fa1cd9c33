"""The integer program on trees with stretches and loops."""

import random
from contextlib import suppress
from functools import partial
from itertools import product
from math import inf

import highspy
import pyomo.environ as pyo
import pytest
from click.testing import CliRunner
from pyomo.common.collections import ComponentMap

import ctr
from ctr._base.clock import Clock
from ctr.cli import main
from ctr.model.problem import Problem
from ctr.model.replay.machine import measure_all
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.rules import check_stretches
from ctr.model.scheme.unrolling import unrolled
from ctr.solvers.ip.cuts import cuts_for
from ctr.solvers.ip.formulation import count_stretches
from ctr.solvers.ip.session import build
from ctr.solvers.ip.stretch_model import possible_stretches
from tests import stretch_oracle as oracle
from tests.ctr.solvers.test_stretches import TINY
from tests.oracle import bounds_to_try, exact
from tests.storage_oracle import random_storage
from tests.support import as_decimal, in_two_parts


def by_solver(tree, bound):
    return ctr.solve(tree, bound, "ip", gap=0, threads=1)


def by_program(tree, bound, **options):
    return ctr.integer_program(tree, bound, **options).solve(gap=0, threads=1)


def assert_matches(document, frontier, solve):
    tree = ctr.Tree.from_dict(document)
    for bound, optimum in bounds_to_try(frontier):
        solution = solve(tree, as_decimal(bound))
        assert solution.status == ("infeasible" if optimum is None else "optimal"), bound
        if solution.fits:
            assert oracle.replay_solution(document, tree, solution) == (exact(solution.peak), optimum), bound
            assert exact(solution.peak) <= bound


def six_steps(tape=9, **fields):
    return ctr.Tree.from_dict(oracle.loop(6, tape, state=2, **fields))


@pytest.mark.parametrize("cases", in_two_parts(TINY, 20))
def test_the_known_frontiers(cases):
    for case in cases:
        assert_matches(case["tree"], case["frontier"], by_solver)


@pytest.mark.parametrize("solve", [by_solver, by_program])
@pytest.mark.parametrize("seeds", in_two_parts(range(10), 10))
def test_matches_brute_force(seeds, solve):
    for seed in seeds:
        flat = oracle.random_document(seed, 5, ["small", "bytes", "decimal"][seed % 3])
        for document in flat, oracle.random_document(seed, 3, ["bytes", "small"][seed % 2], repeats=(1, 2, 3)):
            if len(oracle.written_out(document)["calls"]) <= 6:
                assert_matches(document, oracle.frontier(document), solve)


@pytest.mark.parametrize("seeds", in_two_parts([2, 10, 12, 15, 19, 21, 29], 7))
def test_with_result_checkpoints_too_it_matches_brute_force(seeds):
    """Each of these trees gains from results."""
    for seed in seeds:
        document, rng = (
            oracle.random_document(seed, 5, ["small", "bytes"][seed % 2], state_share=1),
            random.Random(seed),
        )
        for call, name in product(document["calls"][1:], ["checkpoint", "state", "result"]):
            call[name] //= rng.choice([1, 4, 10])
        frontier = oracle.frontier(document, results=True)
        assert frontier != oracle.frontier(document)
        solve = by_program if seed % 3 == 0 else partial(ctr.solve, gap=0, threads=1)
        assert_matches(document, frontier, partial(solve, result_checkpoints=True))


@pytest.mark.parametrize("hold", [False, True])
def test_one_byte_short_on_equal_steps_where_many_schemes_overflow_by_a_hair(hold):
    tree = ctr.Tree.from_dict(oracle.loop(6, tape=7_340_033, state=1_048_583, hold=hold))
    bound = 2 * 7_340_033 + 2 * 1_048_583 - 1
    solution = by_solver(tree, bound)
    assert (solution.status, solution.cost) == ("optimal", ctr.solve(tree, bound, "dp", gap=0).cost)


def test_auto_hands_over_the_gap_that_floats_leave():
    document = oracle.loop(5, tape=10**18 + 1, state=10**17 + 3)
    frontier = oracle.frontier(document)
    assert ctr.solve(ctr.Tree.from_dict(document), frontier[2][0] - 1, "dp", gap=0).status == "feasible"
    assert_matches(document, frontier[:3], lambda tree, bound: ctr.solve(tree, bound, gap=0))


def test_stretches_are_counted_without_writing_out():
    for seed in range(20):
        tree = ctr.Tree.from_dict(oracle.random_document(seed, 6, repeats=(1, 1, 3)))
        assert count_stretches(tree) == len(list(possible_stretches(unrolled(tree)[0])))


def test_beyond_its_reach_the_solver_claims_nothing():
    tree = ctr.Tree.from_dict(oracle.loop(33, tape=9, state=2))
    solution = ctr.solve(tree, 100, "ip")
    assert (solution.status, solution.stopped) == ("feasible", "size")
    assert solution.cost == ctr.solve(tree, 100, stretches=False).cost
    assert solution.lower_bound <= ctr.solve(tree, 100).cost < solution.cost
    long = six_steps(repeat=10**9)
    assert ctr.solve(long, 100, "ip").cost == ctr.solve(long, 100, "revolve").cost


def test_a_constraint_on_a_stretch_holds():
    program = ctr.integer_program(six_steps(), 14)
    program.model.mine = pyo.Constraint(expr=program.stretch("step[0]", "step[4]") == 1)
    solution = program.solve()
    assert ("step[0]", "step[4]") in ctr.unroll(program.tree, solution.scheme)[1].stretches
    assert ctr.replay(program.tree, program.scheme()).cost == solution.cost > ctr.solve(program.tree, 14).cost
    program.stretch("step[4]", "step[5]").fix(1)
    assert program.solve().status == "infeasible"


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda program: program.joint("step"), r"in a loop; name one of its copies, such as 'step\[0\]'"),
        (lambda program: program.stretch("step[3]", "step[1]"), "two or more calls in their order"),
        (lambda program: ctr.integer_program(program.tree, 30, stretches=False).stretch("a", "b"), "no stretches"),
        (lambda _: ctr.integer_program(six_steps(name="step"), 30, tie="name"), "with ties.*--no-stretches"),
        (lambda _: ctr.integer_program(six_steps(repeat=20), 30, True), "and result checkpoints.*takes 20 calls"),
        (lambda _: ctr.integer_program(six_steps(repeat=10**9), 30), "takes 500 possible stretches"),
        (lambda _: ctr.integer_program(six_steps(repeat=10**9), 30, stretches=False), "takes 50,000 distinct calls"),
    ],
)
def test_what_the_program_lacks_is_named(ask, message):
    with pytest.raises(ctr.InputError, match=message):
        ask(ctr.integer_program(six_steps(), 30))


def test_the_tied_program_takes_a_loop_of_any_length():
    tree = six_steps(repeat=10**9, name="step")
    program = ctr.integer_program(tree, 2 * 10**9 + 7, tie="name", stretches=False)
    assert (program.solve().extra_cost, program.scheme()) == (10**9, ctr.Scheme(["step"]))
    assert ctr.integer_program(tree, 2 * 10**9 + 6, tie="name", stretches=False).solve().status == "infeasible"


@pytest.mark.parametrize("options", [[], ["--no-stretches"]])
def test_the_written_model_has_the_solver_s_optimum(tmp_path, options):
    tree, model = six_steps(tape=3), tmp_path / "model.lp"
    ctr.save(tree, tmp_path / "tree.json")
    arguments = ["solve", str(tmp_path / "tree.json"), "--bound", "13", "--write-model", str(model), *options]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(model))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(5 if options else 3)


def random_schemes(built, rng, tries):
    """Yields each with the values of the model's switches, and with its replay."""
    tree, switches = built.tree, [switch for switch, _ in built.settings(Choice())]
    for _ in range(tries):
        share = 0.7 * rng.random()
        values = ComponentMap((each, max(each.lb, min(each.ub, int(rng.random() < share)))) for each in switches)
        choice = built.read(values.__getitem__)
        chosen, written = (
            {*each.stretches, *zip(each.joint, each.joint, strict=True)} for each in (choice, choice.disk)
        )
        is_served = tree.hold_checkpoints and any(a == b and y > z for a, y in chosen for b, z in written)
        with suppress(ctr.InputError):
            check_stretches(tree, choice.stretches)
            if written <= chosen and not is_served:
                yield choice, values, measure_all(tree, choice)


@pytest.mark.parametrize("seeds", in_two_parts(range(30), 10))
def test_a_cut_rules_out_the_scheme_that_overflowed_and_none_that_fits(seeds):
    def is_met(cut, values):
        for switch, value in values.items():
            switch.set_value(value)
        return pyo.value(cut.differs.body) >= 1

    checked = 0
    for seed in seeds:
        document = oracle.random_document(seed, 5, state_share=1)
        tree = ctr.Tree.from_dict(random_storage(seed, document, bounded=False) if seed % 3 == 2 else document)
        built = build(Problem(tree), 10**6, seed % 3 == 1, Clock(inf))
        built.model.peak[0].set_value(0, skip_validation=True)
        schemes = list(random_schemes(built, random.Random(seed), 200))
        for choice, values, replayed in schemes[:15]:
            cut = cuts_for(built).overflow(choice, replayed.peak - 1)
            fitting = [its_values for _, its_values, its in schemes if its.peak < replayed.peak]
            assert not is_met(cut, values), seed
            assert all(is_met(cut, each) for each in fitting), seed
            checked += len(fitting)
    assert checked > 1000

import re
import shutil
import subprocess

import highspy
import pyomo.environ as pyo
import pytest
from pyomo import gdp

import ctr
from ctr.api import summary
from tests.stretch_oracle import loop
from tests.support import ROOT, document_of, instance


def test_an_added_constraint_holds():
    program = ctr.integer_program(instance("thesis"), 250)
    program.model.together = pyo.Constraint(expr=program.joint("h") <= program.joint("i"))
    solution = program.solve()
    assert (solution.status, solution.joint, solution.cost) == ("optimal", ["h", "i"], 550)
    assert program.scheme() == solution.scheme


def test_an_added_constraint_can_leave_nothing():
    program = ctr.integer_program(instance("thesis"), 250)
    program.joint("h").fix(0)
    assert program.solve().status == "infeasible"


def test_another_objective():
    program = ctr.integer_program(instance("thesis"), 250)
    program.model.objective.deactivate()
    program.model.dearest = pyo.Objective(expr=program.model.extra_cost, sense=pyo.maximize)
    solution = program.solve()
    assert (solution.status, solution.cost, solution.lower_bound) == ("optimal", 830, None)


def test_another_pyomo_solver():
    program = ctr.integer_program(instance("sequence"), 55)
    with pytest.raises(ctr.InputError, match="solve it first"):
        program.scheme()
    pyo.SolverFactory("appsi_highs").solve(program.model)
    assert program.scheme() == ctr.Scheme(["s5", "s7", "s8"])


def test_a_scheme_over_the_bound_is_not_handed_back():
    program = ctr.integer_program(instance("thesis"), 250)
    program.solve()
    program.joint("h").set_value(0)
    with pytest.raises(ctr.InputError, match="needs 300"):
        program.scheme()


def test_a_nonlinear_constraint_is_named():
    program = ctr.integer_program(instance("thesis"), 250)
    program.model.product = pyo.Constraint(expr=program.joint("h") * program.joint("i") == 0)
    with pytest.raises(ctr.InputError, match="product is not linear"):
        program.solve()


@pytest.mark.parametrize("suffix", [".lp", ".mps"])
@pytest.mark.parametrize("results", [False, True])
def test_a_written_model_solves_alike_whatever_the_labels(tmp_path, suffix, results):
    document = document_of("thesis")
    document["calls"][2]["id"], document["calls"][3]["id"] = "a-b\nend", "a_b_end"
    path = tmp_path / f"model{suffix}"
    ctr.integer_program(ctr.Tree.from_dict(document), 250, results).write(path)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(200)
    assert "a_b" not in path.read_text()


def fork(tapes, costs):
    leaves = [
        {"id": i, "name": f"n{i % 2}", "parent": "m", "tape": tape, "checkpoint": 1, "result": 1, "cost": cost}
        for i, (tape, cost) in enumerate(zip(tapes, costs, strict=True))
    ]
    return ctr.Tree.from_dict({"calls": [{"id": "m", "tape": [0] * (len(leaves) + 1), "cost": 1}, *leaves]})


@pytest.mark.parametrize("tie", [None, "name"])
def test_a_switch_is_indexed_by_its_call(tie):
    tree = fork([100] * 4, [1, 5, 1, 5])
    for label in "0123":
        program = ctr.integer_program(tree, 400, True, tie)
        program.model.mine = pyo.Constraint(expr=program.model.joint[tree.index[label]] == 1)
        assert program.model.stored[tree.index[label]] is program.stored(label)
        assert set(program.solve().joint) == ({label, str(int(label) ^ 2)} if tie else {label})


def test_an_index_without_a_meaning_is_an_error():
    tree = fork([100] * 4, [1, 5, 1, 5])
    model = ctr.integer_program(tree, 400, tie="name").model
    for variable, index in ((model.peak, tree.index["0"]), (model.joint, 0), (model.kept, "1"), (model.stack, (0, 9))):
        with pytest.raises(KeyError):
            variable[index]


def forbid_s6(program, how):
    model, s6 = program.model, program.joint("s6")
    if how == "Disjunction":
        model.mine = gdp.Disjunction(expr=[[s6 == 0], [s6 <= 0.5]])
    elif how == "LogicalConstraint":
        model.is_joint = pyo.BooleanVar()
        model.is_joint.associate_binary_var(s6)
        model.mine = pyo.LogicalConstraint(expr=~model.is_joint)
    else:
        model.pair = pyo.Var([0, 1], bounds=lambda _, i: (i, 1))
        model.same = pyo.Constraint(expr=model.pair[0] == s6)
        model.mine = pyo.SOSConstraint(var=model.pair, sos=1)


@pytest.mark.parametrize(
    ("how", "transformation"),
    [("Disjunction", "gdp.bigm"), ("LogicalConstraint", "gdp.bigm"), ("SOSConstraint", None)],
)
def test_what_is_no_plain_constraint_is_refused_by_name_until_it_is_transformed(how, transformation):
    program = ctr.integer_program(instance("sequence"), 69)
    assert program.solve().joint == ["s6"]
    forbid_s6(program, how)
    with pytest.raises(ctr.InputError, match=f"mine is a {how}"):
        program.solve()
    if transformation:
        pyo.TransformationFactory(transformation).apply_to(program.model)
    else:
        program.model.mine.deactivate()
    solution = program.solve()
    assert (solution.status, "s6" in solution.joint) == ("optimal", not transformation)


def test_a_domain_with_gaps_is_refused():
    program = ctr.integer_program(instance("thesis"), 250)
    program.model.values_allowed = pyo.Set(initialize=[0, 3, 4])
    program.model.mine = pyo.Var(domain=program.model.values_allowed)
    with pytest.raises(ctr.InputError, match="domain of mine"):
        program.solve()


def test_an_unbounded_objective_is_an_error_unless_nothing_fits():
    program = ctr.integer_program(instance("thesis"), 250)
    program.model.mine = pyo.Var()
    program.model.objective.expr = program.model.extra_cost + program.model.mine
    with pytest.raises(ctr.InputError, match="objective is unbounded"):
        program.solve()
    program.joint("h").fix(0)
    assert program.solve().status == "infeasible"


def test_a_changed_cost_is_an_objective_of_ones_own():
    program = ctr.integer_program(instance("thesis"), 250)
    program.model.extra_cost.expr = -sum(program.model.joint.values())
    solution = program.solve()
    assert (solution.status, solution.joint, solution.lower_bound) == ("optimal", ["g", "h", "i"], None)


def test_under_constraints_of_ones_own_no_least_memory_is_claimed():
    program = ctr.integer_program(instance("thesis"), 250)
    assert program.solve().least_memory == 225
    program.model.mine = pyo.Constraint(expr=program.joint("h") == 0)
    solution = program.solve()
    assert (solution.status, solution.least_memory) == ("infeasible", None)
    assert "Loosen your constraints" in dict(summary.describe_solution(solution))["next"]


@pytest.mark.parametrize("name", ["lstm-200", pytest.param("resnet-50", marks=pytest.mark.slow)])
def test_one_byte_below_a_frontier_point(name):
    tree, bound = instance(name), {"lstm-200": 61_483_815, "resnet-50": 932_041_031}[name]
    assert bound + 1 in dict(ctr.frontier(tree).points)
    solution = ctr.integer_program(tree, bound).solve(gap=0, time_limit=120)
    assert (solution.status, solution.cost) == ("optimal", ctr.solve(tree, bound, gap=0).cost)


def test_another_solver_goes_on_after_a_scheme_one_byte_over():
    program, solves = ctr.integer_program(fork([10**9] * 12, range(1, 13)), 6 * 10**9 + 5), 0
    while not solves or program.cut_overflow():
        pyo.SolverFactory("appsi_highs").solve(program.model)
        solves += 1
    assert (solves, program.scheme()) == (2, ctr.Scheme(map(str, range(7))))
    assert program.solve().least_memory == ctr.least_memory(program.tree)


def test_highs_gets_the_threads(monkeypatch):
    seen, run = set(), highspy.Highs.run
    monkeypatch.setattr(highspy.Highs, "run", lambda highs: seen.add(highs.getOptionValue("threads")[1]) or run(highs))
    assert ctr.solve(instance("thesis"), 250, "ip", threads=3).status == "optimal"
    assert ctr.integer_program(instance("thesis"), 250).solve(threads=2).status == "optimal"
    assert seen == {2, 3}


@pytest.mark.parametrize(
    ("tree", "options"),
    [
        (fork([100] * 4, [1, 5, 1, 5]), {}),
        (fork([100] * 4, [1, 5, 1, 5]), {"result_checkpoints": True, "tie": "name"}),
        (ctr.Tree.from_dict(loop(4, tape=9, state=2, hold=True, result=1)), {"result_checkpoints": True}),
        (ctr.Tree.from_dict(loop(4, tape=9, state=2, name="step")), {"tie": "name", "stretches": False}),
        (ctr.Tree.from_dict(loop(4, 9, 2, hold=True)).with_storage(1, {"write": 1, "read": 1, "bound": 9}), {}),
    ],
)
def test_the_manual_lists_every_component(tree, options):
    model = ctr.integer_program(tree, 400, **options).model
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("integer-programs.md", "internals.md"))
    rows = "".join(line.split("|")[1] for line in manual.splitlines() if line.startswith("| `"))
    names = [component.name for component in model.component_objects() if not component.name.endswith("_is")]
    assert [name for name in names if f"`{name}`" not in rows] == []


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "option"), [(".mps", "--freemps"), (".lp", "--lp")])
@pytest.mark.parametrize(("results", "tie"), [(False, None), (True, None), (True, "name")])
def test_glpk_reads_a_written_model(tmp_path, suffix, option, results, tie):
    if not shutil.which("glpsol"):
        pytest.skip("needs GLPK's glpsol")
    program = ctr.integer_program(fork([100, 90, 80, 70], [1, 5, 2, 7]), 260, results, tie)
    for sense in (pyo.minimize, pyo.maximize):
        program.model.objective.sense = sense
        program.write(tmp_path / f"model{suffix}")
        subprocess.run(["glpsol", option, f"model{suffix}", "-o", "answer.txt"], cwd=tmp_path, check=True)
        answer = (tmp_path / "answer.txt").read_text()
        assert "INTEGER OPTIMAL" in answer
        assert program.solve().status == "optimal"
        assert abs(float(re.search(r"Objective: .* = (\S+)", answer)[1])) == pytest.approx(
            pyo.value(program.model.extra_cost)
        )

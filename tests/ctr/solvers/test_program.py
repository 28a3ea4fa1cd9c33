import highspy
import pyomo.environ as pyo
import pytest

import ctr
from tests.support import document_of, instance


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

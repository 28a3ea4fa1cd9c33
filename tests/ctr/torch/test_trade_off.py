"""The trade-off of a plan is what planning for each of its budgets gives."""

import gc
import pickle
import weakref

import pytest

pytest.importorskip("torch")

from torch import nn

import ctr
import ctr.torch
from tests.ctr.torch.blocks import stack
from tests.ctr.torch.training import flops_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plan():
    return ctr.torch.plan(*stack(), "70%", costs="analytic")


def test_each_budget_of_the_table_can_be_planned_for_and_costs_what_it_says(plan):
    model, step = stack()
    trade_off, plain = plan.trade_off(4), flops_of(step)
    model.zero_grad()
    options = sorted({*trade_off.options, trade_off.planned})
    assert len(options) >= 4
    for option, (budget, *_) in zip(options, trade_off.rows(), strict=True):
        other = ctr.torch.plan(model, step, budget, costs="analytic")
        assert option.budget <= other.budget <= 1.001 * option.budget
        assert other.predicted_slowdown == pytest.approx(option.slowdown, abs=0.01)
        other.apply(model)
        assert flops_of(step) / plain - 1 == pytest.approx(option.extra_flops, abs=0.02)
        model.zero_grad()
    assert options[0].budget == ctr.torch.plan(model, step, "min").budget
    assert options[-1] == (plan.plain_peak, 1, 0)


def test_the_table_and_the_picture(plan, tmp_path):
    trade_off = plan.trade_off(4)
    lines = str(trade_off).splitlines()
    assert [lines[1].endswith("the least"), lines[-1].endswith("nothing recomputed")] == [True, True]
    assert [line.split()[2] for line in lines if line.endswith("this plan")] == ["70"]
    picture = ctr.plot.budgets(trade_off)
    curve, star = (line.get_xydata().tolist() for line in picture.axes[0].lines)
    assert curve == [[option.budget / 2**20, option.slowdown] for option in trade_off.options]
    assert star == [[plan.budget / 2**20, plan.predicted_slowdown]]
    assert "<img" in trade_off._repr_html_()
    with pytest.raises(ctr.InputError, match=r"trade_off\(\), not of a Plan"):
        ctr.plot.budgets(plan)


def test_a_step_with_nothing_to_save_has_one_row_and_the_plan_lets_go_of_its_model():
    model = nn.Linear(4, 4)
    plan, reference = ctr.torch.plan(model, lambda m=model: m(m.bias).sum().backward(), "1GiB"), weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None
    trade_off = pickle.loads(pickle.dumps(plan)).trade_off()
    assert [row[-1] for row in trade_off.rows()] == ["the least, this plan, nothing recomputed"]
    assert ctr.plot.budgets(trade_off, width=3.3).axes


def test_what_cannot_be_priced_is_refused(plan, tmp_path):
    plan.save(tmp_path / "plan.json")
    with pytest.raises(ctr.InputError, match="file lacks the measurements"):
        ctr.torch.Plan.load(tmp_path / "plan.json").trade_off()
    for rows in (1, 101, 2.5):
        with pytest.raises(ctr.InputError, match="rows"):
            plan.trade_off(rows)

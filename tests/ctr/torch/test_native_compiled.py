"""Native plans under torch.compile."""

from dataclasses import replace
from itertools import combinations

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from torch._dynamo.utils import counters

import ctr.torch
from ctr.torch.measure import confirming
from ctr.torch.runtime.native import apply as carry_out
from ctr.torch.runtime.schedule import ModuleScheme, StepSchedule
from tests.ctr.torch.blocks import WIDTH, stack
from tests.ctr.torch.models import build
from tests.ctr.torch.training import assert_same_state, peak_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")]


@pytest.fixture(autouse=True)
def new_compiler():
    torch.compiler.reset()
    counters.clear()
    with torch._dynamo.config.patch(recompile_limit=8):
        yield


def native(model, step, budget, costs="analytic"):
    return ctr.torch.plan(model, step, budget, native=True, costs=costs, progress=False)


def later_peak(model, step):
    step()
    model.zero_grad()
    return peak_of(model, step)


def test_a_whole_graph_keeps_the_least_budget_and_the_gradients():
    (model, step), (reference, reference_step) = build("llama", layers=2), build("llama", layers=2)
    reference.config.use_cache = False
    model.compile(backend="aot_eager", fullgraph=True)
    plan = native(model, step, "min")
    assert "compiled" in str(plan).splitlines()[0]
    assert not any(inner.startswith(f"{outer}.") for outer in plan.joint for inner in plan.joint)
    plan.apply(model)
    assert step.batch_bytes + later_peak(model, step) == plan.budget < 0.75 * plan.plain_peak
    reference_step()
    torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in reference.parameters()])


def test_a_step_that_calls_the_compiled_model_is_confirmed_with_inductor():
    model, x = stack(depth=2)[0], torch.randn(256, WIDTH)
    compiled = torch.compile(model, fullgraph=True)

    def step():
        compiled(x).square().mean().backward()

    plan = native(model, step, "80%")
    plan.apply(model)
    assert x.nbytes + later_peak(model, step) == plan.measured_peak <= plan.budget


@pytest.mark.parametrize("way", ["applied", "printed"])
def test_equal_blocks_share_their_compiled_code_and_an_eager_plan_says_that_it_is_one(way):
    model, step = build("llama", layers=2)
    plan = native(model, step, "min")
    parts = tuple(f"model.model.layers.{number}.mlp" for number in range(2))
    plan = replace(plan, schedule=plan.schedule.following(replace(plan.schedule.fresh, joint=parts), None))
    plan.apply(model) if way == "applied" else exec(plan.code, {"model": model})
    for block in model.model.layers:
        block.compile(backend="eager", fullgraph=True)
    if way == "applied":
        with pytest.warns(ctr.torch.BudgetWarning, match="compile the model first"):
            step()
    else:
        step()
    assert counters["stats"]["unique_graphs"] == 1


@pytest.mark.parametrize("share", [0.9, 1.0])
def test_a_policy_is_used_only_if_it_is_timed_faster(share, monkeypatch):
    run = confirming._run_compiled

    def timed(rehearsal, step, survey, scheme, accumulating):
        return replace(run(rehearsal, step, survey, scheme, accumulating), seconds=share if scheme.selections else 1.0)

    monkeypatch.setattr(confirming, "_run_compiled", timed)
    (model, step), (other, other_step) = (build("gpt2", layers=2, width=32) for _ in range(2))
    for each in model, other:
        each.loss_type = "ForCausalLM"
        each.compile(backend="aot_eager", fullgraph=True)
    plan = native(model, step, "60%", costs="profile")
    assert bool(plan.schedule.fresh.selections) == (share < 1)
    if share < 1:
        plan.apply(model)
        exec(plan.code, {"model": other})
        peaks = [(torch.manual_seed(0), later_peak(*each))[1] for each in ((model, step), (other, other_step))]
        assert peaks[0] == peaks[1] == plan.measured_peak - step.batch_bytes
        assert_same_state(model, other)


def test_the_blocks_of_an_eager_plan_outrank_a_checkpoint_around_them_all():
    def peak(*joint):
        torch.compiler.reset()
        model, step = stack(depth=2)
        carry_out(model, StepSchedule(fresh=ModuleScheme(joint), compiled=True))
        model.compile(backend="aot_eager", fullgraph=True)
        return later_peak(model, step)

    blocks = [f"model.{kind}.{number}" for kind in ("blocks", "others") for number in range(2)]
    assert peak("model", *blocks) == peak(*blocks) < peak()


def test_blocks_may_be_checkpointed_in_more_ways_than_the_compiler_would_keep():
    model = torch.nn.Sequential(*(torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(5))) for _ in range(10)))
    joint = tuple(f"model.{block}.{part}" for block, parts in enumerate(combinations(range(5), 2)) for part in parts)
    carry_out(model, StepSchedule(fresh=ModuleScheme(joint), compiled=True))
    for block in model:
        block.forward = torch.compile(block.forward, backend="eager", fullgraph=True)
    model(torch.ones(4, requires_grad=True)).sum().backward()
    assert counters["stats"]["unique_graphs"] == 10

"""Native plans under torch.compile."""

import sys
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
from ctr.torch.runtime.schedule import ModuleScheme, OnceCompiled, StepSchedule
from tests.ctr.torch.blocks import WIDTH, stack
from tests.ctr.torch.models import build
from tests.ctr.torch.training import assert_same_state, peak_of, step_peak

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
def test_equal_blocks_share_their_compiled_code(way):
    model, step = build("llama", layers=2)
    plan = native(model, step, "min")
    parts = tuple(f"model.model.layers.{number}.mlp" for number in range(2))
    schedule = replace(plan.schedule, fresh=ModuleScheme(parts), once_compiled=OnceCompiled(parts, True, True))
    plan = replace(plan, schedule=schedule, budget=plan.plain_peak)
    plan.apply(model) if way == "applied" else exec(plan.code, {"model": model})
    for block in model.model.layers:
        block.compile(backend="eager", fullgraph=True)
    step()
    assert counters["stats"]["unique_graphs"] == 1


# On CUDA each compiled graph would have generators of its own, which a later seed does not reach.
@torch._functorch.config.patch(graphsafe_rng_functionalization=False)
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


def compile_later(model, way):
    blocks = model.model.layers
    if way == "the model, with graph breaks":
        for block in blocks:
            block.mlp.act_fn.forward = torch.compiler.disable(block.mlp.act_fn.forward)
        model.compile(backend="aot_eager")
    if way == "the model, wrapped":
        compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
        return lambda tokens: compiled(tokens, labels=tokens).loss.backward()
    for number, block in enumerate(blocks if way == "each block, wrapped" else ()):
        blocks[number] = torch.compile(block, backend="aot_eager", fullgraph=True)
    for block in blocks if way == "each block's forward" else ():
        block.forward = torch.compile(block.forward, backend="aot_eager", fullgraph=True)
    parts = [block.mlp for block in blocks]
    for module in {"the model": [model], "the decoder": [model.model], "each block": blocks, "parts": parts}.get(
        way, []
    ):
        module.compile(backend="aot_eager", fullgraph=True)
    return lambda tokens: model(tokens, labels=tokens).loss.backward()


@pytest.mark.parametrize(
    ("way", "accumulate"),
    [
        ("the model", False),
        ("the model, wrapped", True),
        ("each block, wrapped", True),
        ("each block's forward", False),
        ("parts", False),
        ("the model, with graph breaks", False),
    ],
)
def test_an_eager_plan_keeps_its_budget_when_it_is_compiled_later(way, accumulate, tmp_path):
    """With so many words, the zeros that stand for the gradient of the logits take a seventh of the budget."""
    (model, step), tokens = build("llama", layers=5, vocabulary=2000), torch.randint(2000, (4, 64))
    ctr.torch.plan(model, step, "97%", native=True, costs="analytic", accumulate=accumulate).save(tmp_path / "p.json")
    plan = ctr.torch.Plan.load(tmp_path / "p.json")
    plan.apply(model)
    step()
    expected = [parameter.grad.clone() for parameter in model.parameters()]
    compiled_step = compile_later(model, way)
    model.zero_grad()
    compiled_step(tokens)
    if not accumulate:
        model.zero_grad()
    assert counters["stats"]["unique_graphs"]
    assert step_peak(model, lambda: compiled_step(tokens), tokens) <= plan.budget
    model.zero_grad()
    step()
    torch.testing.assert_close([parameter.grad for parameter in model.parameters()], expected)


@pytest.mark.parametrize("way", ["the model", "the model, wrapped", "the decoder", "each block", "each block, wrapped"])
def test_an_eager_plan_that_needs_nested_checkpoints_refuses_to_be_compiled(way):
    model, step = build("llama", layers=2)
    plan = native(model, step, "min")
    assert any(inner.startswith(f"{outer}.") for outer in plan.joint for inner in plan.joint)
    plan.apply(model)
    compiled_step = compile_later(model, way)
    with pytest.raises(ctr.InputError, match="block by block" if "block" in way else "compiled as a whole"):
        compiled_step(torch.randint(128, (4, 64)))


def test_a_block_that_was_compiled_before_the_plan_is_applied_is_refused_at_once():
    model, step = build("llama", layers=2)
    plan, block = native(model, step, "min"), model.model.layers[1]
    block.forward = torch.compile(block.forward, backend="aot_eager")
    with pytest.raises(ctr.InputError, match="block by block"):
        plan.apply(model)
    assert [module for module in model.modules() if "forward" in vars(module)] == [block]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_no_step_calls_anything_private_or_is_watched(is_compiled):
    model, step = build("llama", layers=3)
    native(model, step, "85%").apply(model)
    if is_compiled:
        compile_later(model, "each block")
        step()
    called = set()
    sys.setprofile(lambda frame, event, _: called.add((frame.f_globals.get("__name__"), frame.f_code.co_name)))
    try:
        step()
    finally:
        sys.setprofile(None)
    ours = {module for module, _ in called if str(module).startswith("ctr.")}
    assert ours == {"ctr.torch.runtime.native"}


def test_blocks_may_be_checkpointed_in_more_ways_than_the_compiler_would_keep():
    model = torch.nn.Sequential(*(torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(5))) for _ in range(10)))
    joint = tuple(f"model.{block}.{part}" for block, parts in enumerate(combinations(range(5), 2)) for part in parts)
    carry_out(model, StepSchedule(fresh=ModuleScheme(joint), compiled=True))
    for block in model:
        block.forward = torch.compile(block.forward, backend="eager", fullgraph=True)
    model(torch.ones(4, requires_grad=True)).sum().backward()
    assert counters["stats"]["unique_graphs"] == 10

"""A plan under DistributedDataParallel, FSDP and torch.compile."""

import os
import random
import re
import subprocess
import sys

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from torch import nn
from torch._dynamo import lookup_backend

import ctr.torch
from tests.ctr.torch.blocks import WIDTH, Normalised, Wide, follow, seed, stack
from tests.ctr.torch.kinds import inside
from tests.ctr.torch.loops import layers
from tests.ctr.torch.models import build, llama
from tests.ctr.torch.training import assert_same_state, counting_replays, peak_of, step_peak

pytestmark = pytest.mark.slow


@pytest.mark.cpu_only
def test_two_processes_train_as_they_do_without_the_plan(tmp_path, pytestconfig):
    ctr.torch.plan(*stack(Normalised), "min").save(tmp_path / "plan.json")
    outputs = run_two_ranks("two_ranks", pytestconfig, tmp_path / "store", tmp_path / "plan.json")
    assert all("DDP" in output and "FSDP" in output for output in outputs)


@pytest.mark.cpu_only
def test_each_rank_of_a_sharded_model_keeps_a_native_budget(tmp_path, pytestconfig):
    outputs = run_two_ranks("sharded_ranks", pytestconfig, tmp_path / "store")
    assert all(output.count("of the budget") == 6 for output in outputs)


def run_two_ranks(module, pytestconfig, *arguments):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "OMP_NUM_THREADS": "1",
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", f"tests.ctr.torch.{module}", str(rank), *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=environment,
            cwd=pytestconfig.rootpath,
        )
        for rank in range(2)
    ]
    try:
        outputs = [rank.communicate(timeout=180)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(outputs)
    return outputs


def test_a_compiled_model_is_planned_as_it_runs_eagerly():
    expected = ctr.torch.plan(*stack(), "min")
    compiled, x = torch.compile(stack()[0], backend="aot_eager"), torch.randn(256, WIDTH)
    plan = ctr.torch.plan(compiled, lambda: compiled(x).square().mean().backward(), "min")
    assert (plan.joint, plan.budget, plan.model) == (expected.joint, expected.budget, expected.model)


@pytest.mark.parametrize(("backend", "is_wrapped"), [("aot_eager", False), ("aot_eager", True), ("inductor", False)])
def test_compiled_blocks_stay_compiled_and_are_recomputed(backend, is_wrapped):
    def train(planned):
        torch.compiler.reset()
        model, step = stack(
            inside(lambda self, h: nn.functional.dropout(self.norm(h)), norm=lambda: nn.BatchNorm1d(256))
        )
        plan = ctr.torch.plan(model, step, "60%")
        if planned:
            plan.apply(model)
        graphs = []
        options = {"backend": lambda *args: graphs.append(1) or lookup_backend(backend)(*args), "fullgraph": True}
        for number, block in enumerate(model.blocks):
            if is_wrapped:
                model.blocks[number] = torch.compile(block, **options)
            else:
                block.compile(**options)
        seed(1)
        for _ in range(3):
            model.zero_grad()
            peak = peak_of(model, step)
        return model, peak / plan.budget, len(graphs)

    (reference, plain_share, plain_graphs), (model, share, graphs) = train(False), train(True)
    assert_same_state(model, reference)
    assert share <= 1 < plain_share
    assert 0 < graphs <= 2 * plain_graphs  # Torch 2.8 compiles once with the log and once without.


def test_compiled_blocks_that_write_to_the_default_cache_keep_the_budget():
    def train(planned):
        torch.compiler.reset()
        model, step = build("llama", layers=3)
        plan = ctr.torch.plan(model, step, "70%", costs="analytic")
        if planned:
            plan.apply(model)
        for block in model.model.layers:
            block.compile(backend="aot_eager", fullgraph=True)
        step()
        model.zero_grad()
        return model, peak_of(model, step) / plan.budget

    (reference, plain_share), (model, share) = train(False), train(True)
    assert_same_state(model, reference)
    assert share <= 1 < plain_share


@pytest.mark.parametrize("compiled", ["the model", "the model in place", "each block", "each block, wrapped"])
def test_compiling_keeps_the_gradients_and_the_savings(compiled):
    torch.compiler.reset()
    (model, step), (reference, _), x = stack(Normalised), stack(Normalised), torch.randn(256, WIDTH)
    plan = ctr.torch.plan(model, step, "60%")
    plan.apply(model)
    runner = torch.compile(model, backend="aot_eager") if compiled == "the model" else model
    for module in {"the model in place": [model], "each block": [*model.blocks, *model.others]}.get(compiled, []):
        module.compile(backend="aot_eager")
    for number in range(3 * (compiled == "each block, wrapped")):
        model.blocks[number] = torch.compile(model.blocks[number], backend="aot_eager")
    for _ in range(2):
        for each in (runner, reference):
            each.zero_grad()
            each(x).square().mean().backward()
    torch.testing.assert_close(list(model.buffers()), list(reference.buffers()))
    torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in reference.parameters()])
    model.zero_grad()
    assert peak_of(model, lambda: runner(x).square().mean().backward()) <= plan.budget


class Moody(Wide):
    """Its Python has a state, and draws numbers."""

    def __init__(self):
        super().__init__()
        self.calls, self.seen = 0, []

    @torch.compiler.disable
    def inside(self, hidden):
        self.calls += 1
        self.seen.append(random.random())
        return hidden * self.calls * self.seen[-1]


def in_compiled_blocks(kind, planned=True):
    torch.compiler.reset()
    model, step = stack(kind)
    if planned:
        ctr.torch.plan(model, step, "60%", costs="analytic", progress=False).apply(model)
    for block in model.blocks:
        block.compile(backend="eager")
    seed(1)
    return model, step


def test_the_python_of_a_compiled_block_runs_once():
    runs = []
    for planned in False, True:
        model, step = in_compiled_blocks(Moody, planned)
        step()
        step()
        runs.append((model, [(block.calls, block.seen) for block in model.blocks], random.random()))
    assert runs[0][1:] == runs[1][1:]
    assert_same_state(runs[1][0], runs[0][0])


SCALE = [1.0]


def test_a_compiled_block_is_recomputed_as_it_first_ran():
    models = []
    for planned in False, True:
        SCALE[0] = 1.0
        model, _ = in_compiled_blocks(inside(lambda self, hidden: hidden * SCALE[0]), planned)
        loss = model(torch.randn(256, WIDTH)).sum()
        SCALE[0] += 1
        loss.backward()
        models.append(model)
    assert_same_state(*models)


def test_the_hooks_in_a_recomputed_compiled_block_fire_once():
    (model, step), fired = in_compiled_blocks(Wide), []
    for block in model.blocks:
        block.up.register_forward_hook(torch.compiler.disable(lambda module, *_: fired.append(module)))
    with counting_replays() as replays:
        step()
    assert replays
    assert fired == [block.up for block in model.blocks]


def test_a_compiled_block_is_recomputed_if_anything_in_it_is():
    """Without a guard, as under FSDP, nothing else would recompute it."""
    torch.compiler.reset()
    model, step = stack()
    for block in model.blocks:
        block.compile(backend="aot_eager")
    follow(model, ["model.blocks.0.down", "model.blocks.1.down"])
    with counting_replays() as replays:
        step()
    assert len(replays) == 2


def compiled_layers(budget, backend):
    """Each saves little more than it is given, so only stretches of them free much."""
    torch.compiler.reset()
    seed(0)
    loop = layers(length=24, batch=512, width=WIDTH)
    plan = budget and ctr.torch.plan(loop.model, loop.step, budget, costs="analytic", progress=False)
    if plan:
        plan.apply(loop.model)
    for layer in loop.model.layers:
        layer.compile(backend=backend, dynamic=False)
    return loop, plan


@pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_stretches_of_compiled_blocks_keep_the_budget_in_steps_of_other_sizes(backend):
    (reference, _), (loop, plan) = compiled_layers(None, backend), compiled_layers("45%", backend)
    assert plan.stretches
    for batch in 512, 768, 320:
        for each in reference, loop:
            seed(batch)
            each.start = torch.randn(batch, WIDTH)
            each.model.zero_grad()
            peak = step_peak(each.model, each.step, each.start)
            assert (peak <= plan.budget) == (each is loop)
        assert_same_state(loop.model, reference.model)


@pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")
def test_a_larger_step_recomputes_more_compiled_blocks_and_warns_only_if_that_is_not_enough():
    torch.compiler.reset()
    model, step = stack()
    plan = ctr.torch.plan(model, step, "90%", costs="analytic", progress=False)
    plan.apply(model)
    for block in (*model.blocks, *model.others):
        block.compile(backend="aot_eager")

    def peak(batch):
        model.zero_grad()
        x = torch.randn(batch, WIDTH)
        return step_peak(model, lambda: model(x).sum().backward(), x)

    assert peak(384) <= plan.budget
    with pytest.warns(ctr.torch.BudgetWarning, match="needs about"):
        assert peak(512) > plan.budget


@pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")
def test_room_is_made_before_a_block_whose_kernels_allocate_unseen():
    torch.compiler.reset()
    (model, step), (_, larger) = build("llama"), llama(batch=8)
    plan = ctr.torch.plan(model, step, "97%", costs="analytic", progress=False)
    plan.apply(model)
    for block in model.model.layers:
        block.compile(backend="inductor")
    assert step_peak(model, lambda: model(**larger).loss.backward(), larger["labels"]) <= plan.budget


@pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")
def test_a_smaller_step_that_fits_recomputes_no_compiled_block():
    torch.compiler.reset()
    model, step = build("llama", batch=2)
    plan = ctr.torch.plan(*build("llama", batch=4), "70%", costs="analytic", progress=False)
    plan.apply(model)
    for block in model.model.layers:
        block.compile(backend="aot_eager")
    with counting_replays() as replays:
        assert step.batch_bytes + peak_of(model, step) <= plan.budget
    assert not replays


@pytest.mark.parametrize(("name", "batch"), [("llama", 4), ("llama", 3), ("gpt2", 3)])
def test_a_compiled_block_that_is_too_large_as_a_whole_gives_a_warning_with_its_need(name, batch):
    torch.compiler.reset()
    model, step = build(name, batch=batch)
    plan = ctr.torch.plan(*build(name, batch=4), "min", costs="analytic", progress=False)
    plan.apply(model)
    for block in model.model.layers if name == "llama" else model.transformer.h:
        block.compile(backend="aot_eager")
    with pytest.warns(ctr.torch.BudgetWarning, match="needs about") as caught:
        peak = step.batch_bytes + peak_of(model, step)
    needed = int(re.search(r"\((\d+) bytes", str(caught.pop(ctr.torch.BudgetWarning).message))[1])
    assert plan.budget < peak == pytest.approx(needed, rel=0.2)

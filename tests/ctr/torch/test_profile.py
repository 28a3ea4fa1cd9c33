"""The profiler: its tree, and that nobody can tell that it ran."""

import copy
import json
import os
import random
import subprocess
import sys

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch import nn

import ctr
import ctr.torch
from ctr.torch.measure import stash
from tests.ctr.torch.blocks import WIDTH, Wide, follow, seed, stack
from tests.ctr.torch.training import assert_same_state, peak_of

pytestmark = pytest.mark.slow

BATCH_BYTES = 256 * WIDTH * 4


def test_a_call_saves_what_one_works_out_by_hand():
    tree = ctr.torch.profile(*stack(depth=1), costs="analytic")
    calls = {call["id"]: call for call in tree.to_dict()["calls"]}
    assert list(calls)[:6] == [
        "step",
        "model",
        "model.first",
        "model.blocks.0",
        "model.blocks.0.up",
        "model.blocks.0.down",
    ]
    # tanh's output is saved by the block and by `down`; a block's input is on its caller's tape.
    assert calls["model.blocks.0"]["tape"] == [0, 8 * BATCH_BYTES, 0]
    assert calls["model"]["tape"] == [0, BATCH_BYTES, BATCH_BYTES, 0]
    assert calls["model.blocks.0"]["checkpoint"] == 0
    assert calls["model.blocks.0"]["result"] == BATCH_BYTES
    # A replay of the block computes `up` and tanh, and stops before `down`.
    assert tree.total_cost[tree.index["model.blocks.0"]] == pytest.approx(256 * 8 * WIDTH * (2 * WIDTH + 1), abs=3)


def test_replayed_peaks_are_those_of_real_steps_under_random_schemes():
    tree, choices = ctr.torch.profile(*stack(), costs="analytic"), random.Random(0)
    for share in (0, 0.2, 0.4, 0.6, 0.8, 1):
        joint = [call for call in tree.ids[1:] if choices.random() < share]
        model, step = stack()
        follow(model, joint)
        assert ctr.replay(tree, ctr.Scheme(joint)).peak == pytest.approx(BATCH_BYTES + peak_of(model, step), rel=0.03)


def test_the_commands_accept_the_tree(tmp_path):
    path = tmp_path / "step.json"
    ctr.save(ctr.torch.profile(*stack(call=lambda block, x: block(block(x)))), path)
    command = [sys.executable, "-m", "ctr", "solve", str(path), "--bound", "70%", "--tie", "site", "--json"]
    command.append("--no-stretches")  # Or two calls in a row are a loop, one of whose steps may have a snapshot.
    joint = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["joint"]
    assert joint
    assert all((f"model.blocks.{i}" in joint) == (f"model.blocks.{i}#2" in joint) for i in range(3))


class Trainer:
    """A step with all the state that steps tend to have."""

    def __init__(self):
        seed(0)
        self.model = nn.Sequential(Wide(), nn.BatchNorm1d(WIDTH), nn.Dropout(), Wide(), Wide())
        self.critic = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, 1))
        self.average = torch.zeros(300, 300)
        device = torch.get_default_device()
        self.generator, self.numpy_generator = torch.Generator(device).manual_seed(1), np.random.default_rng(1)
        self.optimizer = torch.optim.Adam([*self.model.parameters(), *self.critic.parameters()])
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 2)
        self.scaler = torch.amp.GradScaler(device.type, growth_interval=2)

    def step(self):
        x = torch.randn(256, WIDTH, generator=self.generator) * random.random() * np.random.rand()
        self.scaler.scale(self.critic(self.model(x + self.numpy_generator.random())).square().mean()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        self.model[3].up.bias.data = 0.9 * self.model[3].up.bias.data
        self.average.lerp_(self.model[0].up.weight.detach().mean(), 0.1)


@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("action", [ctr.torch.profile, lambda model, step: ctr.torch.plan(model, step, "min")])
def test_training_goes_on_as_if_nothing_had_run(action, steps_before):
    def train(interlude):
        trainer = Trainer()
        for _ in range(steps_before):
            trainer.step()
        interlude(trainer.model, trainer.step)
        state = copy.deepcopy(trainer.optimizer.state_dict())
        for _ in range(3):
            trainer.step()
        return trainer, state

    (expected, expected_state), (trainer, state) = train(lambda *_: None), train(action)
    assert_same_state(trainer.model, expected.model)
    assert_same_state(trainer.critic, expected.critic)
    assert torch.equal(trainer.average, expected.average)
    torch.testing.assert_close(state["state"], expected_state["state"], rtol=0, atol=0)
    assert state["param_groups"] == expected_state["param_groups"]
    assert trainer.scheduler.state_dict() == expected.scheduler.state_dict()
    assert trainer.scaler.state_dict() == expected.scaler.state_dict()
    assert not any("forward" in vars(module) for module in trainer.model.modules())


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_run", [1, 3, 4, 5, 6])
def test_a_step_that_fails_leaves_no_trace(failing_run, error):
    trainer, expected, runs = Trainer(), Trainer(), []

    def step():
        trainer.step()
        runs.append(1)
        if len(runs) >= failing_run:
            raise error

    with pytest.raises(error):
        ctr.torch.plan(trainer.model, step, "min")
    assert_same_state(trainer.model, expected.model)
    assert not trainer.optimizer.state
    assert not torch.autograd._profiler_enabled()


TOO_LARGE = """
import resource, psutil, torch, ctr.torch
from tests.ctr.torch.blocks import stack

model, unlimited_step = stack(depth=16, batch=2**12)  # a tape of 32 x 4.5 MiB

def step():
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 80 * 2**20, -1))
    try:
        unlimited_step()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))

ctr.torch.plan(*stack(), "60%")  # loads what planning needs
try:
    step()
except RuntimeError as error:
    print("allocate" in str(error))
plan = ctr.torch.plan(model, step, "50MiB")
plan.apply(model)
step()
print(plan.plain_peak > 140 * 2**20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")
def test_plans_a_model_whose_plain_step_runs_out_of_memory(pytestconfig):
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536", "OMP_NUM_THREADS": "1"}  # freed is given back
    command = [sys.executable, "-c", TOO_LARGE]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath, env=environment)
    assert done.stdout.split() == ["True", "True"], done.stderr


@pytest.mark.parametrize("free", [0, 2**30], ids=["from a file", "from memory"])
def test_saved_views_come_back_with_their_values_and_strides(free, monkeypatch):
    monkeypatch.setattr(stash, "free_memory", lambda: free)
    base, kept = torch.randn(4, 5, 6), stash.Stash(0.5)
    views = [
        base,
        base.permute(2, 0, 1),
        base[1:, ::2],
        base[:, :1].expand(4, 3, 6),
        base.unfold(2, 3, 1),
        base[0, 0, 0],
    ]
    views += [base.bfloat16(), base > 0, base[:0], base.cfloat()]
    for view, stashed in zip(views, [kept.put_once(view) for view in views], strict=True):
        assert torch.equal(kept.get(stashed), view)
        assert kept.get(stashed).stride() == view.stride()
    kept.close()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda model, x: (model, lambda: model(x)), "never calls backward"),
        (lambda model, x: (Wide(), lambda: model(x).sum().backward()), "never calls the model"),
        (lambda model, x: (model.state_dict(), print), "must be a torch.nn.Module"),
        (lambda model, x: (model, model(x)), "step must be a function"),
        (lambda model, x: (nn.LazyLinear(3), print), "lazy"),
        (lambda model, x: (nn.Sequential(model, Wide().to("meta")), print), "one CPU or CUDA device"),
    ],
)
def test_refusals_name_the_cause(make, message):
    with pytest.raises(ctr.InputError, match=message):
        ctr.torch.profile(*make(Wide(), torch.randn(2, WIDTH)))

"""Planning puts back what a step changes, whatever holds it, and raises where it cannot."""

import copy
import dataclasses
import sys
from array import array
from functools import cache

import pytest

pytest.importorskip("torch")

import numpy as np
import psutil
import torch
from torch import nn
from torch.utils._pytree import tree_map_only

import ctr
import ctr.torch
from ctr.torch.measure import stash, timing
from tests.ctr.torch.blocks import WIDTH, Wide, seed, stack
from tests.ctr.torch.training import assert_same_state, train

pytestmark = pytest.mark.slow


class Lossy(torch.Tensor):
    """As a quantized tensor does, it rounds anew whenever it is copied."""

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func in (torch.ops.aten.clone.default, torch.ops.aten.copy_.default):
            raise AssertionError(f"{func} would quantize it again")
        result = func(*tree_map_only(cls, lambda tensor: tensor.inner, args), **(kwargs or {}))
        return args[0] if func._schema.is_mutable else cls(result) if func is torch.ops.aten.detach.default else result


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: torch.Tensor | None = None


class Moves(Wide):
    """Its scale moves from the weight to another object on first use."""

    def __init__(self):
        super().__init__()
        self.up.weight.scale, self.state = torch.tensor(0.5), Slotted()

    def inside(self, hidden):
        if self.state.scale is None:
            self.state.scale = vars(self.up.weight).pop("scale")
        return hidden * self.state.scale


class Repacks(Wide):
    """On first use it gives a frozen weight other data and another type, and frees the old."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.rand(8 * WIDTH), requires_grad=False)

    def inside(self, hidden):
        if self.table.is_floating_point():
            old = self.table.untyped_storage()
            self.table.data = (100 * self.table).to(torch.int8)
            old.resize_(0)
        return hidden * self.table / 100


class Wraps(Wide):
    def __init__(self):
        super().__init__()
        self.register_buffer("frozen", Lossy(torch.rand(8 * WIDTH)), persistent=False)
        self.written = Lossy(torch.ones(8 * WIDTH))

    def inside(self, hidden):
        return hidden + self.frozen + self.written.mul_(0.9)


class WritesUnseen(Wide):
    def __init__(self):
        super().__init__()
        self.counts, self.level = np.zeros(1), torch.ones(1)

    def inside(self, hidden):
        self.counts += 1
        self.level.numpy()[0] *= 0.9
        return hidden * float(self.counts[0] * self.level.item())


class WritesBuffers(Wide):
    def __init__(self):
        super().__init__()
        self.history, self.count, self.level = array("d"), bytearray(1), np.ma.array([1.0])

    def inside(self, hidden):
        self.history.append(0.5)
        self.count[0] += 1
        self.level *= 0.9
        return hidden * float(self.level[0]) / (self.count[0] + sum(self.history))


class HooksItself(Wide):
    """On first use it hooks into its weights' gradients, and an older hook takes itself out."""

    def __init__(self):
        super().__init__()
        self.is_hooked = False
        handle = self.down.weight.register_hook(lambda gradient: handle.remove() or -gradient)

    def inside(self, hidden):
        if not self.is_hooked:
            self.is_hooked = True
            self.up.weight.register_hook(torch.neg)
            self.up.bias.register_post_accumulate_grad_hook(lambda bias: setattr(bias, "grad", bias.grad.roll(1)))
        return hidden


class BuildsItself(Wide):
    def inside(self, hidden):
        if not hasattr(self, "norm"):
            self.norm = nn.BatchNorm1d(8 * WIDTH)
        return self.norm(hidden)


class HoldsOddities(Wide):
    def __init__(self):
        super().__init__()
        self.register_buffer("opaque", torch.rand(8 * WIDTH).to_mkldnn())
        self.register_buffer("sparse", torch.eye(256).to_sparse())
        self.idle = nn.Parameter(torch.eye(4).to_sparse(), requires_grad=False)
        self.register_buffer("growing", torch.ones(1))
        self.scripted = torch.jit.script(nn.BatchNorm1d(8 * WIDTH))

    def inside(self, hidden):
        self.sparse.values().mul_(0.9)
        torch.empty(4, dtype=torch.float4_e2m1fn_x2)
        self.growing.resize_(len(self.growing) + 1).fill_(1)
        return self.scripted(self.sparse.to_dense() @ hidden + self.opaque.to_dense()) * len(self.growing)


ON_HOST = [pytest.param(kind, marks=pytest.mark.cpu_only) for kind in (WritesUnseen, HoldsOddities)]


@pytest.mark.parametrize("kind", [Moves, Repacks, Wraps, WritesBuffers, HooksItself, BuildsItself, *ON_HOST])
def test_training_after_planning_is_that_without_it(kind):
    def weights(is_planned):
        model, step = stack(kind)
        optimizer = torch.optim.Adam([parameter for parameter in model.parameters() if parameter.requires_grad])
        if is_planned:
            ctr.torch.plan(model, step, "min", optimizer=optimizer, costs="analytic")
        train(step, optimizer)
        return list(model.parameters())

    torch.testing.assert_close(weights(True), weights(False), rtol=0, atol=0)


class Lazy(torch.optim.Optimizer):
    """Its first step makes state that refers to a constant, and an entry of the group that later steps rely on."""

    def __init__(self, parameters, table):
        super().__init__(parameters, {})
        self.table = lambda: table

    @torch.no_grad()
    def step(self):
        group = self.param_groups[0]
        if not self.state:
            group["rate"] = 0.01
        for parameter in group["params"]:
            parameter -= group["rate"] * self.state[parameter].setdefault("table", self.table()) * parameter.grad


def test_state_that_an_optimizer_makes_on_first_use():
    (model, step), table = stack(), torch.tensor(0.5)
    optimizer = Lazy(model.parameters(), table)
    ctr.torch.plan(model, step, "min", optimizer=optimizer)
    assert (table, dict(optimizer.state), list(optimizer.param_groups[0])) == (0.5, {}, ["params"])
    assert_same_state(model, stack()[0])


def test_a_step_may_copy_the_model_and_differentiate_in_batches():
    (model, inner), x = stack(), torch.randn(8, WIDTH)

    def step():
        copy.deepcopy(model)(x).sum().backward()
        torch.autograd.grad(model(x).sum(0), model.first.weight, torch.eye(WIDTH), is_grads_batched=True)
        inner()

    assert ctr.torch.plan(model, step, "min", costs="analytic").joint
    assert_same_state(model, stack()[0])


def once(first, later):
    """A function whose state lies where planning does not reach."""
    values = [first]
    return lambda: values.pop() if values else later


@pytest.mark.parametrize("changed", ["the loss", "the gradient of model.first.weight", "the update of model.first"])
def test_what_escapes_is_an_error_that_names_what_differs(changed):
    (model, _), x, factor = stack(), torch.randn(64, WIDTH), once(1.0, 1.01)
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

    def step():
        scale = factor()
        with model.first.weight.register_hook(lambda gradient: gradient * (scale if "gradient" in changed else 1)):
            (model(x).square().mean() * (scale if "loss" in changed else 1)).backward()
        optimizer.param_groups[0]["lr"] = scale if "update" in changed else 1
        optimizer.step()

    with pytest.raises(ctr.InputError, match=f"cannot put back: {changed}"):
        ctr.torch.plan(model, step, "min")


def test_the_advice_helps_where_a_cache_draws_random_numbers():
    (model, _), x = stack(), torch.randn(64, WIDTH)

    def step_with(table):
        return lambda: nn.functional.dropout(model(x + table())).square().mean().backward()

    step = step_with(cache(lambda: torch.randn(WIDTH)))
    with pytest.raises(ctr.InputError, match="run one step before planning"):
        ctr.torch.plan(model, step, "min")
    (step := step_with(cache(lambda: torch.randn(WIDTH))))()
    assert ctr.torch.plan(model, step, "min").joint


@pytest.mark.cpu_only
def test_a_loss_that_reads_the_optimizers_new_state_is_no_error():
    (model, _), x = stack(), torch.randn(64, WIDTH)
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        (model(x).square().mean() * (1 + len(optimizer.state))).backward()

    assert ctr.torch.plan(model, step, "min", optimizer=optimizer).joint


@pytest.mark.parametrize("count", [5, 40])
def test_a_step_that_takes_a_new_batch_each_time_is_no_error(count, monkeypatch):
    monkeypatch.setattr(timing, "_MOST_PAIRS", 25)
    seed(0)
    model, batches = stack()[0], iter(torch.randn(count, 64, WIDTH))
    plan = ctr.torch.plan(model, lambda: model(next(batches)).square().mean().backward(), "min", costs="analytic")
    assert any("makes its runs differ is not put back" in note for note in plan.notes)
    assert any("only predicted" in note for note in plan.notes) == (count == 5)
    assert count - len(list(batches)) <= 11


@pytest.mark.cpu_only
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that a process writes")
@pytest.mark.parametrize("fits", [True, False])
def test_activations_go_to_a_file_only_if_the_plain_step_does_not_fit(fits, monkeypatch):
    ctr.torch.plan(*stack(), "60%", progress=False)  # The kernels' cache is written once.
    for module in () if fits else (stash, timing):
        monkeypatch.setattr(module, "free_memory", lambda: 0)
    before = psutil.Process().io_counters().write_chars
    plan = ctr.torch.plan(*stack(batch=1024), "60%", progress=False)
    written = psutil.Process().io_counters().write_chars - before
    assert written < 10_000 if fits else written > plan.plain_peak
    assert any("the plain step does not fit" in note for note in plan.notes) != fits

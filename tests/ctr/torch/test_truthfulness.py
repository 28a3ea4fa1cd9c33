"""What a plan, a refusal or a confirmation says is so."""

import math
import re
import time

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils import flop_counter
from torch.utils._python_dispatch import _get_current_dispatch_mode
from torch.utils.checkpoint import checkpoint

import ctr
import ctr.torch
from ctr.torch.measure import logging_time, timing
from ctr.torch.measure.confirming import Confirmation, Refutation
from ctr.torch.measure.flops import product_flops
from ctr.torch.measure.outcome import GRADIENT, Outcome, Reference
from ctr.torch.measure.rehearsal import Rehearsal
from ctr.torch.planning import costs
from ctr.torch.planning.modelling import measure
from ctr.torch.planning.search import PlanSearch
from ctr.torch.runtime.schedule import ModuleScheme
from tests.ctr.torch.blocks import WIDTH, Wide, stack

pytestmark = pytest.mark.slow


def refusal_of(model, step):
    with pytest.raises(ctr.torch.BudgetError) as refusal:
        ctr.torch.plan(model, step, 1, costs="analytic")
    return refusal.value


# The slowdown


@pytest.mark.cpu_only
def test_the_slowdown_is_against_a_step_with_nothing_in_between(monkeypatch):
    """The test's own clock charges a second for a step, and two more if it is intercepted in any way.

    In each step, other processes also have the processor for five seconds.
    """
    (model, inner), now, queued = stack(), [0.0], [0.0]
    logging_time.host_times()
    monkeypatch.setattr(time, "perf_counter", lambda: now.__setitem__(0, now[0] + 1e-9) or now[0])
    monkeypatch.setattr(timing, "queued_seconds", lambda: queued[0])

    def tick(*_):
        queued[0] += 5
        now[0] += 6 + 2 * ("forward" in vars(model) or _get_current_dispatch_mode() is not None)

    model.first.register_forward_hook(tick)
    assert ctr.torch.plan(model, inner, "70%").measured_slowdown == pytest.approx(3, rel=0.001)


class Cell(nn.Linear):
    def forward(self, x):
        return (super().forward(x).tanh() + x).roll(1, 0).sin()


def test_dear_checkpoints_are_fewer_and_the_log_is_part_of_the_prediction(monkeypatch):
    model, x = nn.Sequential(*(Cell(8, 8) for _ in range(24))), torch.randn(64, 8)

    def plan_with(*seconds):
        monkeypatch.setattr(costs, "host_times", lambda: logging_time.HostTimes(*seconds))
        return ctr.torch.plan(model, lambda: model(x).sum().backward(), "70%")

    dear = plan_with(0, 0, 0, 1.0, 0)
    by_flops = ctr.torch.plan(model, lambda: model(x).sum().backward(), "70%", costs="analytic")
    counts = [len(plan.schedule.fresh.joint) + len(plan.stretches) for plan in (dear, by_flops)]
    assert counts[0] < counts[1] / 2
    assert plan_with(0, 1.0, 0, 0, 0).predicted_slowdown > 100


def test_analytic_costs_run_no_product_of_their_own(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__matmul__", None)
    assert ctr.torch.plan(*stack(), "70%", costs="analytic").joint


# Confirmation


def measure_all(*numbers):
    outcome = Outcome()
    outcome.add(GRADIENT + "w", torch.tensor([1.0] * 3000 + list(numbers)))
    return outcome


@pytest.mark.parametrize("expected", [0.0, math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("found", [0.0, math.nan, math.inf, -math.inf])
def test_nan_and_infinity_are_values(expected, found):
    reference = Reference([measure_all(expected, 1), measure_all(expected, 1)], epsilon=1e-7)
    assert (reference.difference(measure_all(found, 1)) is None) == (str(found) == str(expected))
    assert reference.difference(measure_all(expected, 2)) == GRADIENT + "w"


@pytest.mark.parametrize(("error", "result"), [(0, Confirmation), (2**-8, Refutation)])
def test_one_rounding_of_bfloat16_refutes_where_plain_runs_agree(error, result):
    model, x = stack()[0].bfloat16(), torch.randn(64, WIDTH).bfloat16()

    def step():
        is_planned = model.forward.router.schedule.fresh
        hidden = model(x).float()
        hidden.register_hook(lambda gradient: gradient * (1 + (error if is_planned else 0)))
        hidden.square().mean().backward()

    with Rehearsal(model, step, None) as rehearsal:
        assert isinstance(
            measure(rehearsal, step, "analytic").confirm(ModuleScheme(("model.blocks.0",)), False), result
        )


def test_a_refutation_that_rules_nothing_out_ends_the_search():
    model, step = stack()
    with Rehearsal(model, step, None) as rehearsal:
        modelled = measure(rehearsal, step, "analytic")
    search = PlanSearch(modelled.survey, modelled.costs, lambda *_: Refutation("it fails", "a call of another model"))
    with pytest.raises(ctr.InputError, match="another model: it fails"):
        search.fit_leanest()


# PyTorch's formulas


class GroupedQueries(Wide):
    def inside(self, hidden):
        query = hidden.view(4, -1, 8, WIDTH).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(query, query[:, :2], query[:, 2:4], enable_gqa=True)
        return mixed.transpose(1, 2).reshape(hidden.shape)


def test_grouped_queries_cost_what_their_query_heads_do():
    assert ctr.torch.plan(*stack(GroupedQueries), "min", costs="analytic").joint
    query, key = torch.empty(2, 8, 16, 4), torch.empty(2, 2, 24, 4)
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    expected = flop_counter.sdpa_flop_count(query.shape, *[(2, 8, 24, 4)] * 2)
    assert product_flops(attention, (query, key, key), {}, None) == expected


def test_a_formula_that_fails_does_not_stop_planning(monkeypatch):
    monkeypatch.setitem(flop_counter.flop_registry, torch.ops.aten.addmm, lambda *args, **kwargs: 1 / 0)
    assert ctr.torch.plan(*stack(), "min", costs="analytic").joint


# Refusals


@pytest.mark.parametrize(
    "forward",
    [
        lambda model, x: torch.vmap(model)(x),
        lambda model, x: torch.func.jvp(model, (x,), (x,))[1],
        lambda model, x: torch.func.jacfwd(model)(x[0]),
        lambda model, x: torch.func.grad(lambda x: model(x).sum())(x),
        lambda model, x: model(x) + torch.func.jacrev(torch.sin)(x[0]).sum(),
    ],
)
def test_a_transform_is_refused_by_name(forward):
    model, x = Wide(), torch.randn(8, WIDTH)
    with pytest.raises(ctr.InputError, match=r"torch\.func"):
        ctr.torch.plan(model, lambda: forward(model, x).square().mean().backward(), "100%")


def test_traced_control_flow_is_refused_by_name():
    model, x = Wide(), torch.randn(8, WIDTH)
    with pytest.raises(ctr.InputError, match=r"torch\.cond"):
        ctr.torch.plan(model, lambda: torch.cond(x.sum() > 0, torch.sin, torch.cos, [model(x)]).sum().backward(), "min")


def test_the_true_cause_is_named_where_no_call_or_no_pass_is_seen():
    model, x = Wide(), torch.randn(8, WIDTH)
    scripted = torch.jit.trace(model, x)
    with FakeTensorMode():
        fake = Wide()
    causes = {
        "move that code into an nn.Module": (model, lambda: loop(model.up.weight).sum().backward()),
        "create_graph=True": (model, lambda: torch.autograd.grad(model(x).sum(), model.up.bias, create_graph=True)),
        "TorchScript": (scripted, lambda: scripted(x).sum().backward()),
        "fake tensors": (fake, lambda: fake(x).sum().backward()),
    }
    for cause, (planned, step) in causes.items():
        with pytest.raises(ctr.InputError, match=cause):
            ctr.torch.plan(planned, step, "min")


@pytest.fixture
def mesh():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    yield init_device_mesh("cpu", (2,))
    torch.distributed.destroy_process_group()


@pytest.mark.cpu_only
def test_dtensors_are_refused_by_name(mesh):
    from torch.distributed.tensor import DTensor, distribute_module

    model, x = Wide(), torch.randn(8, WIDTH)
    with pytest.raises(ctr.InputError, match="DTensor"):
        ctr.torch.plan(model, lambda: DTensor.from_local(model(x), mesh).sum().backward(), "100%")
    with pytest.raises(ctr.InputError, match="DTensor"):
        ctr.torch.plan(distribute_module(model, mesh), print, "100%")


# Why a step saves little


def loop(x):
    for _ in range(40):
        x = x + 0.1 * x.roll(1, 0).sin()
    return x


class Looping(Wide):
    def inside(self, hidden):
        return loop(hidden)


class Opaque(torch.Tensor):
    """It has a dispatch of its own, and does not say what it is made of."""

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return cls(func(args[0].inner))


class SavesOpaque(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(Opaque(x.cos()))
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].inner


class WithOpaque(Wide):
    def inside(self, hidden):
        return SavesOpaque.apply(hidden)


class WithLegacyBuffer(Wide):
    def inside(self, hidden):
        buffer = hidden.new(2, *hidden.shape)
        buffer[0], buffer[1] = hidden, -hidden
        return buffer.square().sum(0)


def scripted():
    return torch.jit.trace(nn.Sequential(*(Wide() for _ in range(4))), torch.randn(8, WIDTH))


def penalty(model, x):
    (slope,) = torch.autograd.grad(model(x := x.clone().requires_grad_()).sum(), x, create_graph=True)
    return slope


CAUSES = {
    "by Looping in one piece.*make its body an nn.Module": (Looping, lambda model, x: model(x)),
    "by the step in one piece": (Wide, lambda model, x: loop(model(x))),
    "create_graph=True": (Wide, penalty),
    r"torch\.func": (Wide, lambda model, x: model(x) + torch.vmap(model)(x)),
    "buffers from Tensor.new": (WithLegacyBuffer, lambda model, x: model(x)),
    "by Stack in one piece.*TorchScript": (scripted, lambda model, x: model(x)),
    "Opaque tensors": (WithOpaque, lambda model, x: model(x)),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_the_plan_and_the_refusal_say_what_cannot_be_saved(cause):
    (kind, forward), x = CAUSES[cause], torch.randn(256, WIDTH)
    model = stack(kind, depth=1 if kind in (Looping, scripted) else 3)[0]

    def step():
        forward(model, x).square().mean().backward()

    with pytest.raises(ctr.torch.BudgetError, match=cause):
        ctr.torch.plan(model, step, 1, costs="analytic")
    notes = [note for note in ctr.torch.plan(model, step, "min", costs="analytic").notes if "iB are " in note]
    assert len(notes) == 1
    assert re.search(cause, notes[0])


def test_an_ordinary_step_is_blamed_for_nothing():
    assert "Of the activations" not in str(refusal_of(*stack()))


@pytest.mark.parametrize("reentrant", [False, True])
def test_the_floor_leaves_out_what_the_steps_own_checkpoints_hold(reentrant):
    def checkpointed(block, x):
        return checkpoint(block, x, use_reentrant=reentrant)

    on, off = refusal_of(*stack(Looping, checkpointed, depth=2)), refusal_of(*stack(Looping, depth=2))
    assert on.floor <= off.floor
    assert "already checkpoints" in str(on)


def test_a_second_order_graph_is_named_in_the_breakdown():
    (model, _), x = stack(), torch.randn(1024, WIDTH)
    memory = ctr.torch.plan(model, lambda: penalty(model, x).square().mean().backward(), "100%").memory
    assert "derivative" in memory.moment
    # Each block's derivative keeps the gradients before and after its tanh, which are eight times as wide.
    assert memory.by_kind["graph of derivatives"] == pytest.approx(6 * 17 * x.nbytes, rel=0.25)

"""Budgets by the count of CUDA's own allocator. They need a GPU, or `tests/cuda_stand_in`."""

import gc
from contextlib import contextmanager
from unittest import mock

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from torch import nn
from torch.distributed.fsdp import fully_shard

import ctr.torch
from ctr._base.bulk import paused_gc
from ctr.torch import compat
from ctr.torch.measure.imitation import imitating_cuda
from tests.ctr.torch.models import MODELS
from tests.ctr.torch.training import assert_same_state

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
    pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning"),
]

each_kind = pytest.mark.parametrize("native", [False, True], ids=["log", "native"])
MIB = 2**20
SIZES = {"layers": 3, "width": 320, "batch": 5, "length": 200}
"""Most tensors have a few MiB, and so are those that the allocator may leave unsplit."""


def trainee(name="llama", device="cuda", is_cast=False, prepare=lambda model: None, **sizes):
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = MODELS[name](**sizes)
    prepare(model)

    def step():
        with torch.autocast("cuda", torch.bfloat16, enabled=is_cast):
            loss = model(**inputs)["loss"]
        loss.backward()

    return model, step, torch.optim.AdamW(model.parameters())


def plan_of(model, step, optimizer, budget, **options):
    return ctr.torch.plan(model, step, budget, optimizer=optimizer, costs="analytic", progress=False, **options)


def in_use():
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated()


def peak_in_training(model, step, optimizer):
    torch.manual_seed(1)
    torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        step()
        optimizer.step()
        optimizer.zero_grad()
    return torch.cuda.max_memory_allocated()


@contextmanager
def without_a_gpu():
    with mock.patch("torch.cuda.is_available", return_value=False), torch.device("cpu"):
        yield


@pytest.mark.whole_device
@each_kind
def test_the_least_budget_holds_whatever_the_allocator_has_cached(native):
    in_use()
    plan = plan_of(*(planned := trainee(**SIZES)), "min", native=native)
    plan.apply(planned[0])
    assert 0.9 * plan.budget < peak_in_training(*planned) <= plan.budget < plan.plain_peak
    del planned
    in_use()
    plan.apply((fresh := trainee(**SIZES))[0])
    assert peak_in_training(*fresh) <= plan.budget
    peak_in_training(*(plain := trainee(**SIZES)))
    assert_same_state(fresh[0], plain[0])


@pytest.mark.whole_device
@each_kind
def test_a_step_that_runs_out_of_memory_is_planned_for_what_is_free(native, monkeypatch):
    monkeypatch.setattr("ctr.torch.planning.budget._LEAST_MARGIN", 24 * MIB)  # The allocator's segments have 20 MiB.
    in_use()
    model, step, optimizer = trainee(layers=8, width=128, batch=8, length=256)
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + 130 * MIB) / torch.cuda.mem_get_info()[1]
    )
    try:
        with pytest.raises(torch.OutOfMemoryError):
            step()
        model.zero_grad()
        in_use()
        (plan := plan_of(model, step, optimizer, "auto", native=native)).apply(model)
        assert peak_in_training(model, step, optimizer) <= plan.budget
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize(
    ("name", "native", "is_cast"),
    [("gpt2", True, True), ("llama", False, True), ("bert", False, False), ("t5", True, False)],
)
def test_a_plan_from_a_machine_without_a_gpu_holds_on_one(name, native, is_cast):
    with_gpu = plan_of(*trainee(name, "meta", is_cast, **SIZES), "min", native=native)
    with without_a_gpu():
        plan = plan_of(*trainee(name, "meta", is_cast, **SIZES), "min", native=native, device="cuda")
    assert (plan.budget, plan.plain_peak) == pytest.approx((with_gpu.budget, with_gpu.plain_peak), rel=0.01)
    before = in_use()
    plan.apply((real := trainee(name, "cuda", is_cast, **SIZES))[0])
    assert 0.9 * plan.budget <= peak_in_training(*real) - before <= plan.budget
    assert plan.first_step_peak <= plan.budget


@pytest.mark.parametrize(
    "layer", [nn.RMSNorm(8), nn.LayerNorm(8), nn.GroupNorm(2, 8), nn.Softmax(-1), nn.Upsample(4), nn.GELU()], ids=str
)
def test_the_imitation_of_autocast_gives_cudas_types(layer):
    def result_on(device):
        with torch.autocast("cuda", torch.bfloat16):
            return layer.to(device)(torch.ones(2, 8, 8, dtype=torch.bfloat16, device=device))

    with imitating_cuda():
        imitated = result_on("cpu")
    assert imitated.dtype == result_on("cuda").dtype


@pytest.mark.whole_device
@pytest.mark.parametrize("has_state", [False, True])
def test_the_first_step_is_charged_with_all_that_is_on_the_device(has_state):
    plan = plan_of(*trainee(device="meta", **SIZES), "1GiB", native=True)
    real, other = trainee(**SIZES), torch.empty(8 * MIB, dtype=torch.uint8)
    if has_state:
        peak_in_training(*real)
    in_use()
    plan.apply(real[0])
    peak = peak_in_training(*real)
    assert plan.first_step_peak == pytest.approx(peak, abs=other.nbytes / 2)


def test_a_plan_for_the_cpu_says_so_on_a_gpu():
    plan = plan_of(*trainee(device="meta"), "1GiB", device="cpu")
    plan.apply((real := trainee())[0])
    with pytest.warns(ctr.torch.BudgetWarning, match='device="cuda"'):
        real[1]()


def shard(model):
    for unit in (*model.model.layers, model):
        fully_shard(unit)


@pytest.mark.parametrize("where", ["cuda", "meta", "meta without a GPU"])
def test_a_rank_keeps_its_budget(where):
    """The other ranks are PyTorch's fake ones."""
    if where != "cuda":
        with without_a_gpu() if "without" in where else torch.device("cuda"):
            plan = plan_of(*trainee(device="meta", **SIZES), "min", ranks=4, device="cuda")
    with compat.fake_process_group(4):
        before = in_use()
        model, step, optimizer = trainee(prepare=shard, **SIZES)
        if where == "cuda":
            with paused_gc():  # Planning must leave nothing on the device, not even for the collector.
                built, plan = in_use(), plan_of(model, step, optimizer, "min", native=True)
                assert torch.cuda.memory_allocated() == built
        plan.apply(model)
        assert 0.9 * plan.budget <= peak_in_training(model, step, optimizer) - before <= plan.budget < plan.plain_peak


@pytest.mark.whole_device
def test_a_compiled_step_keeps_its_budget():
    torch.compiler.reset()
    in_use()
    layers = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    model, x = nn.TransformerEncoder(layers, 3), torch.randn(6, 200, 256)
    model.compile(backend="aot_eager", fullgraph=True)
    compiled = model, lambda: model(x).square().mean().backward(), torch.optim.AdamW(model.parameters())
    (plan := plan_of(*compiled, "80%", native=True)).apply(model)
    assert plan.joint
    assert peak_in_training(*compiled) <= plan.budget

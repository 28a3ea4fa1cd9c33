"""PyTorch plans beside their peers, the cost models' errors, and what planning costs.

OMP_NUM_THREADS=1 pytest benchmarks/test_torch.py -s --benchmark-disable
"""

import json
import subprocess
import sys
import time
from functools import partial
from statistics import median

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
import torch._functorch.config
from torch.utils.checkpoint import checkpoint

import ctr.torch
from ctr.api.warming import warm_up
from tests.ctr.torch.models import MODELS, build
from tests.ctr.torch.training import flops_of, peak_of

SHAPES = {
    "wide": {"layers": 6, "width": 256, "batch": 2, "length": 128, "vocabulary": 1000},
    "long": {"layers": 12, "width": 128, "batch": 2, "length": 256, "vocabulary": 1000},
    "narrow": {"layers": 6, "width": 128, "batch": 4, "length": 128, "vocabulary": 1000},
    "wordy": {"layers": 6, "width": 128, "batch": 2, "length": 128, "vocabulary": 16000},
}


def blocks_of(model):
    model.config.use_cache = False  # as every peer needs
    return model.transformer.h if hasattr(model, "transformer") else model.model.layers


def every_kth_block(model, step, k):
    for block in blocks_of(model)[::k]:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def compile_blocks(model, step, ratio):
    torch.compiler.reset()
    torch._functorch.config.activation_memory_budget = ratio
    for block in blocks_of(model):
        block.compile(backend="aot_eager_decomp_partition")  # Inductor's choice of what to save, without its kernels
    step()


def plan_within(model, step, budget):
    ctr.torch.plan(model, step, budget).apply(model)


def compiled_flops_of(step):
    """`flops_of` would turn compiled code off. This would miscount a checkpoint, whose last operator never runs."""
    with torch.profiler.profile(with_flops=True, record_shapes=True) as profiler:
        step()
    total = 0
    for event in profiler.events():
        if event.name in ("aten::mm", "aten::addmm", "aten::bmm"):
            total += event.flops
        elif event.name.startswith("aten::_scaled_dot_product_flash_attention_for_cpu"):
            batch, heads, length, width = event.input_shapes[0]
            total += (10 if event.name.endswith("backward") else 4) * batch * heads * length**2 * width
    return total


def measure(name, shape, prepare):
    model, step = build(name, **SHAPES[shape])
    prepare(model, step)
    model.zero_grad()
    peak = step.batch_bytes + peak_of(model, step)
    model.zero_grad()
    return peak, (compiled_flops_of if getattr(prepare, "func", None) is compile_blocks else flops_of)(step)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_recomputation_at_each_peers_peak(benchmark, name, shape):
    peers = {
        "gradient_checkpointing_enable()": lambda model, step: model.gradient_checkpointing_enable(),
    }
    if shape == "wide":
        peers |= {f"one block in {k}": partial(every_kth_block, k=k) for k in (2, 3)}
        peers |= {f"torch.compile, budget {ratio}": partial(compile_blocks, ratio=ratio) for ratio in (0.5, 0.2)}

    def compare():
        plain_peak, plain = measure(name, shape, lambda model, step: blocks_of(model))
        print(f"\n{name}, {shape}: {plain_peak / 2**20:.1f} MiB plain")
        rows = {}
        for peer, prepare in peers.items():
            peak, theirs = measure(name, shape, prepare)
            try:
                our_peak, ours = measure(name, shape, partial(plan_within, budget=peak))
                assert our_peak <= peak
                outcome = f"{ours / plain - 1:.1%}"
            except ctr.torch.BudgetError as error:
                ours, outcome = None, f"needs {error.least / 2**20:.1f} MiB"
            rows[peer] = {"peak": peak, "extra": theirs / plain - 1, "plan_extra": ours and ours / plain - 1}
            print(f"  {peer:34}{peak / 2**20:6.1f} MiB, recomputes {theirs / plain - 1:5.1%}; the plan {outcome}")
        return rows

    benchmark.extra_info |= (rows := benchmark.pedantic(compare, rounds=1))
    row = rows["gradient_checkpointing_enable()"]
    assert row["plan_extra"] <= row["extra"]
    assert row["plan_extra"] <= 0.8 * row["extra"]


SIZED = {
    "gpt2": {"width": 128, "length": 128},
    "llama": {"width": 128, "length": 128},
    "bert": {"width": 128, "length": 128},
    "vit": {"width": 192},
    "resnet": {"side": 128},
    "t5": {"width": 128, "length": 96},
    "unrolled": {"width": 512, "length": 48},
}


@pytest.mark.parametrize("name", SIZED)
def test_cost_models_against_real_steps(benchmark, name):
    model, inputs = MODELS[name](batch=12, **SIZED[name])

    def step(batch):
        model(**{key: tensor[:batch] for key, tensor in inputs.items()})["loss"].backward()

    run = partial(ctr.torch.validate, model, step, sizes=[2, 3, 4, 5], size=12, tightness=[0.3, 0.6, 0.85])
    validation = benchmark.pedantic(run, rounds=1)
    print(f"\n{name}\n{validation}")
    benchmark.extra_info |= {costs: vars(score) for costs, score in validation.scores.items()}
    assert validation.scores["profile"].peak_error < 0.05
    assert validation.scores["profile"].time_error < 0.1


def time_planning(name, sizes):
    """In a new process, so that the solver's start-up counts."""
    model, step = build(name, **sizes)
    optimizer = torch.optim.AdamW(model.parameters())
    began = time.perf_counter()
    ctr.torch.plan(model, step, "75%", optimizer=optimizer)
    planning, steps = time.perf_counter() - began, []
    for _ in range(5):
        began = time.perf_counter()
        step()
        optimizer.step()
        optimizer.zero_grad()
        steps.append(time.perf_counter() - began)
    print(json.dumps([planning, median(steps)]))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("gpt2", {}),
        ("unrolled", {"length": 200}),
        ("gpt2", {"layers": 6, "width": 256, "length": 256}),
        ("llama", {"layers": 12, "width": 256, "length": 256}),
        ("resnet", {"batch": 32, "side": 224}),
    ],
)
def test_planning_costs_ten_steps_and_two_seconds(benchmark, name, sizes, pytestconfig):
    warm_up("dp")  # compiles its kernels, which happens once for an installation
    command = [sys.executable, "-c", f"from benchmarks.test_torch import *; time_planning({name!r}, {sizes})"]
    run = partial(subprocess.run, command, capture_output=True, check=True, cwd=pytestconfig.rootpath)
    planning, step = json.loads(benchmark.pedantic(run, rounds=1).stdout)
    print(f"\n{name} {sizes}: a step {step:.3f} s, planning {planning:.2f} s = 2 s + {(planning - 2) / step:.1f} steps")
    benchmark.extra_info |= {"step_seconds": step, "planning_seconds": planning}
    assert planning <= 10 * step + 2

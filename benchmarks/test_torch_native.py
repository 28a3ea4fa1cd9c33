"""Native plans beside checkpointing by hand and the compiler's own budget, and planning on the meta device.

OMP_NUM_THREADS=1 pytest benchmarks/test_torch_native.py -s --benchmark-disable

Where there is a CUDA device, the models run on it.
"""

import ctypes
import json
import re
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path
from statistics import median

import pytest

pytest.importorskip("torch")
pytest.importorskip("peft")

import peft
import torch
import torch._functorch.config
import transformers as hf

import ctr.torch
from benchmarks.test_torch import MIB, blocks_of, compiled_flops_of, each_transformer
from ctr.torch.runtime.stack import with_roomy_stack
from tests.ctr.torch.models import SHAPES, build
from tests.ctr.torch.test_meta import on_meta
from tests.ctr.torch.training import checkpoint_by_hand, peak_of, train

pytestmark = pytest.mark.filterwarnings("ignore")
ROUNDS = 21


@pytest.fixture(scope="module", autouse=True)
def steady_heap():
    """Or glibc gives memory back between steps, and page faults drown the difference."""
    if sys.platform == "linux":
        for option, value in ((-1, 2**31 - 1), (-3, 2**25)):  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
            ctypes.CDLL(None).mallopt(option, value)


@pytest.fixture(autouse=True)
def device(monkeypatch):
    """The peer stays beside the planned model, so a step is charged only with what it uses, as on CPU."""
    if torch.cuda.is_available():
        torch.set_default_device("cuda")
        monkeypatch.setattr("ctr.torch.runtime.ledger.COUNTING_DEVICES", ())
    yield
    torch.set_default_device(None)


def now():
    if not torch.cuda.is_available():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def time_ratio(benchmark, ours, theirs):
    """Of two models with their steps. They take turns, so that a slow spell falls on both."""

    def seconds(model, step):
        model.zero_grad()
        began = now()
        with_roomy_stack(step)  # Or the depth of this call would cost either one up to a third, by chance.
        return now() - began

    def turns():
        return [seconds(*ours) / seconds(*theirs) for _ in range(ROUNDS)]

    benchmark.extra_info["ratio"] = ratio = median(benchmark.pedantic(turns, rounds=1))
    return ratio


def later_peak(model, step):
    step()
    model.zero_grad()
    peak = step.batch_bytes + peak_of(model, step)
    model.zero_grad()
    return peak


def planned(pair, budget):
    ctr.torch.plan(*pair, budget, native=True, progress=False).apply(pair[0])
    assert later_peak(*pair) <= budget
    return pair


def test_a_deep_llama_with_lora_on_tiny_tensors(benchmark):
    def made():
        model, step = build("llama", layers=32, width=32, batch=1, length=48, vocabulary=64)
        model.config.use_cache = False
        return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", lora_dropout=0.05)), step

    model, step = made()
    model.train().gradient_checkpointing_enable()
    model.disable_input_require_grads()
    ours, began = made(), time.process_time()
    ours = planned((ours[0].train(), ours[1]), later_peak(model, step))
    planning, ratio = time.process_time() - began, time_ratio(benchmark, ours, (model, step))
    print(f"\n32 layers with LoRA: {ratio:.3f} x the step with every block checkpointed; planned in {planning:.0f} s")
    assert ratio <= 1.05


@cache
def by_hand(name, shape, k):
    model, step = build(name, **SHAPES[shape])
    checkpoint_by_hand(blocks_of(model)[::k])
    return (model, step), later_peak(model, step)


@pytest.mark.parametrize("k", [1, 1.5, 2, 2.5, 3])
@each_transformer
def test_time_against_checkpointing_one_block_in(benchmark, name, shape, k):
    """Halfway between two peaks, the peer is the leaner one, since only that fits."""
    theirs, peak = by_hand(name, shape, int(k))
    budget = (peak + by_hand(name, shape, int(k + 0.5))[1]) // 2
    ratio = time_ratio(benchmark, planned(build(name, **SHAPES[shape]), budget), theirs)
    print(f"\n{name} {shape}, one block in {k}, at {budget / MIB:.1f} MiB: {ratio:.3f}")
    assert ratio <= 1.02


@pytest.mark.parametrize("share", [0.5, 0.2])
@each_transformer
def test_compiled_against_activation_memory_budget(benchmark, name, shape, share):
    def compiled():
        model, step = build(name, **SHAPES[shape])
        for block in blocks_of(model):  # Inductor's choice of what to save, without its kernels.
            block.compile(backend="aot_eager_decomp_partition", fullgraph=True)
        return model, step

    model, step = build(name, **SHAPES[shape])
    blocks_of(model)
    plain = compiled_flops_of(step)
    torch.compiler.reset()
    with torch._functorch.config.patch(activation_memory_budget=share):
        budget = later_peak(*compiled())
    try:
        ours = planned(compiled(), budget)
    except ctr.torch.BudgetError as error:
        print(f"\n{name} {shape}, {share}: {budget / MIB:.1f} MiB; the least of a plan is {error.least / MIB:.1f} MiB")
        return
    with torch._functorch.config.patch(activation_memory_budget=share):
        theirs = compiled()
        for block in blocks_of(theirs[0]):  # Or it would share the code of the plan's unwrapped blocks.
            block.compile(backend=partial(torch._dynamo.lookup_backend("aot_eager_decomp_partition")), fullgraph=True)
        assert later_peak(*theirs) == budget
    extra = [compiled_flops_of(step) / plain - 1 for _, step in (theirs, ours)]
    ratio = time_ratio(benchmark, ours, theirs)
    print(
        f"\n{name} {shape}, {share}: {budget / MIB:.1f} MiB, FLOPs {extra[0]:.1%} and {extra[1]:.1%}, time {ratio:.3f}"
    )


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "vit", "t5", "resnet"])
def test_planned_on_meta_and_run_for_real(benchmark, name, native):
    meta, meta_step = on_meta(name)
    options = {"native": native, "optimizer": torch.optim.AdamW(meta.parameters()), "progress": False}
    leanest, shares = benchmark.pedantic(ctr.torch.plan, (meta, meta_step, "min"), options, rounds=1), []
    for fifth in range(5):
        budget = leanest.budget + (leanest.plain_peak - leanest.budget) * fifth // 5
        model, step = build(name)
        ctr.torch.plan(meta, meta_step, max(budget, leanest.budget), **options).apply(model)
        peak = peak_of(model, partial(train, step, torch.optim.AdamW(model.parameters())))
        shares.append((step.batch_bytes + peak) / max(budget, leanest.budget))
    print(f"\n{name}, {'native' if native else 'log'}: {min(shares):.1%} to {max(shares):.1%} of the budget")
    assert 0.9 <= min(shares) <= max(shares) <= 1


def plan_70_billion(budget, **options):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64, "num_key_value_heads": 8}
    with torch.device("meta"):
        model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=128256, num_hidden_layers=80, **sizes)).bfloat16()
    tokens, optimizer, began = (
        torch.randint(128256, (1, 8192)),
        torch.optim.AdamW(model.parameters()),
        time.process_time(),
    )
    ctr.torch.plan(model, lambda: model(tokens, labels=tokens).loss.backward(), budget, optimizer=optimizer, **options)
    # The peak that `resource` gives is inherited from the parent process.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]
    print(json.dumps([time.process_time() - began, int(peak) * 1024]))


@pytest.mark.parametrize(
    "arguments",
    [
        "'560GiB'",
        "'560GiB', native=True",
        "'min', native=True",
        "'70GiB', ranks=16",
        "'70GiB', ranks=16, device='cuda'",
        "'min', device='cuda'",
    ],
)
def test_a_llama_of_70_billion_parameters(benchmark, arguments, pytestconfig):
    command = [sys.executable, "-c", f"from benchmarks.test_torch_native import *; plan_70_billion({arguments})"]
    run = partial(subprocess.run, command, capture_output=True, check=True, cwd=pytestconfig.rootpath)
    seconds, size = json.loads(benchmark.pedantic(run, rounds=1).stdout)
    print(f"\n70 billion parameters, {arguments}: {seconds:.0f} s, {size / 1e9:.2f} GB")
    assert seconds <= 60
    assert size <= 2e9

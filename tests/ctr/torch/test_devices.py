"""What accelerators and other versions of PyTorch do differently, emulated on CPU."""

import ctypes
import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import ctr
import ctr.torch
from ctr.torch import compat
from ctr.torch.measure import allocator
from ctr.torch.measure.allocator import Heap, Meter
from ctr.torch.planning.empirical import Extrapolation
from ctr.torch.runtime.guard import Guard
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.randomness import device_source
from ctr.torch.runtime.replay import log
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.schedule import Limits
from tests.ctr.torch import kinds
from tests.ctr.torch.blocks import WIDTH, follow, stack
from tests.ctr.torch.training import assert_same_state, counting_replays

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only, pytest.mark.whole_device]

aten, CUDA, MIB = torch.ops.aten, torch.device("cuda", 0), 2**20


@pytest.fixture
def attention_as_on_cuda():
    """Without dropout, its kernel returns and saves a seed and an offset that it never writes."""

    def forward(q, k, v, bias, with_sums, dropout_p=0.0, is_causal=False, *, scale=None):
        garbage = [torch.tensor(random.SystemRandom().getrandbits(60)) for _ in range(2)]
        return *aten._scaled_dot_product_flash_attention_for_cpu(q, k, v), *garbage

    def backward(gradient, q, k, v, bias, out, sums, seed, offset, p, mask, is_causal=False, *, scale=None):
        return *aten._scaled_dot_product_flash_attention_for_cpu_backward(gradient, q, k, v, out, sums, 0, False), None

    library = torch.library.Library("aten", "IMPL")
    library.impl("_scaled_dot_product_efficient_attention", forward, "CPU")
    library.impl("_scaled_dot_product_efficient_attention_backward", backward, "CPU")
    yield lambda heads: aten._scaled_dot_product_efficient_attention(heads, heads, heads, None, True)[0]
    library._destroy()


def test_attention_is_recomputed_although_it_saves_unwritten_memory(attention_as_on_cuda):
    kind = kinds.inside(lambda self, hidden: attention_as_on_cuda(hidden.view(4, 4, 64, 64)).reshape(hidden.shape))
    plan = ctr.torch.plan(*stack(kind), "min")
    assert not plan.unsafe
    assert "model.blocks.0" in plan.joint


class Atomic(torch.autograd.Function):
    """Adds four parts in a free order, which now and then flips a rounding."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        wide, shares = gradient.float(), random.SystemRandom().sample((0.37, 0.21, 0.29, 0.13), 4)
        return (sum(wide * share for share in shares) + wide * torch.linspace(-0.01, 0.01, wide.shape[-1])).bfloat16()


@pytest.mark.parametrize("rows", [8, 16, 32, 64, 128, 256])
def test_atomic_sums_in_the_backward_pass_blame_no_call(rows):
    model, x = stack(kinds.inside(lambda self, h: Atomic.apply(h)))[0].bfloat16(), torch.randn(rows, WIDTH).bfloat16()
    assert not ctr.torch.plan(model, lambda: model(x).float().square().mean().backward(), "min").unsafe


class DrawsOnTheDevice(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(3)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}) | ({"generator": self.generator} if func is aten.bernoulli_.float else {}))


@pytest.mark.parametrize("kind", ["mps", "xpu", "xla"])
def test_dropout_is_replayed_with_the_generator_of_the_device(kind, monkeypatch):
    """Of the last, PyTorch does not give the generator, so its masks must be kept."""

    def train(joint):
        model, step = stack(kinds.inside(lambda self, hidden: nn.functional.dropout(hidden)))
        follow(model, joint)
        with DrawsOnTheDevice() as device:
            if kind != "xla":
                backend = getattr(torch, kind)
                monkeypatch.setattr(backend, "get_rng_state", lambda _: device.generator.get_state())
                monkeypatch.setattr(backend, "set_rng_state", lambda state, _: device.generator.set_state(state))
            step()
        return model, device.generator.get_state()

    monkeypatch.setattr(log, "device_source", lambda _: device_source(torch.device(kind)))
    with counting_replays() as replays:
        (reference, expected), (model, state) = train([]), train(["model.blocks.0", "model.blocks.1"])
    assert replays
    assert_same_state(model, reference)
    assert torch.equal(state, expected)


@pytest.fixture
def cuda(monkeypatch):
    """A device whose queue of kernels runs behind the host, and whose memory the test states."""
    state = SimpleNamespace(now=0.0, waits=0, peak=0, allocated=0, unsplit=0)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            self.milliseconds = state.now

        def elapsed_time(self, later):
            assert state.waits
            return later.milliseconds - self.milliseconds

    def counts(device):
        sizes = {"allocated_bytes": state.allocated, "requested_bytes": state.allocated - state.unsplit}
        return {kind: {"all": {"current": size}} for kind, size in sizes.items()}

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", counts)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: setattr(state, "waits", state.waits + 1))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: state.allocated)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: state.peak)
    return state


def test_times_come_from_events_in_the_stream_without_waiting(cuda):
    meter = Meter(CUDA)
    with meter.timing():
        for milliseconds in (3, 4):
            cuda.now += milliseconds
            with meter.pause():
                cuda.now += 100
    assert cuda.waits == 0
    assert meter.seconds == pytest.approx(0.007)


@pytest.mark.parametrize(("reported", "is_refused"), [(40 * MIB, False), (5 * MIB, True)])
def test_an_allocator_that_does_not_report_is_refused(cuda, monkeypatch, reported, is_refused):
    stop = compat.stop_profiler
    monkeypatch.setattr(compat, "stop_profiler", lambda *args: [*stop(*args), (0, 512, reported, False)])
    cuda.allocated, cuda.peak, meter = 10 * MIB, 50 * MIB, Meter(CUDA)
    if is_refused:
        with pytest.raises(ctr.InputError, match=r"cudaMallocAsync.*backend:native"), meter.recording():
            pass
    else:
        with meter.recording():
            pass
        assert meter.heap.live().max() == reported


@pytest.mark.skipif(sys.platform != "linux", reason="it calls a C++ function by its mangled name")
def test_a_gpus_allocations_are_recorded_outside_pauses_and_in_the_backward_pass(cuda):
    """They are reported to the real profiler, by the function that CUDA's allocator calls."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    report = library._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
    report.argtypes, report.restype = [ctypes.c_int64] * 4 + [ctypes.c_uint16], None
    first_gpu, cuda.peak, meter, threads = 1, 30 * MIB, Meter(CUDA), []

    def in_backward(gradient):
        threads.append(torch.autograd.is_multithreading_enabled())  # If so, a GPU's hooks run on a thread of its own.
        report(1024, 20 * MIB, 0, 0, first_gpu)
        report(512, -10 * MIB, 0, 0, first_gpu)

    (x := torch.ones((), requires_grad=True)).register_hook(in_backward)
    with meter.recording():
        report(512, 10 * MIB, 0, 0, first_gpu)
        x.backward()
    assert meter.heap.live().tolist() == [10 * MIB, 30 * MIB, 20 * MIB, 20 * MIB]
    assert threads == [False]
    assert torch.autograd.is_multithreading_enabled()


def test_a_plan_without_the_hardware_counts_the_workspaces_of_cublas(monkeypatch):
    def other():
        with torch.device("meta"):
            model, step = stack()
        return ctr.torch.plan(model, step, "min", native=True, progress=False).footprint.other

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    on_cpu = other()
    monkeypatch.setattr("ctr.torch.runtime.ledger.COUNTING_DEVICES", ("cpu",))
    assert other() - on_cpu == 66 * MIB  # An H100 had this much left once all tensors were gone.


def test_the_guard_asks_the_allocator_what_else_is_in_use(cuda):
    model, step = stack()
    plan = ctr.torch.plan(model, step, "min")
    plan.apply(model)
    step()
    free = 100_000
    guard, router = Guard(Limits(plan.budget + free), Ledger(CUDA)), model.forward.router
    call = ModuleCall("model", "model", None, 0, 0, 0)
    resident, scalars = plan.footprint.resident, 3 * 512  # A training loop keeps its last loss, a total and a norm.
    cases = (
        (0, 0, False),
        (free // 2 + scalars, 0, False),
        (free, 0, True),
        (free, free, False),
        (2 * free, 2 * free, True),
    )
    for more, cuda.unsplit, is_crowded in cases:
        cuda.allocated = resident + more
        guard.begin_round(plan.schedule.baseline, router.inventory)
        guard.note_tape(router.new_tape(), 0)
        guard.note_entry(call, model, 0)
        assert guard.is_alert == is_crowded


def test_sizes_that_the_allocator_rounded_are_extrapolated_as_they_were_asked_for():
    def requested(length):
        return [12 * length * length * 4 + 40 * length, 3000 * length * 4 + 12, 4 * length + 100]

    def measured(length, choices):
        sizes = np.array(requested(length))
        rounded = -(-sizes // allocator.CUDA_ROUNDING) * allocator.CUDA_ROUNDING
        unsplit = rounded + (sizes > MIB) * choices.randrange(0, MIB, allocator.CUDA_ROUNDING)
        return Heap(unsplit, sizes, sizes, 0, [], []).as_requested(sizes[:2].tolist()).size  # No tensor has the last.

    lengths, choices = [96, 128, 192, 256], random.Random(0)
    found = Extrapolation(lengths, 2048, allocator.CUDA_ROUNDING).counts([measured(n, choices) for n in lengths])
    assert found == pytest.approx(requested(2048), abs=8192)


MISSING = """
import torch
del {}
import ctr.torch
from tests.ctr.torch.blocks import stack

model, step = stack()
ctr.torch.Plan.load("tests/ctr/torch/plan-2.json").apply(model)
step()
print("applied")
ctr.torch.plan(model, step, "min")
"""


@pytest.mark.parametrize(
    ("name", "applies"),
    [("torch._C._autograd._top_saved_tensors_default_hooks", False), ("torch.autograd._enable_profiler", True)],
)
def test_a_missing_private_call_names_the_version(name, applies, pytestconfig):
    command = [sys.executable, "-c", MISSING.format(name)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert f"needs {name}, which torch {torch.__version__} does not have" in done.stderr.splitlines()[-1]
    assert ("applied" in done.stdout) == applies

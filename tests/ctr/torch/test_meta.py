"""Planning a model on the meta device, and checking that on the real one."""

import copy
import re
import resource
import warnings

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import torch
from torch import nn
from torch.nn import functional as F

import ctr
import ctr.torch
from ctr._base.units import parse_bytes
from tests.ctr.torch.blocks import WIDTH, Normalised, Stack, Wide, positionally, stack
from tests.ctr.torch.models import MODELS, build
from tests.ctr.torch.training import assert_same_state, autocast, flops_of, peak_of, step_peak, train

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")]

each_kind = pytest.mark.parametrize("native", [False, True], ids=["log", "native"])


def on_meta(name, has_real_batch=True, is_cast=False, **sizes):
    with torch.device("meta"):
        model, inputs = MODELS[name](**sizes)
    if has_real_batch:
        inputs = MODELS[name](**sizes)[1]

    def step():
        with autocast(enabled=is_cast):
            loss = model(**inputs)["loss"]
        loss.backward()

    return model, step


def meta_stack(kind=Wide, batch=256):
    with torch.device("meta"):
        model, x = Stack(kind, positionally, 3), torch.empty(batch, WIDTH)
    return model, lambda: model(x).square().mean().backward()


def plan_of(model, step, budget, **options):
    return ctr.torch.plan(model, step, budget, progress=False, **options)


@pytest.mark.parametrize(
    ("name", "native", "is_cast"),
    [
        *(("llama", True, True), ("gpt2", True, False), ("bert", False, True)),
        *(("vit", False, False), ("resnet", False, False), ("t5", True, False)),
    ],
)
def test_the_real_peak_is_just_within_the_budget(name, native, is_cast):
    meta, meta_step = on_meta(name, is_cast=is_cast)
    options = {"native": native, "optimizer": torch.optim.AdamW(meta.parameters())}
    leanest = plan_of(meta, meta_step, "min", **options)
    assert native or not leanest.unsafe
    for plan in leanest, plan_of(meta, meta_step, (leanest.budget + leanest.plain_peak) // 2, **options):
        model, step = build(name, autocast=is_cast)
        optimizer = torch.optim.AdamW(model.parameters())
        plan.apply(model)
        peak = step.batch_bytes + peak_of(model, lambda: train(step, optimizer))  # noqa: B023
        assert 0.9 * plan.budget <= peak <= plan.budget < plan.plain_peak


@pytest.mark.cpu_only
def test_an_lstm_is_counted_with_its_gates():
    def made():
        model = nn.ModuleList(nn.LSTM(64, 64) for _ in range(2))
        return model, lambda: model[1](model[0](torch.ones(64, 16, 64))[0])[0].sum().backward()

    with torch.device("meta"):
        meta = made()
    assert plan_of(*meta, "100%").plain_peak == pytest.approx(1.03 * peak_of(*made()), rel=0.04)


@each_kind
def test_nothing_is_touched(native):
    model, step = on_meta("llama", has_real_batch=False, layers=2)
    optimizer = torch.optim.AdamW(model.parameters())

    def state():
        tensors = [*model.parameters(), *model.buffers(), *optimizer.param_groups[0]["params"]]
        modules = [(type(module), *vars(module)) for module in model.modules()]
        return list(map(id, tensors)), modules, len(optimizer.state), torch.get_rng_state().tolist()

    before = state()
    plan = plan_of(model, step, "min", optimizer=optimizer, native=native, ranks=1 + 3 * native)
    assert state() == before
    assert all(parameter.is_meta and parameter.grad is None for parameter in model.parameters())
    assert not torch.distributed.is_initialized()
    assert plan.footprint.optimizer_state >= 2 * plan.footprint.parameters > 0
    assert plan_of(model, step, "min", optimizer=optimizer, native=native, ranks=1 + 3 * native) == plan


@each_kind
def test_terabytes_take_no_memory(native):
    model, _ = meta_stack()
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    plan = plan_of(model, lambda: model(torch.randn(2**30, WIDTH)).square().mean().backward(), "70%", native=native)
    assert plan.plain_peak > 2**42
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 2**19  # kB


@each_kind
def test_the_first_real_step_is_checked(native, tmp_path):
    plan = plan_of(*meta_stack(), "60%", native=native)
    assert "not confirmed" in str(plan)
    assert "measured" not in str(plan)
    plan.save(tmp_path / "plan.json")
    plan, (model, step), (reference, reference_step) = ctr.torch.Plan.load(tmp_path / "plan.json"), stack(), stack()
    plan.apply(model)
    with torch.no_grad():
        model(torch.ones(4, WIDTH))
    model(torch.ones(4, WIDTH))  # No backward pass follows.
    assert plan.first_step_peak is None
    copied = copy.deepcopy(model)
    step()
    reference_step()
    assert_same_state(model, reference)
    model.zero_grad()
    assert plan.first_step_peak == pytest.approx(peak_of(model, step) + 256 * WIDTH * 4, rel=0.01)
    assert "measured in the first real step" in str(plan)
    assert not any(module._forward_pre_hooks or module._forward_hooks for module in model.modules())
    plan.remove(copied)
    assert not copied._forward_pre_hooks


def test_a_first_step_over_the_budget_warns_once():
    model, step = stack(batch=512)
    plan_of(*meta_stack(), "60%", native=True).apply(model)
    with pytest.warns(ctr.torch.BudgetWarning, match="first real step needed"):
        step()
    with warnings.catch_warnings(action="error"):
        step()


@each_kind
@pytest.mark.parametrize("is_in_place", [False, True], ids=["torch.compile(model)", "model.compile()"])
def test_the_first_step_of_a_compiled_model_is_checked(is_in_place, native):
    torch.compiler.reset()
    model, x, options = stack()[0], torch.randn(512, WIDTH), {"backend": "aot_eager", "fullgraph": native}
    compiled = (model.compile(**options) or model) if is_in_place else torch.compile(model, **options)
    before = vars(model).get("_compiled_call_impl")

    def step():
        compiled(x).square().mean().backward()
        model.zero_grad()

    (withdrawn := plan_of(*meta_stack(batch=128), "90%", native=native)).apply(compiled)
    (plan := plan_of(*meta_stack(), "70%", native=native)).apply(compiled)
    compiled(x)  # No backward pass follows.
    with pytest.warns(ctr.torch.BudgetWarning) as caught:
        step()
    assert sum("first real step needed" in str(warning.message) for warning in caught) == 1
    assert withdrawn.first_step_peak is None
    assert vars(model).get("_compiled_call_impl") is before
    if native:  # The log makes room once it has seen the larger batch.
        assert plan.first_step_peak == pytest.approx(peak_of(model, step) + x.nbytes, rel=0.01)


class Masked(Wide):
    def inside(self, hidden):
        return hidden * torch.ones(hidden.shape[1]).expand_as(hidden)


@each_kind
def test_a_small_real_tensor_may_be_saved_as_a_large_view(native):
    meta, real = (plan_of(*make(Masked, batch=2048), "min", native=native) for make in (meta_stack, stack))
    assert meta.plain_peak == pytest.approx(real.plain_peak, rel=0.05)


def test_a_module_that_is_given_a_meta_batch_can_be_recomputed():
    with torch.device("meta"):
        model, x = nn.Sequential(*(Wide() for _ in range(3))), torch.empty(1024, WIDTH)
    plan = plan_of(model, lambda: model(x).square().mean().backward(), "min", native=True)
    assert not plan.unsafe
    assert "model.0" in plan.joint


class Scaled(Wide):
    scale = 1.0

    def inside(self, hidden):
        return self.scale * hidden


class Selecting(Wide):
    def inside(self, hidden):
        return hidden * hidden[hidden > 0].mean()


class Branching(Wide):
    def inside(self, hidden):
        return hidden if hidden.sum() > 0 else -hidden


@pytest.mark.parametrize(("kind", "operator"), [(Selecting, "aten.index"), (Branching, "aten._local_scalar_dense")])
def test_a_step_that_depends_on_data_is_refused_by_its_operator(kind, operator):
    model, step = meta_stack(kind)
    with pytest.raises(ctr.InputError, match=f"depend on data, in {operator}"):
        plan_of(model, step, "min")
    assert all(parameter.is_meta for parameter in model.parameters())


def test_a_call_whose_attributes_change_after_it_stays_split():
    model, step = meta_stack(Scaled)
    model.call = lambda block, x: (block(x), setattr(block, "scale", 2.0))[0]
    plan = plan_of(model, step, "min", native=True)
    assert "changed before its second run" in plan.unsafe["model.blocks.0"]
    assert all(path.startswith("model.others") for path in plan.joint)


def test_a_call_may_be_recomputed_if_it_never_reads_what_changes_after_it():
    """The loss of a classifier fills in `problem_type`, in the config that all its modules hold."""
    meta, real = (plan_of(*make("vit", layers=2), "min", native=True, costs="analytic") for make in (on_meta, build))
    assert meta.joint == real.joint
    assert any(path.endswith(("attention", "mlp")) for path in meta.joint)


def test_a_whole_step_with_clipping_logging_and_batch_norm():
    model, _ = meta_stack(Normalised)
    optimizer, parameters, losses = torch.optim.AdamW(model.parameters()), list(model.parameters()), []

    def step():
        loss = model(torch.randn(256, WIDTH, device=parameters[0].device)).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    plan = plan_of(model, step, "min", native=True)
    assert plan.footprint.optimizer_state
    assert "batch norm" in plan.unsafe["model.blocks.0"]


@each_kind
def test_the_largest_size_the_breakdown_and_the_trade_off_are_the_real_ones(native):
    def ask(model):
        def step(size):
            model(torch.randn(size, WIDTH)).square().mean().backward()

        sizes = range(256, 8193, 256)
        found = ctr.torch.largest(model, step, "8MiB", sizes=sizes, native=native, costs="analytic", progress=False)
        return found, plan_of(model, lambda: step(256), "100%", native=native).memory

    (fake, fake_memory), (real, real_memory) = ask(meta_stack()[0]), ask(stack()[0])
    assert "not confirmed" in str(fake)
    assert fake.size == real.size
    assert fake_memory.shares == real_memory.shares
    for end in (0, -1):
        ours, theirs = (found.plan.trade_off(rows=2).options[end] for found in (fake, real))
        assert theirs.budget <= ours.budget <= 1.03 * theirs.budget


@pytest.mark.cpu_only
@each_kind
def test_planning_for_cuda_counts_its_kernels_and_leaves_the_cpus_as_they_were(native):
    """`test_cuda.py` holds such plans against CUDA's allocator."""

    def planned(length, **options):
        with torch.device("meta"):
            model = nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)

        def step():
            with torch.autocast("cuda"):
                x = torch.randn(2, length, 256, device="cuda") + torch.ones(length, 256).to("cuda:0").cuda()
                model(x).sum().backward()

        return plan_of(model, step, "100%", optimizer=torch.optim.Adam(model.parameters()), native=native, **options)

    def on_cpu():
        heads = torch.ones(1, 1, 4, 8, dtype=torch.bfloat16, requires_grad=True)
        with torch.autocast("cpu"):
            results = F.dropout(heads), heads.exp(), F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5)
        return [(result.dtype, result.grad_fn.name()) for result in results]

    before = on_cpu()
    tiny, short, long = (planned(length, device="cuda") for length in (1, 4096, 8192))
    assert "on cuda" in str(tiny)
    assert tiny.footprint.temporaries >= tiny.footprint.parameters  # Adam takes all square roots at once.
    assert long.plain_peak - tiny.plain_peak < 2.2 * (short.plain_peak - tiny.plain_peak)  # No scores are kept.
    assert on_cpu() == before


def test_more_ranks_take_a_larger_batch():
    with torch.device("meta"):
        model = nn.Sequential(*(nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(12)))
    options = {"optimizer": torch.optim.AdamW(model.parameters()), "sizes": [64, 512, 4096], "progress": False}
    found = [
        ctr.torch.largest(
            model, lambda size: model(torch.ones(size, 512)).sum().backward(), "52MiB", ranks=n, **options
        )
        for n in (1, 8)
    ]
    assert [each.size for each in found] == [64, 512]
    assert "on each of 8 ranks" in str(found[1].plan)
    assert 8 * found[1].plan.memory.by_kind["parameters"] == found[0].plan.memory.by_kind["parameters"]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (stack, {"ranks": 2}, "meta device"),
        (stack, {"device": "cuda"}, "meta device"),
        (meta_stack, {"device": "gpu"}, "device.*gpu"),
        (meta_stack, {"ranks": 0}, "whole number"),
        (meta_stack, {"costs": "empirical", "sizes": [1, 2, 3, 4], "size": 9}, "no times"),
    ],
)
def test_options_that_do_not_fit_the_device_are_refused(make, options, message):
    with pytest.raises(ctr.InputError, match=message):
        plan_of(*make(), "min", **options)


def test_a_smaller_batch_is_advised_with_what_it_needs():
    model, step = stack()
    plan = plan_of(model, step, "70%")
    (advice,) = plan.advice
    parts, size, need = re.match(r"(\d+) batches of (\d+) .* about ([\d.]+ \w+) without", advice).groups()
    assert int(parts) * int(size) == 256
    peaks = []
    for batch in int(size), 2 * int(size):
        model, step = stack(batch=batch)
        step()
        peaks.append(step_peak(model, step) + 256 * WIDTH * 4)
    assert parse_bytes(need.replace(" ", "")) == pytest.approx(peaks[0], rel=0.05)
    assert peaks[0] <= plan.budget < peaks[1]
    assert not plan_of(*stack(), "100%").advice
    assert not plan_of(*stack(Normalised), "70%").advice


def test_a_chunked_loss_is_advised_with_what_it_saves():
    torch.manual_seed(0)
    model = nn.Sequential(*(Wide() for _ in range(24)), nn.Linear(WIDTH, 1000))
    x, targets = torch.randn(1, 512, WIDTH), torch.randint(1000, (512,))

    def whole():
        F.cross_entropy(model(x)[0], targets).backward()

    def chunked():
        hidden = model[:-1](x)[0]
        cut = hidden.detach().requires_grad_()
        for rows, their_targets in zip(cut.chunk(8), targets.chunk(8), strict=True):
            F.cross_entropy(model[-1](rows), their_targets).div(8).backward()
        hidden.backward(cut.grad)

    plain, plan = flops_of(whole), plan_of(model, whole, "55%", native=True, costs="analytic")
    (advice,) = plan.advice
    assert advice in str(plan)
    now, then = map(int, re.search(r"8 chunks, this plan's (\d+) % .* about (\d+) %", advice).groups())
    for step, figure in (whole, now), (chunked, then):
        plan_of(model, step, plan.budget, native=True, costs="analytic").apply(model)
        assert 100 * (flops_of(step) / plain - 1) == pytest.approx(figure, abs=2)
    assert then < now - 2

"""Plans that PyTorch's own checkpoint carries out."""

import copy
import inspect
import io
import itertools
import random
from dataclasses import replace
from types import MethodType

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import numpy as np
import peft
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _get_current_dispatch_mode

import ctr
import ctr.torch
from ctr.torch.measure.flops import flops
from ctr.torch.runtime.objects import flat_tensors
from tests.ctr.torch.blocks import WIDTH, Normalised, Wide, positionally, seed, stack
from tests.ctr.torch.models import build, llama
from tests.ctr.torch.training import (
    assert_same_state,
    checkpoint_by_hand,
    flops_of,
    peak_of,
    step_peak,
    train,
)

pytestmark = pytest.mark.slow

BATCH = 256 * WIDTH * 4


def native(model, step, budget, **options):
    return ctr.torch.plan(model, step, budget, native=True, progress=False, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt2", {}),
        ("llama", {"autocast": True}),
        ("bert", {"frozen": True}),
        ("vit", {}),
        ("t5", {}),
        ("unrolled", {}),
    ],
)
def test_architectures_keep_the_budget_and_the_weights(name, options):
    def trainee():
        model, step = build(name, **options)
        return model, step, torch.optim.AdamW(model.parameters(), lr=1e-2)

    reference, step, optimizer = trainee()
    getattr(reference, "config", reference).use_cache = False
    train(step, optimizer)
    model, step, optimizer = trainee()
    leanest = native(model, step, "min", optimizer=optimizer)
    for plan in leanest, native(model, step, (leanest.budget + leanest.plain_peak) // 2, optimizer=optimizer):
        model, step, optimizer = trainee()
        plan.apply(model)
        peak = step.batch_bytes + peak_of(model, lambda: train(step, optimizer))  # noqa: B023
        assert 0.99 * plan.measured_peak < peak <= plan.measured_peak <= plan.budget < plan.plain_peak
        assert plan.predicted_peak == pytest.approx(peak, rel=0.06)
        assert plan.unsafe.keys() <= {"model"}  # ViT notes the kind of its loss in its config.
        assert_same_state(model, reference)


class Uneven(nn.Module):
    """Its first block is called twice."""

    def __init__(self):
        super().__init__()
        widths = [(300, 1), (90, 3), (500, 2), (200, 1), (150, 4)]
        self.blocks = nn.ModuleList(Chain(*sizes) for sizes in widths)

    def forward(self, x):
        for block in (*self.blocks[:3], self.blocks[0], *self.blocks[3:]):
            x = block(x)
        return x


class Chain(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.up, self.down = nn.Parameter(torch.randn(WIDTH, width)), nn.Parameter(torch.randn(width, WIDTH))
        self.depth = depth

    def forward(self, x):
        hidden = x @ self.up
        for _ in range(self.depth):
            hidden = hidden.sin()
        return hidden @ self.down


class _AllFlops(torch.utils._python_dispatch.TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.total += flops(func, args, kwargs or {}, result, flat_tensors(result))
        return result


def test_no_set_of_modules_that_fits_recomputes_less():
    def measured(prepare):
        seed(0)
        model, x = Uneven(), torch.randn(256, WIDTH)

        def step():
            model(x).square().mean().backward()

        prepare(model, step)
        with _AllFlops() as counter:
            step()
        model.zero_grad()
        return BATCH + peak_of(model, step), counter.total

    subsets = [subset for size in range(6) for subset in itertools.combinations(range(5), size)]
    by_hand = [
        measured(lambda model, _, s=subset: checkpoint_by_hand(model.blocks[i] for i in s)) for subset in subsets
    ]
    for budget in sorted({peak for peak, _ in by_hand})[::3]:
        peak, work = measured(lambda model, step, b=budget: native(model, step, b, costs="analytic").apply(model))
        assert peak <= budget
        assert work == min(work for peak, work in by_hand if peak <= budget)


def test_nothing_of_the_log_is_there_at_run_time():
    model, step = stack()
    plan, modes = native(model, step, "60%"), []
    plan = replace(plan, schedule=replace(plan.schedule, once_compiled=None))  # Its wrappers only wait for a compiler.
    plan.apply(model)
    model.first.register_forward_hook(lambda *_: modes.append(_get_current_dispatch_mode()))
    step()
    assert modes == [None]
    wrapped = {path for path, module in model.named_modules(prefix="model") if "forward" in vars(module)}
    assert wrapped == set(plan.joint)


NOTED, GENERATOR = [], np.random.default_rng(0)


class Counting(Wide):
    calls = 0

    def inside(self, hidden):
        self.calls += 1
        return hidden


class Collecting(Wide):
    def inside(self, hidden):
        NOTED.append(1)
        return hidden


class Tallying(Wide):
    tally = 0

    def inside(self, hidden):
        Tallying.tally += 1
        return hidden


class Drawing(Wide):
    def inside(self, hidden):
        return hidden * (random.random() < 0.999)


class DrawingFromNumPy(Wide):
    def inside(self, hidden):
        return hidden * (GENERATOR.random() < 0.999)


class Averaging(Wide):
    def __init__(self):
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(()), requires_grad=False)

    def inside(self, hidden):
        self.mean.data.lerp_(hidden.detach().mean(), 0.1)
        return hidden


class Hooked(Wide):
    def __init__(self):
        super().__init__()
        self.up.register_forward_hook(lambda *_: print(end=""))


class Appending(Wide):
    def forward(self, x, seen):
        seen.append(1)
        return super().forward(x)


class Attending(Wide):
    def inside(self, hidden):
        heads = hidden.view(2, 4, 32, -1)
        return nn.functional.scaled_dot_product_attention(heads, heads, heads).view_as(hidden)


class Scaled(Wide):
    scale = 1.0

    def inside(self, hidden):
        return self.scale * hidden


def in_a_context(block, x):
    with sdpa_kernel(SDPBackend.MATH):
        return block(x)


def with_another_scale(block, x):
    block.scale = 2.0
    x, block.scale = block(x), 1.0
    return x


@pytest.mark.parametrize(
    ("kind", "call", "reason"),
    [
        (Normalised, positionally, "writes to a buffer"),
        (Averaging, positionally, "writes to a buffer"),
        (Counting, positionally, "attributes"),
        (Collecting, positionally, "a global"),
        (Tallying, positionally, "a class"),
        (Drawing, positionally, "random generator"),
        (DrawingFromNumPy, positionally, "random generator"),
        (Hooked, positionally, "hooks"),
        (Appending, lambda block, x: block(x, []), "an object that it is given"),
        (Attending, in_a_context, "second run fails with"),
        (Scaled, with_another_scale, "changes the gradient"),
    ],
)
def test_a_call_whose_second_run_differs_or_has_effects_stays_split(kind, call, reason):
    (model, step), (reference, reference_step) = stack(kind, call), stack(kind, call)
    plan = native(model, step, "min")
    assert all(reason in plan.unsafe[f"model.blocks.{number}"] for number in range(3))
    assert reason in str(plan)
    assert plan.joint
    assert all(path.startswith("model.others") for path in plan.joint)
    plan.apply(model)
    for each in (step, reference_step):
        seed(1)
        GENERATOR.bit_generator.state = np.random.default_rng(0).bit_generator.state
        each()
    assert_same_state(model, reference)


def test_a_cache_that_the_step_hands_on_stays_on():
    def built():
        torch.manual_seed(0)
        model, inputs = llama(layers=2)

        def step():
            first = model(**inputs)
            name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
            (model(**inputs, **{name: getattr(first, name)}).loss + first.loss).backward()

        return model, step

    (model, step), (reference, reference_step) = built(), built()
    plan = native(model, step, "min")
    assert "key-value cache" in plan.unsafe["model.model.layers.0.self_attn"]
    assert "use_cache" not in plan.code
    plan.apply(model)
    step()
    reference_step()
    assert_same_state(model, reference)


class Resetting(nn.Sequential):
    """As a pretrained model of transformers does where the package `kernels` is installed."""

    def train(self, mode=True):
        for number, block in enumerate(self if mode != self.training else ()):
            vars(block).pop("forward", None)
            if number % 2:
                block.forward = MethodType(Wide.forward, block)
        return super().train(mode)


@pytest.mark.parametrize("way", ["applied", "printed", "copied"])
def test_the_checkpoints_outlast_a_change_of_mode(way):
    model, x = Resetting(*(Wide() for _ in range(6))), torch.randn(256, WIDTH)

    def step():
        model.train()(x).square().mean().backward()

    plain, plan = flops_of(step), native(model, step, "min")
    exec(plan.code, {"model": model}) if way == "printed" else plan.apply(model)
    model = copy.deepcopy(model) if way == "copied" else model
    work = flops_of(step)
    for _ in range(2):
        model.eval().zero_grad()
        assert step_peak(model, step, x) == plan.measured_peak
        assert flops_of(step) == work > plain


def with_lora():
    torch.manual_seed(0)
    model, inputs = llama()
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", lora_dropout=0.1))
    return model.train(), lambda: model(**inputs).loss.backward()


@pytest.mark.parametrize("budget", ["min", "70%", "100%"])
def test_the_printed_lines_do_what_the_plan_does(budget):
    (model, step), (other, other_step) = with_lora(), with_lora()
    plan = native(model, step, budget, costs="analytic")
    assert "ctr" not in plan.code
    assert len(plan.code.splitlines()) < 35
    assert budget == "100%" or plan.code.splitlines()[-1] in str(plan)
    plan.apply(model)
    exec(plan.code, {"model": other})
    runs = []
    for each, its_step in (model, step), (other, other_step):
        work = flops_of(its_step)
        each.zero_grad()
        seed(1)
        runs.append((work, peak_of(each, its_step)))
    assert runs[0] == runs[1]
    assert_same_state(model, other)


@pytest.mark.parametrize("is_native", [True, False])
def test_a_plan_is_readable_under_long_names(is_native):
    plan = ctr.torch.plan(*with_lora(), "60%", costs="analytic", native=is_native, progress=False)
    table = str(plan).partition("\n\n")[0]
    assert "within      model.base_model.model.model\n" in table
    assert table.count("base_model") <= 1 + table.count("lm_head")
    assert " more\n" not in table


def test_only_a_native_plan_has_code():
    with pytest.raises(ctr.InputError, match="native=True"):
        _ = ctr.torch.plan(*stack(), "60%").code


def test_saving_copying_pickling_and_removing(tmp_path):
    model, step = build("llama")
    plan, attributes = native(model, step, "60%"), [set(vars(module)) for module in model.modules()]
    signature, tokens, plain = inspect.signature(model.forward), torch.ones(2, 8, dtype=torch.long), flops_of(step)
    plan.save(tmp_path / "plan.json")
    loaded = ctr.torch.Plan.load(tmp_path / "plan.json")
    assert loaded == plan
    ctr.torch.plan(model, step, "60%").apply(model)
    loaded.apply(model)
    loaded.apply(model)
    assert inspect.signature(model.forward) == signature
    assert native(model, step, "100%").plain_peak == plan.plain_peak
    assert model.generate(tokens, max_new_tokens=2).shape == (2, 10)
    torch.save(model, file := io.BytesIO())
    model.zero_grad()
    for other in copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        assert len({flops_of(lambda m=m: m(tokens, labels=tokens).loss.backward()) for m in (other, model)}) == 1
        assert_same_state(other, model)
        model.zero_grad()
    assert flops_of(step) > plain
    plan.remove(model)
    assert flops_of(step) == plain
    assert [set(vars(module)) for module in model.modules()] == attributes


def test_accumulating_steps_are_planned_on_request():
    model, step = stack(depth=6)
    assert "accumulate=True" in str(native(model, step, "min"))
    plan = native(model, step, "min", accumulate=True)
    plan.apply(model)
    assert max(step_peak(model, step) for _ in range(2)) + BATCH <= plan.budget


def test_the_largest_size_and_the_trade_off():
    model, _ = stack()

    def step(size):
        model(torch.randn(size, WIDTH)).square().mean().backward()

    found = ctr.torch.largest(model, step, "2MiB", sizes=range(64, 4097, 64), native=True, progress=False)
    found.plan.apply(model)
    assert found.plan.code
    assert peak_of(model, lambda: step(found.size)) <= 2 * 2**20
    with pytest.raises(ctr.torch.BudgetError):
        native(model, lambda: step(found.size + 64), "2MiB")
    options = native(model, lambda: step(256), "60%", costs="analytic").trade_off().options
    assert len(options) > 3
    assert all(a.extra_flops > b.extra_flops for a, b in itertools.pairwise(options))


def test_empirical_costs_and_candidates():
    model, _ = stack()

    def step(size):
        model(torch.randn(size, WIDTH)).square().mean().backward()

    plan = native(model, step, "60%", costs="empirical", sizes=[64, 96, 128, 160], size=512, candidates=2)
    plan.apply(model)
    assert peak_of(model, lambda: step(512)) <= plan.budget

"""What goes wrong when a module is simply wrapped in `checkpoint`, and must not under a plan."""

import copy
import pickle
import random
from functools import partial
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ctr.torch
from tests.ctr.torch.blocks import WIDTH, Normalised, Wide, follow, positionally, seed, stack
from tests.ctr.torch.models import build, gpt2
from tests.ctr.torch.training import assert_same_state, counting_forwards, peak_of

pytestmark = pytest.mark.slow

BLOCKS = [f"model.blocks.{i}" for i in range(3)]


class SpectralByHook(Wide):
    def __init__(self):
        super().__init__()
        nn.utils.spectral_norm(self.up)


class SpectralByParametrization(Wide):
    def __init__(self):
        super().__init__()
        nn.utils.parametrizations.spectral_norm(self.up)


class Counting(Wide):
    calls = 0

    def inside(self, hidden):
        self.calls += 1
        return hidden / self.calls


class DrawsFromPython(Wide):
    def inside(self, hidden):
        return hidden * random.random() * np.random.rand()


class Debuggable(Wide):
    def forward(self, x, debug=False, use_reentrant=False):
        return super().forward(x * (2 if debug else 1) * (3 if use_reentrant else 1))


class AsksIfSame(Wide):
    def forward(self, x, y):
        return super().forward(x + (1 if x is y else 2))


class InPlace(Wide):
    def forward(self, x):
        return super().forward(x.mul_(0.5))


class PrivateGenerator(Wide):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(7)

    def inside(self, hidden):
        return hidden * torch.rand(hidden.shape, generator=self.generator)


class RareCoin(Wide):
    """Seldom draws at all, so neither watching it nor comparing its replay would tell."""

    calls = 0

    def __init__(self):
        super().__init__()
        self.generator = np.random.default_rng(7)

    def inside(self, hidden):
        self.calls += 1
        return hidden * self.generator.random() if self.calls % 100 == 0 else hidden


class Logging(Wide):
    def __init__(self):
        super().__init__()
        self.log = []

    def inside(self, hidden):
        self.log.append(hidden.abs().mean().item())
        return hidden / len(self.log)


class LargeStatistics(Wide):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(256, 8 * WIDTH))

    def inside(self, hidden):
        self.mean.lerp_(hidden.detach(), 0.5)
        return hidden - self.mean


class UnregisteredStatistics(Wide):
    def __init__(self):
        super().__init__()
        self.statistics = torch.zeros(8 * WIDTH), torch.ones(8 * WIDTH)

    def inside(self, hidden):
        return nn.functional.batch_norm(hidden, *self.statistics, training=True) * self.statistics[1].clone()


class Flipping(Wide):
    """Keeps its state where nothing can see it: in a closure."""

    def __init__(self):
        super().__init__()
        sign = 1

        def flip():
            nonlocal sign
            sign = -sign
            return sign

        self.flip = flip

    def inside(self, hidden):
        return hidden * self.flip()


def by_keyword(block, x):
    return block(x=x)


def twice(block, x):
    return block(block(x))


def with_checkpoint_keywords(block, x):
    return block(x, debug=True, use_reentrant=True)


def accumulate(step, steps=3):
    """Gradients add up over the steps, so that a wrong one in any step shows."""
    seed(1)
    for _ in range(steps):
        step()


def breaks_naively(kind, call):
    reference, step = stack(kind, call)
    accumulate(step)
    model, step = stack(kind, call)
    for block in model.blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        accumulate(step)
        assert_same_state(model, reference)
    except (AssertionError, RuntimeError, ValueError):
        return True
    return False


def assert_trains_alike(kind, call, model, step):
    reference, reference_step = stack(kind, call)
    with counting_forwards(reference) as plain:
        accumulate(reference_step)
    with counting_forwards(model) as planned:
        accumulate(step)
    assert_same_state(model, reference)
    assert planned.total() > plain.total()


RECOMPUTABLE = {
    "BatchNorm": (Normalised, positionally),
    "BatchNorm called twice": (Normalised, twice),
    "spectral_norm": (SpectralByHook, positionally),
    "spectral_norm called twice": (SpectralByHook, twice),
    "parametrized spectral_norm": (SpectralByParametrization, positionally),
    "a keyword named debug": (Debuggable, with_checkpoint_keywords),
    "a counter in an attribute": (Counting, twice),
    "Python's and NumPy's generators": (DrawsFromPython, positionally),
}
UNSAFE = {
    "in place on a positional input": (InPlace, positionally, "overwrites"),
    "in place on a keyword input": (InPlace, by_keyword, "overwrites"),
    "a private torch.Generator": (PrivateGenerator, positionally, "generator"),
    "a list that grows": (Logging, positionally, "changes an object"),
    "a large buffer": (LargeStatistics, positionally, "overwrites"),
    "statistics that are no buffers": (UnregisteredStatistics, positionally, "overwrites"),
    "state in a closure": (Flipping, twice, "other values"),
}


@pytest.mark.filterwarnings("ignore:This step begins with gradients")
@pytest.mark.parametrize("case", RECOMPUTABLE)
def test_recomputed_rightly(case):
    kind, call = RECOMPUTABLE[case]
    assert breaks_naively(kind, call)
    model, step = stack(kind, call)
    plan = ctr.torch.plan(model, step, "min")
    assert not plan.unsafe
    assert "model.blocks.0" in plan.joint
    plan.apply(model)
    assert_trains_alike(kind, call, model, step)


@pytest.mark.parametrize("case", RECOMPUTABLE)
def test_recomputed_rightly_when_every_call_is_joint(case):
    kind, call = RECOMPUTABLE[case]
    model, step = stack(kind, call)
    follow(model, ctr.torch.profile(model, step, costs="analytic").ids[1:])
    assert_trains_alike(kind, call, model, step)


@pytest.mark.filterwarnings("ignore:This step begins with gradients")
@pytest.mark.parametrize("case", UNSAFE)
def test_found_and_kept_split(case):
    kind, call, reason = UNSAFE[case]
    assert breaks_naively(kind, call)
    model, step = stack(kind, call)
    plan = ctr.torch.plan(model, step, "min")
    assert all(reason in plan.unsafe[block] for block in BLOCKS)
    assert not set(BLOCKS) & set(plan.joint)
    assert "kept split" in str(plan)
    plan.apply(model)
    assert_trains_alike(kind, call, model, step)


def test_arguments_come_back_with_their_types():
    class Shaped(Wide):
        def forward(self, box, shape):
            return super().forward(box.tensor / shape.numel())

    def call(block, x):
        return block(SimpleNamespace(tensor=x), x.shape)

    model, step = stack(Shaped, call)
    follow(model, ["model", *BLOCKS])
    assert_trains_alike(Shaped, call, model, step)


def test_a_tensor_passed_twice_is_one_object_in_a_nested_replay():
    def call(block, x):
        return block(x, x)

    model, step = stack(AsksIfSame, call)
    follow(model, ["model", *BLOCKS])
    assert_trains_alike(AsksIfSame, call, model, step)


def test_a_private_generator_is_found_even_if_it_is_seldom_used():
    plan = ctr.torch.plan(*stack(RareCoin), "min")
    assert all("generator" in plan.unsafe[block] for block in BLOCKS)


def test_an_input_that_is_overwritten_later():
    class Shifted(Wide):
        def forward(self, x):
            return super().forward(x + 1)

    plan = ctr.torch.plan(*stack(Shifted, lambda block, x: x.add_(block(x))), "min")
    assert all("overwritten later" in plan.unsafe[block] for block in BLOCKS)


def test_a_side_effect_that_only_the_buffers_show_is_traced_to_its_call():
    class Tallying(Wide):
        def inside(self, hidden):
            self.tally()
            return hidden

    model, step = stack(Tallying)
    model.register_buffer("tally", torch.zeros(1))
    counts = model.tally.numpy()
    for block in model.blocks:
        block.tally = lambda: np.add(counts, 1, out=counts)
    plan = ctr.torch.plan(model, step, "min")
    assert all("changes model.tally" in plan.unsafe[block] for block in BLOCKS)
    assert "model.others.0" in plan.joint


def test_a_wrong_replay_is_found_when_every_step_has_a_new_batch():
    model, _ = stack(Flipping, twice)
    batches = iter(torch.randn(40, 256, WIDTH))
    plan = ctr.torch.plan(model, lambda: model(next(batches)).square().mean().backward(), "min")
    assert all(block in plan.unsafe for block in BLOCKS)
    assert "differ from run to run" in str(plan)


def test_keyword_tensors_under_nesting_are_freed_like_positional_ones():
    def peak(call):
        model, _ = stack(call=call, depth=8)
        model.others = nn.ModuleList(nn.Identity() for _ in range(8))
        wrapped = nn.Sequential(model, Wide(), Wide(), Wide(), Wide())
        x = torch.randn(2048, WIDTH)
        follow(wrapped, ["model.0", *(f"model.0.blocks.{i}" for i in range(8))])
        return peak_of(wrapped, lambda: wrapped(x).sum().backward())

    assert peak(by_keyword) == peak(positionally)


def test_single_calls_of_a_module_called_many_times_under_nesting():
    model, step = stack(call=lambda block, x: block(block(block(x))), depth=1)
    follow(model, ["model", "model.blocks.0#2"], calls={"model": 1, "model.blocks.0": 3})
    for _ in range(2):
        with counting_forwards(model) as forwards:
            step()
        assert (forwards[model], forwards[model.blocks[0]]) == (2, 3 + 3 + 1)


def test_hooks_on_inner_modules_fire_once():
    model, step = stack()
    fired = []
    model.blocks[0].up.register_forward_hook(lambda *_: fired.append(1))
    plan = ctr.torch.plan(model, step, "min")
    assert "hook" in plan.unsafe["model.blocks.0"]
    assert "model.blocks.1" in plan.joint
    plan.apply(model)
    fired.clear()
    step()
    assert fired == [1]


def test_the_default_cache_is_off_in_training_only():
    model, step = build("gpt2")
    plan = ctr.torch.plan(model, step, "min")
    plan.apply(model)
    assert not plan.unsafe
    tokens = torch.ones(1, 4, dtype=torch.long)
    assert model.config.use_cache
    assert list(model(tokens)) == ["logits"]
    with torch.no_grad():
        assert len(model(tokens)) == 2
    assert len(model.eval()(tokens)) == 2


@pytest.mark.parametrize("use", ["asked for", "read", "passed on"])
def test_a_cache_that_the_step_uses_keeps_its_writers_split(use):
    def make():
        torch.manual_seed(0)
        model, inputs = gpt2()
        name = next(key for key in model(**inputs) if key not in ("loss", "logits"))

        def step():
            output = model(**inputs, **({"use_cache": True} if use == "asked for" else {}))
            if use == "read":
                output.loss = output.loss + getattr(output, name).layers[0].keys.square().mean()
            if use == "passed on":
                output = model(**inputs, **{name: getattr(output, name)})
            output.loss.backward()

        return model, step

    model, step = make()
    plan = ctr.torch.plan(model, step, "min")
    assert "changes an object" in plan.unsafe["model.transformer.h.0"]
    assert not plan.schedule.without_cache
    assert any(call.startswith("model.transformer.h.0.mlp") for call in plan.joint)
    plan.apply(model)
    accumulate(step, 1)
    reference, step = make()
    accumulate(step, 1)
    assert_same_state(model, reference)


def test_a_cache_asked_for_after_planning_is_an_error_and_not_a_wrong_gradient():
    model, inputs = gpt2()
    ctr.torch.plan(model, lambda: model(**inputs).loss.backward(), "min").apply(model)
    with pytest.raises(RuntimeError, match="cannot be recomputed: an argument"):
        model(**inputs, use_cache=True).loss.backward()


def test_state_dict_keys_stay():
    model, step = stack()
    keys = list(model.state_dict())
    ctr.torch.plan(model, step, "min").apply(model)
    assert list(model.state_dict()) == keys


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_trains_its_own_weights_under_the_plan(duplicate):
    model, step = stack()
    ctr.torch.plan(model, step, "min").apply(model)
    twin = duplicate(model)
    with counting_forwards(twin) as forwards:
        twin(torch.randn(8, WIDTH)).sum().backward()
    assert forwards[twin.blocks[0]] > 1
    assert forwards[model.blocks[0]] == 0
    assert all(parameter.grad is not None for parameter in twin.parameters())
    assert all(parameter.grad is None for parameter in model.parameters())

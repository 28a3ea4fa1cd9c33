"""The steps that really run, and the memory that XLA really compiles."""

import json
import os
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import ctr
from tests.support import ROOT

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
equinox = pytest.importorskip("equinox.internal")

import jax.numpy as jnp  # noqa: E402
from jax import lax  # noqa: E402

from tests.ctr.jax.models import MODELS  # noqa: E402
from tests.ctr.jax.test_transformations import assert_close  # noqa: E402

FIELD = np.linspace(0, 1, 64 * 64, dtype=np.float32).reshape(64, 64)


def within(budget):
    return partial(ctr.jax.scan, budget=budget)


def temporary(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def field(scan, steps, u):
    return scan(lambda u, _: (u + jnp.sin(jnp.tanh(u @ u.T / 64)) / 100, None), u, length=steps)[0].sum()


def counted(scan, steps, width, calls):
    """Return the gradient of a loop whose step notes each run. Its tape is `width` numbers, and its state four."""

    def on_host(h):
        calls.append(None)
        return np.sin(h), np.cos(h[:width])

    def run(h):
        return jax.pure_callback(on_host, shapes, h)

    def with_slope(primals, tangents):
        value, slope = run(*primals)
        return value, tangents[0] * jnp.resize(slope, 4)

    shapes = [jax.ShapeDtypeStruct((count,), np.float32) for count in (4, width)]
    sine = jax.custom_jvp(lambda h: run(h)[0])
    sine.defjvp(with_slope)
    xs = np.random.default_rng(0).uniform(0, 0.1, steps).astype(np.float32)

    def loss(h):
        last, ys = scan(lambda h, x: (sine(h / 4) * 4 + x, h[0]), h, xs)
        return last.sum() + ys @ xs

    return jax.value_and_grad(loss)


@pytest.mark.parametrize(
    ("steps", "width", "budget"), [(2, 4, 16), (30, 4, 28), (57, 4, 60), (200, 1, 100), (200, 3, 333), (99, 2, 10**6)]
)
def test_the_steps_that_run_are_those_of_the_plan(steps, width, budget):
    calls, first = [], np.arange(4, dtype=np.float32) / 8
    gradient = counted(within(budget), steps, width, calls)
    [plan] = ctr.jax.explain(gradient, first)
    found = jax.block_until_ready(jax.jit(gradient)(first))
    assert len(calls) == plan.steps
    assert plan.memory <= budget
    assert_close(found, jax.jit(counted(lax.scan, steps, width, []))(first))


@pytest.mark.parametrize("snapshots", [3, 10])
def test_no_more_steps_run_than_with_equinox(snapshots):
    ours, theirs, first = [], [], np.zeros(4, np.float32)
    peer = partial(equinox.scan, kind="checkpointed", checkpoints=snapshots)
    for scan, calls in (within(snapshots * 28), ours), (peer, theirs):
        jax.block_until_ready(jax.jit(counted(scan, 150, 4, calls))(first))
    assert 150 < len(ours) <= len(theirs)


@pytest.mark.parametrize("name", MODELS)
def test_real_models_get_the_gradient_of_lax_scan(name):
    loss, parameters = MODELS[name](100, 48)
    ours, plain = (jax.value_and_grad(partial(loss, scan=scan)) for scan in (within("200kB"), lax.scan))
    assert_close(jax.jit(ours)(parameters), jax.jit(plain)(parameters))


@pytest.mark.parametrize("budget", [FIELD.nbytes + 12, 2**21])
def test_compiled_memory_is_the_budget_and_one_step_at_any_length(budget):
    one_step = temporary(jax.grad(partial(field, lax.scan, 2)), FIELD)
    for steps in 100, 10**4, 10**7:
        gradient = jax.grad(partial(field, within(budget), steps))
        [plan], lowered = ctr.jax.explain(gradient, FIELD), jax.jit(gradient).lower(FIELD)
        assert plan.memory <= budget
        assert plan.memory <= lowered.compile().memory_analysis().temp_size_in_bytes <= plan.memory + one_step
        assert lowered.as_text().count("\n") < 1200


@pytest.mark.parametrize(
    "transform",
    [
        lambda loss: jax.vmap(jax.grad(loss)),
        lambda loss: jax.grad(lambda us: jax.vmap(loss)(us).sum()),
        lambda loss: lambda us: jax.jvp(jax.grad(loss), (us[0],), (us[1],)),
        lambda loss: lambda us: jax.vmap(lambda v: jax.jvp(jax.grad(loss), (us[0],), (v,))[1])(us),
        lambda loss: lambda us: jax.grad(lambda u: jnp.vdot(jax.grad(loss)(u), us[1]))(us[0]),
    ],
    ids=["vmap of grad", "grad of vmap", "jvp of grad", "vmap of jvp of grad", "grad of grad"],
)
def test_transformations_do_not_multiply_the_budget(transform):
    budget = 2**23
    compiled = temporary(transform(partial(field, within(budget), 10**5)), np.stack([FIELD] * 4))
    assert budget / 3 < compiled < 1.25 * budget


def test_each_of_several_loops_takes_its_budget_once():
    loss = partial(field, within("2MiB"), 10**4)
    assert temporary(jax.grad(lambda u: loss(u) * loss(2 * u)), FIELD) < 2.25 * 2**21


def test_forward_mode_keeps_nothing():
    assert temporary(lambda u: jax.jvp(partial(field, within("8MiB"), 10**5), (u,), (u,)), FIELD) < 2**18


def test_unused_ys_take_no_memory():
    def loss(u):
        return within("1MiB")(lambda u, _: (jnp.sin(u),) * 2, u, length=10**4)[0].sum()

    assert temporary(jax.value_and_grad(loss), FIELD) < 2**21


@pytest.mark.parametrize("batch", [None, 3])
def test_a_budget_that_is_too_small_names_the_least(batch):
    def gradient(budget):
        function = jax.grad(partial(field, within(budget), 10))
        return jax.jit(jax.vmap(function))(np.stack([FIELD] * batch)) if batch else jax.jit(function)(FIELD)

    with pytest.raises(ctr.InputError, match="the least that works") as refusal:
        gradient(100)
    least = int(re.search(r"works is ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))
    with pytest.raises(ctr.InputError, match=f"{least:,} bytes"):
        gradient(least - 1)
    assert_close(gradient(least).reshape(-1, 64, 64)[0], jax.grad(partial(field, lax.scan, 10))(FIELD))


def test_a_linear_loop_needs_no_budget():
    assert jax.grad(lambda h: within(0)(lambda h, _: (2 * h, None), h, length=20)[0])(1.0) == 2**20


def test_what_the_carry_only_hands_on_is_in_no_snapshot():
    def loss(h, w):
        return within("1kB")(lambda carry, _: ((jnp.tanh(carry[0] @ carry[1]), carry[1]), None), (h, w), length=99)

    [plan] = ctr.jax.explain(jax.grad(lambda w: loss(w[0], w)[0][0].sum()), FIELD)
    assert plan.snapshot == FIELD[0].nbytes + 12
    assert str(plan).startswith("99 steps in ")


def test_buffers_keep_their_sharding():
    script, environment = ROOT / "tests/ctr/jax/two_devices.py", {**os.environ, "PYTHONPATH": str(ROOT)}
    cases = json.loads(subprocess.check_output([sys.executable, script], env=environment))
    assert len(cases) == 4
    for name, case in cases.items():
        assert case["error"] < 1e-3, name
        assert case["moves"] == 0, name
        assert 0.5 < case["planned"] <= 1, name
        assert case["compiled"] < 0.7, name

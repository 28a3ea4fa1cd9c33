"""`ctr.jax.scan` gives what `lax.scan` gives, under each of JAX's transformations."""

from functools import partial

import numpy as np
import pytest

import ctr

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax import lax  # noqa: E402
from jax.experimental import checkify, io_callback  # noqa: E402

W = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32) / 2
PAIR = np.stack([W, -W.T])
ours = partial(ctr.jax.scan, budget=700)


def assert_close(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4 * np.abs(other).max(initial=0), equal_nan=False)


def rnn(scan, w, **options):
    last, ys = scan(lambda h, x: (jnp.tanh(h @ w + x), h[0] * x), w[0], jnp.linspace(0, w[1, 1], 60), **options)
    return last.sum() + ys @ jnp.arange(60.0) / 60


def mixed(scan, w):
    """A counter, a key, a weight that is only handed on, a traced integer in the closure, and whole numbers as ys."""
    column = jnp.argmax(w[0])

    def step(carry, x):
        key, used = jax.random.split(carry["key"])
        h = jax.nn.relu(carry["h"] @ carry["w"] + x["row"]) * jax.random.bernoulli(used, 0.9, (4,))
        h = lax.cond(carry["count"] % 3 == 0, jnp.sin, jnp.cos, h) + carry["time"]
        changed = {"h": h, "count": carry["count"] + 1, "key": key, "time": carry["time"] + 0.01}
        return carry | changed, (h[column], carry["count"], x["row"])

    first = {"h": w[0], "w": w, "count": 0, "key": jax.random.key(1), "time": 0}
    last, (picked, counts, rows) = scan(step, first, {"row": jnp.tile(w, (10, 1)), "none": None})
    return picked @ counts + last["h"].sum() + last["w"][0, 1] + rows[3, 2]


def nested(scan, w, outer=None):
    def step(h, x):
        return scan(lambda h, _: (jnp.tanh(h @ w + x), None), h, length=9)[0], None

    return (outer or scan)(step, w[0], jnp.linspace(0, 1, 30))[0].sum()


def unused_output(scan, w):
    """The norm of zeros has no slope, which must not matter while nothing uses it."""
    return scan(lambda h, _: (jnp.sin(h @ w), jnp.linalg.norm(h - h)), w[0], length=50)[0].sum()


def undifferentiable_carry(scan, w):
    def step(carry, _):
        h, gain = carry
        grown = lax.while_loop(lambda gain: gain < 1, lambda gain: gain * 1.5, gain)
        return (jnp.sin(h @ w) * grown, lax.stop_gradient(h[0] ** 2) + 0.1), None

    return scan(step, (w[0], 0.3), length=50)[0][0].sum()


@jax.custom_vjp
def damped(x):
    return jnp.sin(x)


damped.defvjp(lambda x: (jnp.sin(x), x), lambda x, bar: (bar * jnp.cos(x) / (1 + jnp.roll(x, 1) ** 2),))


@jax.custom_jvp
def lopsided(x):
    """Its rule is no gradient of anything, so the order of two derivatives matters."""
    return jnp.sin(x)


lopsided.defjvp(lambda x, dot: (lopsided(x[0]), dot[0] * jnp.cos(jnp.roll(x[0], 1))))


def through(function, scan, w):
    return scan(lambda h, _: (function(h @ w) + h / 2, h.sum()), w[0], length=20)[1].sum()


def complex_carry(scan, w):
    last, _ = scan(lambda z, _: (z * jnp.exp(1j * jnp.abs(z) * w[1]), None), w[0] + 1j * w[2], length=30)
    return last.real.sum()


def narrow(scan, w):
    """A Python number in the carry must not widen what it meets."""

    def step(carry, _):
        return (jnp.sin(carry[0] * carry[1]), carry[1] + 0.125), None

    return scan(step, (w[0].astype(jnp.float16), 1.0), length=3)[0][0].astype(float).sum()


def with_axis(scan, w):
    def step(h, _):
        return jnp.tanh(lax.pmean(h, "batch") @ w + lax.axis_index("batch")), None

    return scan(step, W[0], length=30)[0].sum()


def hvp(loss):
    return lambda w: jax.jvp(jax.grad(loss), (w,), (W.T,))


def grad_of_grad(loss):
    return jax.grad(lambda w: jnp.vdot(jax.grad(loss)(w), W.T))


def of_pair(function):
    return lambda w: function(w * PAIR)


def summed(function):
    return lambda w: (function(w) ** 2).sum()


LOSSES = {
    "pytrees, integers, keys and closures": mixed,
    "reverse and unroll": partial(rnn, reverse=True, unroll=3),
    "nested": nested,
    "within lax.scan": partial(nested, outer=lax.scan),
    "an unused output": unused_output,
    "a carry without a derivative": undifferentiable_carry,
    "custom_vjp": partial(through, damped),
    "a checkpoint in the step": partial(through, jax.checkpoint(jnp.sin)),
    "complex numbers": complex_carry,
    "weak types": narrow,
    "no carry": lambda scan, w: scan(lambda _, x: (None, jnp.sin(x @ w)), None, jnp.tile(w, (30, 1)))[1].sum(),
    "one step": lambda scan, w: scan(lambda h, _: (jnp.sin(h @ w), None), w[0], length=1)[0].sum(),
    "no step": lambda scan, w: scan(lambda h, _: (jnp.sin(h @ w), None), w[0], length=0)[0].sum(),
}
TRANSFORMATIONS = {
    "none": (rnn, lambda loss: loss),
    "jvp": (mixed, lambda loss: lambda w: jax.jvp(loss, (w,), (W.T,))),
    "jacfwd": (rnn, jax.jacfwd),
    "jacrev": (rnn, lambda loss: jax.jacrev(lambda w: loss(w) * w[0])),
    "linearize": (rnn, lambda loss: lambda w: jax.linearize(loss, w)[1](W.T)),
    "grad of jit": (rnn, lambda loss: jax.grad(jax.jit(loss))),
    "grad of cond": (rnn, lambda loss: jax.grad(lambda w: lax.cond(w[0, 0] > 0, loss, jnp.sum, w))),
    "grad of checkpoint": (rnn, lambda loss: jax.grad(jax.checkpoint(loss))),
    "grad of vmap": (mixed, lambda loss: jax.grad(summed(of_pair(jax.vmap(loss))))),
    "vmap of grad": (mixed, lambda loss: of_pair(jax.vmap(jax.jit(jax.value_and_grad(loss))))),
    "vmap of one": (rnn, lambda loss: lambda w: jax.vmap(jax.grad(loss))(w[None])),
    "grad of named vmap": (with_axis, lambda loss: jax.grad(summed(jax.vmap(loss, None, 0, "batch", 2)))),
    "named vmap of grad": (with_axis, lambda loss: jax.vmap(jax.grad(loss), None, 0, "batch", 2)),
    "jvp of grad of custom_vjp": (partial(through, damped), lambda loss: hvp(summed(loss))),
    "grad of jvp": (rnn, lambda loss: jax.grad(lambda w: jax.jvp(loss, (w,), (w,))[1])),
    "grad of vmap of grad": (rnn, lambda loss: jax.grad(summed(of_pair(jax.vmap(jax.grad(loss)))))),
    "hessian": (rnn, lambda loss: lambda w: jax.hessian(lambda row: loss(w + row))(w[0])),
}


@pytest.mark.parametrize("name", LOSSES)
def test_the_gradient_is_that_of_lax_scan(name):
    assert_close(*(jax.jit(jax.value_and_grad(partial(LOSSES[name], scan)))(W) for scan in (ours, lax.scan)))


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations_give_what_they_give_of_lax_scan(name):
    loss, transform = TRANSFORMATIONS[name]
    assert_close(*(jax.jit(transform(partial(loss, scan)))(W) for scan in (ours, lax.scan)))


@pytest.mark.parametrize("transform", [hvp, grad_of_grad])
def test_second_derivatives_follow_a_custom_rule(transform):
    """`lax.scan` forgets the rule after the first derivative, so Python's loop is the measure."""

    def written_out(f, carry, length):
        ys = []
        for _ in range(length):
            carry, y = f(carry, None)
            ys.append(y)
        return carry, jnp.stack(ys)

    assert_close(*(jax.jit(transform(partial(through, lopsided, scan)))(W) for scan in (ours, written_out)))


def test_reverse_mode_twice_through_a_custom_vjp_is_refused():
    with pytest.raises(ctr.InputError, match=r"Use jax\.jvp of the gradient"):
        jax.eval_shape(grad_of_grad(partial(through, damped, ours)), W)


def test_a_pullback_outside_jit_can_be_used_twice():
    found, expected = (jax.vjp(partial(rnn, scan), W)[1] for scan in (ours, lax.scan))
    assert_close([found(1.0), found(2.0)], [expected(1.0), expected(2.0)])


def test_a_pullback_can_be_taken_out_of_its_batch():
    pullbacks = jax.vmap(lambda w: jax.vjp(partial(rnn, ours), w)[1])(PAIR)
    assert_close(jax.tree.map(lambda leaf: leaf[1], pullbacks)(1.0)[0], jax.grad(partial(rnn, lax.scan))(PAIR[1]))


def test_a_second_call_outside_jit_compiles_nothing(caplog):
    def step(h, x):
        return jnp.sin(h + x), None

    gradient = jax.grad(lambda h: ours(step, h, W)[0].sum())
    with jax.log_compiles():
        gradient(W[0])
        assert "Compiling" in caplog.text
        caplog.clear()
        gradient(W[1])
        assert "Compiling" not in caplog.text


def test_it_takes_64_bits():
    with jax.enable_x64():
        assert_close(*(jax.jit(jax.grad(partial(rnn, scan)))(W.astype(float)) for scan in (ours, lax.scan)))


@pytest.mark.parametrize("transform", [lambda loss: loss, jax.grad, hvp], ids=["none", "grad", "jvp of grad"])
def test_each_effect_happens_once_and_in_order(transform):
    printed, sent = [], []

    def loss(w):
        def step(h, x):
            jax.debug.callback(lambda x: printed.append(int(x)), x, ordered=True)
            lax.cond(x % 2, lambda: io_callback(lambda x: sent.append(int(x)), None, x), lambda: None)
            return jnp.sin(h @ w), None

        return ours(step, w[0], jnp.arange(70))[0].sum()

    jax.block_until_ready(jax.jit(transform(loss))(W))
    jax.effects_barrier()
    assert (printed, sorted(sent)) == (list(range(70)), list(range(1, 70, 2)))


@pytest.mark.parametrize("transform", [jax.grad, lambda loss: lambda w: jax.jvp(loss, (w,), (w,))], ids=["grad", "jvp"])
def test_a_print_in_a_branch_that_runs_again_is_not_lost(transform):
    printed = set()

    def loss(scan, w):
        def noisy(h, x):
            jax.debug.callback(lambda x: printed.add(int(x)), x, ordered=True)
            return jnp.sin(h @ w)

        return scan(lambda h, x: (lax.cond(x > 3, noisy, lambda h, _: h, h, x), None), w[0], jnp.arange(40))[0].sum()

    found = jax.block_until_ready(jax.jit(transform(partial(loss, ours)))(W))
    jax.effects_barrier()
    assert printed == set(range(4, 40))
    assert_close(found, jax.jit(transform(partial(loss, lax.scan)))(W))


def test_effects_that_cannot_be_repeated_are_refused():
    def reading(h, _):
        return h * io_callback(lambda: np.float32(2), jax.ShapeDtypeStruct((), np.float32)), None

    def checking(h, _):
        checkify.check(h > 0, "negative")
        return h - 1, None

    def counting(h, _):
        count[...] += 1
        return h * h, None

    count = jax.new_ref(jnp.zeros(()))
    assert ours(reading, 1.0, length=3)[0] == 8
    with pytest.raises(ctr.InputError, match=r"io_callback.*pure_callback"):
        jax.grad(lambda h: ours(reading, h, length=3)[0])(1.0)
    for function in checkify.checkify(lambda: ours(checking, 1.0, length=3)), lambda: ours(counting, 1.0, length=3):
        with pytest.raises(ctr.InputError, match=r"effect.*jax\.lax\.scan"):
            function()


@pytest.mark.parametrize("budget", ["much", "50%", -1, None, True, float("nan")])
def test_a_budget_must_be_a_size(budget):
    with pytest.raises(ctr.InputError, match=r"^budget: "):
        ctr.jax.scan(lambda h, _: (h, None), 0.0, length=3, budget=budget)


def test_a_wrong_loop_gets_the_message_of_lax_scan():
    with pytest.raises(TypeError, match="carry"):
        ours(lambda h, _: (h[:2], None), W, length=3)
    with pytest.raises(ValueError, match="leading axis"):
        ours(lambda h, _: (h, None), W, (W, W[:2]))
    with pytest.raises(ctr.InputError, match="nest two"):
        ours(lambda h, _: (h + 1, None), W, length=2**31 - 1)
    with pytest.raises(ctr.InputError, match="pass its gradient"):
        ctr.jax.explain(partial(rnn, ours), W)

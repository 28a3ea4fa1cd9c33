"""`ctr.jax.scan` beside Equinox's scan and nested `jax.checkpoint`, within the same compiled memory.

Run it on one core, as with `taskset -c 0`, so that CPU times compare.
"""

from functools import partial
from itertools import product
from math import prod
from time import process_time

import pytest

import ctr
from ctr.equal_steps import solve_steps

jax = pytest.importorskip("jax")
equinox = pytest.importorskip("equinox.internal")

from jax import lax  # noqa: E402

from tests.ctr.jax.models import MODELS  # noqa: E402
from tests.ctr.jax.test_transformations import assert_close  # noqa: E402

STEPS, ROUNDS = 1000, 4
TARGETS = {10: 0.7, 44: 0.95, 250: 1}
"""By Equinox's snapshots, of which 44 are its default: the most of its time that is allowed."""
EQUINOX_STEPS = {10: 6469, 44: 2956, 250: 2750}
NESTINGS = [(1000,), (40, 25), (50, 20), (100, 10), (125, 8), (200, 5), (10, 10, 10), (20, 10, 5), (25, 20, 2)]


class Gradient:
    def __init__(self, model, scan):
        loss, self.parameters = model
        self.function, self.times = jax.value_and_grad(partial(loss, scan=scan)), []
        solve_steps.cache_clear()
        start = process_time()
        self.compiled = jax.jit(self.function).lower(self.parameters).compile()
        self.compiling, self.memory = process_time() - start, self.compiled.memory_analysis().temp_size_in_bytes

    def run(self):
        start = process_time()
        self.result = jax.block_until_ready(self.compiled(self.parameters))
        self.times.append(process_time() - start)


def in_turns(gradients, rounds=ROUNDS):
    for _, gradient in product(range(rounds), gradients):
        gradient.run()
    return [min(gradient.times) for gradient in gradients]


def nested(lengths, checkpoints_step, f, init, xs):
    def level(depth, carry, xs):
        if depth == 1:
            return lax.scan(jax.checkpoint(f, prevent_cse=False) if checkpoints_step else f, carry, xs)
        return lax.scan(jax.checkpoint(partial(level, depth - 1), prevent_cse=False), carry, xs)

    carry, ys = level(len(lengths), init, xs.reshape(*lengths, *xs.shape[1:]))
    return carry, jax.tree.map(lambda y: y.reshape(prod(lengths), *y.shape[len(lengths) :]), ys)


def within(model, memory):
    """The first compilation shows what a step needs beside the budget."""
    budget, is_first = memory // 4, True
    while True:
        ours = Gradient(model, partial(ctr.jax.scan, budget=budget))
        [ours.plan] = ctr.jax.explain(ours.function, ours.parameters)
        if ours.memory <= memory and not is_first:
            return ours
        budget, is_first = ours.plan.memory + memory - ours.memory, False


@pytest.mark.benchmark(group="jax")
@pytest.mark.parametrize("name", MODELS)
def test_it_is_faster_in_the_same_compiled_memory(benchmark, name):
    model, rows = MODELS[name](STEPS), {}
    plain = Gradient(model, lax.scan)
    by_hand = [Gradient(model, partial(nested, *options)) for options in product(NESTINGS, (False, True))]
    in_turns([plain, *by_hand], 1)

    def compare():
        for snapshots in TARGETS:
            theirs = Gradient(model, partial(equinox.scan, kind="checkpointed", checkpoints=snapshots))
            ours = within(model, theirs.memory)
            fitting = sorted((each for each in by_hand if each.memory <= theirs.memory), key=lambda each: each.times[0])
            own, peer, *others = in_turns([ours, theirs, *fitting[:3]])
            assert_close(ours.result, plain.result)
            row = ours.plan.steps, own / peer, own / min(others) if others else 0, ours.compiling / theirs.compiling
            print("\n| {} | {} | {:,} | {:.2f} | {:.2f} | {:.2f} |".format(name, snapshots, *row), end="")
            rows[snapshots] = row

    benchmark.pedantic(compare)
    benchmark.extra_info.update({str(snapshots): row for snapshots, row in rows.items()})
    for snapshots, (steps, over_equinox, over_nested, compiling) in rows.items():
        assert steps <= EQUINOX_STEPS[snapshots]
        assert over_equinox <= TARGETS[snapshots]
        assert over_nested <= 1.05
        assert compiling <= 1.5


@pytest.mark.benchmark(group="jax")
@pytest.mark.parametrize("name", MODELS)
def test_more_memory_is_never_clearly_slower(benchmark, name):
    model = MODELS[name](STEPS)
    gradients = [Gradient(model, partial(ctr.jax.scan, budget=2**power)) for power in range(20, 32, 2)]
    times = benchmark.pedantic(in_turns, (gradients,))
    print("\n|", name, *(f"| {each * 1000:.0f} ms" for each in times), "|", end="")
    assert all(later <= 1.1 * min(times[: place + 1]) for place, later in enumerate(times))

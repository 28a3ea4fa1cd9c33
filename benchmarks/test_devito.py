"""`ctr.Revolver` beside pyrevolve on an acoustic gradient, with the same objects and the same memory."""

from statistics import median
from time import process_time

import numpy as np
import pytest

import ctr
from ctr.equal_steps import solve_steps

pyrevolve = pytest.importorskip("pyrevolve")

from tests.ctr.revolver.seismic import Shot  # noqa: E402

STEPS, WIDTH, ROUNDS = 1348, 340, 5


@pytest.mark.benchmark(group="devito")
def test_it_takes_less_time_and_a_third_fewer_steps(benchmark):
    shot = Shot(STEPS, WIDTH, order=8)

    def timed(package, snapshots):
        """The time includes solving, and the system's time for providing the memory."""
        solve_steps.cache_clear()
        start = process_time()
        gradient, steps = shot.gradient(package.Revolver, snapshots)
        return process_time() - start, steps, gradient

    def compare(snapshots):
        rounds = [[timed(package, snapshots) for package in (ctr, pyrevolve)] for _ in range(ROUNDS)]
        ours, theirs = (min(each, key=lambda run: run[0]) for each in zip(*rounds, strict=True))
        assert np.array_equal(ours[2], theirs[2])
        print(
            f"\n| {snapshots} | {theirs[1]:,} | {ours[1]:,} | {theirs[0]:.2f} s | {ours[0] / theirs[0]:.2f} |", end=""
        )
        return ours[0] / theirs[0], ours[1] / theirs[1]

    times, steps = zip(*benchmark.pedantic(lambda: list(map(compare, [7, 20, 100, 300, 600]))), strict=True)
    benchmark.extra_info.update(times=times, steps=steps)
    assert max(times) < 1
    assert median(steps) <= 2 / 3

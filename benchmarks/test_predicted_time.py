"""Both C++ examples by the clock: what a profile predicts, and what a disk gains. It needs CODIPACK_INCLUDE."""

import os
import re
import subprocess
from statistics import median

import pytest

import ctr
from tests.ctr.simulation.native import BOUNDS, WATER, build, codipack, package
from tests.support import ROOT

EXAMPLES = {
    "Burgers": (ROOT / "examples" / "burgers.cpp", BOUNDS),
    "shallow water": (WATER / "main.cpp", ["1.5MiB", "4MiB", "16MiB", "64MiB", "256MiB"]),
}
ROUNDS = 5


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("examples"), ["-O2", *codipack(), *package("eigen3")]
    return {name: build(source, folder / name, *options) for name, (source, _) in EXAMPLES.items()}


def output(program, *words, disk=""):
    command, environment = [program, *map(str, words)], {**os.environ, "DISK_FOLDER": str(disk)}
    return subprocess.check_output(command, env=environment, text=True)


def profiled(program, disk=""):
    output(program, "profile", program.with_name("tree.json"), disk=disk)
    return ctr.load(program.with_name("tree.json"))


def in_turns(program, solutions, disk=""):
    """For each, the median seconds of a process's second gradient."""
    paths = [program.with_name(f"{number}.json") for number in range(len(solutions))]
    for solution, path in zip(solutions, paths, strict=True):
        ctr.save_scheme(solution.scheme, path)

    def seconds(path):
        return float(re.findall(r"seconds +(\S+)", output(program, "run", path, 2, disk=disk))[-1])

    return list(map(median, zip(*([seconds(path) for path in paths] for _ in range(ROUNDS)), strict=True)))


@pytest.mark.benchmark(group="predicted time")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_time_is_as_predicted_and_no_more_than_revolves_or_a_smaller_bounds(benchmark, built, name):
    tree, bounds = profiled(built[name]), EXAMPLES[name][1]
    solutions = [ctr.solve(tree, bound, solver, gap=0.005) for solver in ("auto", "revolve") for bound in bounds]
    seconds = benchmark.pedantic(in_turns, (built[name], solutions))
    rows = [
        (ours, solutions[row].gradient_cost / 1e9 / ours, ours / revolve, ours / min(seconds[: row + 1]))
        for row, (ours, revolve) in enumerate(zip(seconds[: len(bounds)], seconds[len(bounds) :], strict=True))
    ]
    print("\n| bound | seconds | predicted over measured | over Revolve's | over the best smaller bound's |")
    for bound, (ours, *ratios) in zip(bounds, rows, strict=True):
        print(f"| {bound} | {ours:.3f} |", " | ".join(f"{ratio:.2f}" for ratio in ratios), "|")
    _, predicted, over_revolve, over_smaller = zip(*rows, strict=True)
    assert predicted == pytest.approx([1] * len(bounds), abs=0.15)
    assert max(*over_revolve, *over_smaller) <= 1.05


@pytest.mark.benchmark(group="predicted time")
def test_a_disk_makes_it_twice_as_fast_with_room_for_three_snapshots(benchmark, built, tmp_path):
    program = built["shallow water"]
    tree = profiled(program, tmp_path)
    state = max(call.get("state", 0) for call in tree.to_dict()["calls"])
    bound = ctr.solve(tree, "min", disk=False, gap=1).bound + 2.5 * state  # The least has room for one.
    solutions = [ctr.solve(tree, bound, disk=disk, gap=0.005) for disk in (False, None)]
    without, with_disk = benchmark.pedantic(in_turns, (program, solutions, tmp_path))
    predicted = solutions[1].gradient_cost / 1e9
    print(f"\n{bound:,.0f} bytes: {without:.3f} s, and with a disk {with_disk:.3f} s, predicted {predicted:.3f} s")
    assert without >= 2 * with_disk

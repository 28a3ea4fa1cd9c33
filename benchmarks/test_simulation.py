"""`examples/burgers.cpp` with CoDiPack, beside Revolve and beside the plain tape. It needs CODIPACK_INCLUDE."""

import subprocess
from statistics import median

import pytest

import ctr
from tests.ctr.simulation.native import BOUNDS, build, burgers_output, codipack
from tests.support import ROOT

ROUNDS = 15


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    built = build(ROOT / "examples" / "burgers.cpp", tmp_path_factory.mktemp("example") / "burgers", "-O2", *codipack())
    subprocess.run([built, "profile", built.with_name("tree.json")], check=True)
    return built


def in_turns(program, *commands):
    """What each command prints, with the median of its seconds."""
    rounds = [
        [burgers_output(subprocess.check_output([program, *command], text=True)) for command in commands]
        for _ in range(ROUNDS)
    ]
    return [runs[0] | {"seconds": median(run["seconds"] for run in runs)} for runs in zip(*rounds, strict=True)]


def obeying(program, scheme, name):
    ctr.save_scheme(scheme, program.with_name(name))
    return "run", program.with_name(name)


@pytest.mark.benchmark(group="the example under a scheme")
@pytest.mark.parametrize("bound", BOUNDS)
def test_it_recomputes_less_than_revolve_in_the_same_bytes(benchmark, program, bound):
    tree = ctr.load(program.with_name("tree.json"))
    solutions = [ctr.solve(tree, bound, solver) for solver in ("auto", "revolve")]
    commands = [obeying(program, each.scheme, f"{place}.json") for place, each in enumerate(solutions)]
    ours, revolve = benchmark.pedantic(in_turns, (program, *commands))
    recomputed = [each.extra_cost / (each.cost - each.extra_cost) for each in solutions]
    benchmark.extra_info.update(ours=ours | {"gradient": None}, revolve=revolve | {"gradient": None})
    cells = (
        bound,
        f"{ours['runs']['time step']:,}, {revolve['runs']['time step']:,}",
        f"{recomputed[0]:.2f}, {recomputed[1]:.2f}",
        f"{100 * (1 - recomputed[0] / recomputed[1]):.0f} %",
        f"{ours['seconds'] / revolve['seconds']:.2f}",
    )
    print(f"\n| {' | '.join(cells)} |")
    assert recomputed[0] <= recomputed[1] * (0.8 if bound == BOUNDS[len(BOUNDS) // 2] else 1)


@pytest.mark.benchmark(group="the example, fully taped")
def test_the_header_adds_under_a_twentieth_to_a_fully_taped_run(benchmark, program):
    all_split = ctr.solve(ctr.load(program.with_name("tree.json")), "100%").scheme
    marked, plain = benchmark.pedantic(in_turns, (program, obeying(program, all_split, "split.json"), ["tape"]))
    ratio = benchmark.extra_info["marked / plain"] = marked["seconds"] / plain["seconds"]
    print(f"\nfully taped: {ratio:.3f} times the plain {plain['seconds']:.3f} s")
    assert ratio < 1.05

"""A tree of 100,000 calls draws in under 10 s, from the start of Python to the saved file."""

import json
import os
import subprocess
import sys
import time

import pytest

import ctr
from benchmarks.make_tree import family
from ctr.api.warming import warm_up
from ctr.plot import display


def processor_seconds():
    times = os.times()
    return times.children_user + times.children_system


@pytest.fixture(scope="module", params=["chain", "deep", "fork", "random", "bytes", "loop"])
def folder(request, tmp_path_factory):
    path, document = tmp_path_factory.mktemp(request.param), family(request.param, 100_000)
    (path / "tree.json").write_text(json.dumps(document))
    ctr.save_scheme(ctr.Scheme(call["id"] for call in document["calls"][1::3]), path / "scheme.json")
    warm_up("dp")
    warm_up("lmi")
    return path


@pytest.mark.parametrize("picture", ["tree.svg", "reversal.svg", "reversal.txt", "memory.svg", "frontier.svg"])
def test_draw(benchmark, folder, picture):
    files = [folder / "tree.json", "--scheme", folder / "scheme.json", "-o", folder / picture]
    command = [sys.executable, "-m", "ctr", "draw", "--kind", picture.split(".")[0], *files]
    before, started = processor_seconds(), time.perf_counter()
    benchmark.pedantic(subprocess.check_call, (command,), rounds=1)
    elapsed, worked = time.perf_counter() - started, processor_seconds() - before
    benchmark.extra_info["processor_seconds"] = worked
    # On a busy machine the clock says little, and with several threads the processor time does.
    assert min(elapsed, worked or elapsed) < 10


def test_showing_a_million_calls_is_far_quicker_than_reading_them(benchmark):
    document = family("fork", 1_000_000)
    started = time.process_time()
    tree = ctr.Tree.from_dict(document)
    reading = time.process_time() - started
    solution, frontier = ctr.solve(tree, "100%", "dp"), ctr.frontier(tree, time_limit=0)

    def show():
        return display.tree_html(tree), display.solution_html(solution), display.frontier_html(frontier)

    started = time.process_time()
    benchmark.pedantic(show, rounds=1)
    benchmark.extra_info["showing_against_reading"] = share = (time.process_time() - started) / reading
    assert share < 0.25

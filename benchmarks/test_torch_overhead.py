"""What the log of operators costs: a step's time over that of release 0.1.0, which ran joint modules' Python again.

pytest benchmarks/test_torch_overhead.py -s --benchmark-disable    (in a clone, whose history has that release)
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

from tests.ctr.torch.models import build
from tests.ctr.torch.training import peak_of

RELEASE = "8183b15"
ROUNDS = 15
WIDE = {"layers": 6, "width": 256, "batch": 2, "length": 128, "vocabulary": 1000}
HEAVY = {"layers": 6, "width": 128, "batch": 4, "length": 256, "vocabulary": 1000}
# Without these, glibc gives memory back between steps, and page faults drown the difference.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


@pytest.fixture(scope="module")
def workers(tmp_path_factory, pytestconfig):
    root, release = pytestconfig.rootpath, tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=root, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    command = [sys.executable, Path(__file__).with_name("torch_steps.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with ExitStack() as stack:
        yield [
            stack.enter_context(subprocess.Popen(command, env=os.environ | STEADY_HEAP | {"PYTHONPATH": tree}, **pipes))
            for tree in (str(release), str(root))
        ]


def ask(worker, **request):
    print(json.dumps(request), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def time_ratio(benchmark, workers, name, sizes, budget):
    """The two take turns, so that a slow spell of the machine falls on both."""
    released, present = workers
    their_budget = ask(released, name=name, sizes=sizes, budget=budget)["budget"]
    ask(present, name=name, sizes=sizes, budget=budget if budget == "100%" else their_budget)

    def turns():
        return [[ask(worker)["seconds"] for worker in workers] for _ in range(ROUNDS)]

    times = benchmark.pedantic(turns, rounds=1)
    ratio, seconds = median(now / then for then, now in times), median(then for then, _ in times)
    print(f"\n{name} {sizes} at {their_budget / 2**20:.1f} MiB: {ratio:.3f} x {seconds:.3f} s")
    benchmark.extra_info |= {"ratio": ratio, "released_seconds": seconds}
    return ratio


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("budget", ["100%", "every block", "min"])
@pytest.mark.parametrize("sizes", [WIDE, HEAVY], ids=["wide", "heavy"])
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_step_at_equal_peak(benchmark, workers, name, sizes, budget):
    if budget == "every block":
        model, step = build(name, **sizes)
        model.gradient_checkpointing_enable()
        budget = step.batch_bytes + peak_of(model, step)
    assert time_ratio(benchmark, workers, name, sizes, budget) <= (1.05 if budget == "100%" else 1.1)


@pytest.mark.parametrize("budget", ["100%", "min"])
def test_a_tiny_cell_takes_less_than_twice_as_long(benchmark, workers, budget):
    assert time_ratio(benchmark, workers, "unrolled", {"length": 200}, budget) < 2

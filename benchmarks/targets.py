"""Print the tables of docs/performance.md: `python -m benchmarks.targets [PART ...]`.

Each figure for the default solver is one whole command, from start-up to JSON, with the kernels already compiled.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ctr
from benchmarks.make_tree import family
from ctr._base.clock import Clock
from ctr.api.warming import warm_up
from ctr.model.problem import Problem
from ctr.model.ties import group_calls
from ctr.solvers import BASELINES, baselines
from ctr.solvers.search import Search

TIGHTNESS = (0.99, 0.9, 0.5, 0.1)
WIDE, DEEP = ("random", "bytes", "fork"), ("chain", "deep")
IP_SECONDS, IP_CALLS = 10, 10_000
REAL_TREES = Path(__file__).parent.parent / "tests" / "data" / "trees"

# A child's memory is counted from its parent's size when it starts, so a small process must start the commands.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "ctr", *sys.argv[1:]])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def command(path, bound, *options):
    """The solution, with the command's wall time and its peak memory in GB (as Linux counts it)."""
    started = time.perf_counter()
    arguments = map(str, ("solve", path, "--bound", bound, "--json", *options))
    solution, kilobytes = subprocess.check_output(
        [sys.executable, "-c", LAUNCHER, *arguments], stderr=subprocess.DEVNULL
    ).splitlines()
    return json.loads(solution) | {"wall": time.perf_counter() - started, "gb": int(kilobytes) * 1024 / 1e9}


def trees(kinds, calls):
    """Each tree's name, file, problem and bounds."""
    for kind in kinds:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tree.json"
            path.write_text(json.dumps(family(kind, calls)))
            tree = ctr.load(path)
            problem = Problem(tree, group_calls(tree))
            most, least = problem.all_split_peak, problem.leanest.peak
            yield f"{kind} {calls:,}", path, problem, {t: int(most - t * (most - least)) for t in TIGHTNESS}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def percent(share):
    return "-" if share is None else f"{100 * share:.2g} %" if share < 0.1 else f"{100 * share:,.0f} %"


def above(extra, best):
    return "no fit" if extra is None else f"{100 * (extra / best - 1):+,.1f} %"


def baseline(problem, bound, name):
    search = Search(problem, bound, Clock(3600))
    baselines.solve(search, name)
    return search.best and search.best.extra


def basic(*groups):
    header("tree", "tightness", "seconds", "GB", "proven gap", "`ip`'s cost", "`ip`'s gap", "LMI", "LMD", "SMI")
    for kinds, calls, gap, seconds in groups:
        for name, path, problem, bounds in trees(kinds, calls):
            for tightness, bound in bounds.items():
                auto = command(path, bound, "--gap", gap, "--time-limit", seconds)
                others = ["", ""]
                if calls <= IP_CALLS:
                    ip = command(path, bound, "--gap", gap, "--time-limit", IP_SECONDS, "--solver", "ip")
                    others = [above(ip["extra_cost"], auto["extra_cost"]), percent(ip["gap"])]
                others += [above(baseline(problem, bound, name), auto["extra_cost"]) for name in BASELINES]
                row(name, tightness, f"{auto['wall']:.1f}", f"{auto['gb']:.2f}", percent(auto["gap"]), *others)


def large():
    basic((WIDE, 10_000, 0.001, 10), (DEEP, 2000, 0.001, 60), (WIDE, 100_000, 0.001, 60))


def huge():
    basic((WIDE, 1_000_000, 0.01, 600))


def tied():
    header("tree", "tightness", "seconds", "GB", "status", "proven gap")
    for name, path, _, bounds in trees(["loop"], 1_000_000):
        for tightness, bound in bounds.items():
            auto = command(path, bound, "--tie", "name")
            row(name, tightness, f"{auto['wall']:.1f}", f"{auto['gb']:.2f}", auto["status"], percent(auto["gap"]))


def results():
    header("tree", "tightness", "seconds", "proven gap", "extra cost against the optimum without results")
    for kinds, calls, count in ((DEEP, 100, 4), (["deep"], 2000, 2)):
        for name, path, _, bounds in trees(kinds, calls):
            for tightness, bound in list(bounds.items())[:count]:
                stored = command(path, bound, "--result-checkpoints", "--gap", 0.01, "--time-limit", 55)
                plain = command(path, bound, "--gap", 0, "--time-limit", 600)
                saving = above(stored["extra_cost"], plain["extra_cost"])
                row(name, tightness, f"{stored['wall']:.1f}", percent(stored["gap"]), saving)


def real():
    header("tree", "optimal with `--gap 0`", "slowest, seconds", "`anneal` at worst", "slowest, seconds")
    optima = list(csv.DictReader((REAL_TREES / "optima.csv").read_text().splitlines()))
    for name in dict.fromkeys(known["tree"] for known in optima):
        cases = [known for known in optima if known["tree"] == name]
        exact = [command(REAL_TREES / name, known["bound"], "--gap", 0) for known in cases]
        annealed = [command(REAL_TREES / name, k["bound"], "--solver", "anneal", "--time-limit", 4.4) for k in cases]
        right = sum((s["status"], s["cost"]) == ("optimal", int(k["cost"])) for s, k in zip(exact, cases, strict=True))
        worst = max(a["extra_cost"] / s["extra_cost"] for a, s in zip(annealed, exact, strict=True))
        slowest = [f"{max(solution['wall'] for solution in run):.1f}" for run in (exact, annealed)]
        row(Path(name).stem, f"{right} of {len(cases)}", slowest[0], above(worst, 1), slowest[1])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, huge, tied, results, real)}
    warm_up("auto")
    print(f"{os.cpu_count()} cores")
    for part in sys.argv[1:] or parts:
        parts[part]()

"""Print the tables of docs/performance.md: `python -m benchmarks.targets [PART ...]`.

Each figure for the default solver is one whole command, from start-up to JSON, with the kernels already compiled.
"""

import csv
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median

import ctr
from benchmarks import make_loops
from benchmarks.make_tree import family
from ctr._base.clock import Clock
from ctr.api.warming import warm_up
from ctr.model.problem import Problem
from ctr.solvers import BASELINES, SOLVERS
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


LOADER = """
import json, sys, time
started = time.perf_counter()
document = json.load(open(sys.argv[1]))
print(time.perf_counter() - started)
"""


def timed(*arguments):
    """What a command prints, with its wall time and its peak memory in GB (as Linux counts it)."""
    started = time.perf_counter()
    printed, kilobytes = subprocess.check_output(
        [sys.executable, "-c", LAUNCHER, *map(str, arguments), "--json"], stderr=subprocess.DEVNULL
    ).splitlines()
    return {"wall": time.perf_counter() - started, "gb": int(kilobytes) * 1024 / 1e9} | json.loads(printed)


def command(path, bound, *options):
    return timed("solve", path, "--bound", bound, *options)


def worst(runs, key):
    return max(run[key] for run in runs)


def trees(kinds, calls):
    """Each tree's name, file, problem and bounds."""
    for kind in kinds:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tree.json"
            path.write_text(json.dumps(family(kind, calls)))
            tree = ctr.load(path)
            problem = Problem(tree)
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
    SOLVERS[name].solve(search)
    return search.best.extra if search.best else math.inf


def large():
    header("tree", "seconds", "GB", "proven gap", "the best baseline", "`ip`'s cost", "`ip`'s gap")
    for kinds, calls in (WIDE, 10_000), (DEEP, 2000), (WIDE, 100_000):
        for name, path, problem, bounds in trees(kinds, calls):
            runs = {tightness: command(path, bound, "--gap", 0.001) for tightness, bound in bounds.items()}
            greedy = [min(baseline(problem, bounds[t], b) for b in BASELINES) / runs[t]["extra_cost"] for t in bounds]
            others = ["", ""]
            if calls <= IP_CALLS:
                ip = command(path, bounds[0.9], "--gap", 0.001, "--time-limit", IP_SECONDS, "--solver", "ip")
                others = [above(ip["extra_cost"], runs[0.9]["extra_cost"]), percent(ip["gap"])]
            wall, gb, gap = (worst(runs.values(), key) for key in ("wall", "gb", "gap"))
            spread = f"{above(min(greedy), 1)} to {above(max(greedy), 1)}"
            row(name, f"{wall:.1f}", f"{gb:.2f}", percent(gap), spread, *others)


def huge():
    header(
        "tree", "`json.load`, seconds", "`info`", "`check`", "`solve`, 0.1 to 0.9", "GB", "at 0.99", "GB", "proven gap"
    )
    for name, path, _, bounds in trees(WIDE, 1_000_000):
        scheme = path.with_name("scheme.json")
        loading = [float(subprocess.check_output([sys.executable, "-c", LOADER, path]))]
        tight, *loose = runs = [command(path, bound, "--gap", 0.001, "-o", scheme) for bound in bounds.values()]
        info, check = timed("info", path), timed("check", path, scheme)
        loading.append(float(subprocess.check_output([sys.executable, "-c", LOADER, path])))
        unit = sum(loading) / 2
        cells = [f"{run['wall'] / unit:.2f} x" for run in (info, check)]
        for group in loose, [tight]:
            cells += [f"{worst(group, 'wall') / unit:.1f} x", f"{worst(group, 'gb'):.2f}"]
        row(name, f"{unit:.1f}", *cells, percent(worst(runs, "gap")))


def tied():
    header("tree", "seconds", "GB", "proven gap")
    for name, path, _, bounds in trees(["loop"], 1_000_000):
        runs = [command(path, bound, "--tie", "name") for bound in bounds.values()]
        row(name, f"{worst(runs, 'wall'):.1f}", f"{worst(runs, 'gb'):.2f}", percent(worst(runs, "gap")))


def results():
    header("tree", "seconds", "proven gap", "extra cost at 0.99, against no results", "at 0.9")
    for kinds, calls, count in ((DEEP, 100, 4), (["deep"], 2000, 2)):
        for name, path, _, bounds in trees(kinds, calls):
            chosen = list(bounds.values())[:count]
            runs = [command(path, bound, "--result-checkpoints", "--gap", 0.01, "--time-limit", 55) for bound in chosen]
            plain = [command(path, bound, "--gap", 0, "--time-limit", 600) for bound in chosen[:2]]
            savings = [above(a["extra_cost"], b["extra_cost"]) for a, b in zip(runs, plain, strict=False)]
            row(name, f"{worst(runs, 'wall'):.1f}", percent(worst(runs, "gap")), *savings)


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


def loops():
    header("tree", "room for snapshots", "`--gap`", "seconds", "GB", "proven gap", "saved against `revolve`")
    cases = [
        ("10^6 plain steps", make_loops.plain_loop(10**6), (10, 100, 1000), 0.001),
        ("10^9 plain steps", make_loops.plain_loop(10**9), (10, 100, 1000), 0.001),
        ("10^6 plain steps between two calls", make_loops.with_neighbours(10**6), (10, 100, 1000), 0.001),
        ("10^6 steps of 200 calls", make_loops.loop_of_trees(10**6), (10, 100, 1000, 10_000), 0.005),
        ("10^4 steps of 1,000 iterations", make_loops.nested_loops(10**4, 1000), (10, 100), 0.05),
        ("100 unequal layers", make_loops.layers(100), (10, 100, 500), 0.001),
        ("5,000 unequal steps", make_loops.varying_steps(5000), (10, 100, 1000), 0.001),
    ]
    for name, document, rooms, gap in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tree.json"
            path.write_text(json.dumps(document))
            tree = ctr.load(path)
            bounds = [ctr.least_memory(tree) + (room - 1) * make_loops.STATE for room in rooms]
            runs = [command(path, bound, "--gap", gap) for bound in bounds]
        by_revolve = [ctr.solve(tree, run["bound"], "revolve") for run in runs]
        shares = [run["extra_cost"] / its.extra_cost for run, its in zip(runs, by_revolve, strict=True) if its.fits]
        figures = f"{worst(runs, 'wall'):.1f}", f"{worst(runs, 'gb'):.2f}", percent(worst(runs, "gap"))
        saved = f"{1 - max(shares):.0%} to {1 - min(shares):.0%}".replace("%", " %") if shares else "it does not fit"
        row(name, f"{rooms[0]} to {rooms[-1]:,}", gap, *figures, saved)


def disk():
    """A step takes 1, and writing a snapshot takes a fifth of that, twice as long, or 20 times as long."""
    header("steps", "room on the disk", "seconds", "proven gap", "saved against `hrevolve`")
    for power, room in product((6, 9), (None, 1000)):
        runs, shares = [], []
        for write in 0.2, 2, 20:
            price = float(f"{write / make_loops.STATE:.3g}")
            storage = {"disk": {"write": price, "read": price, "bound": room and room * make_loops.STATE}}
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "tree.json"
                path.write_text(
                    json.dumps(make_loops.plain_loop(10**power) | {"format": "ctr-tree/3", "storage": storage})
                )
                tree = ctr.load(path)
                for snapshots in 2, 10, 100:
                    runs.append(command(path, (7 + snapshots) * make_loops.STATE, "--gap", 0.001))
                    shares.append(runs[-1]["extra_cost"] / ctr.solve(tree, runs[-1]["bound"], "hrevolve").extra_cost)
        saved = f"{1 - max(shares):.0%} to {1 - min(shares):.0%}".replace("%", " %")
        limit = f"{room:,} snapshots" if room else "no limit"
        row(f"10^{power}", limit, f"{worst(runs, 'wall'):.1f}", percent(worst(runs, "gap")), saved)


def rows():
    header("steps", "seconds", "GB", "proven gap", "with `--time-limit 1`, seconds", "its extra cost")
    cases = [
        ("a state that grows twentyfold", make_loops.growing_mesh, ("600MiB", "2GiB")),
        ("drifting tapes", make_loops.drifting_tapes, ("100MiB", "2GiB")),
        ("2 to 12 inner iterations", make_loops.inner_iterations, ("60MiB", "2GiB")),
    ]
    for power in 5, 6:
        for name, make, bounds in cases:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "tree.json"
                path.write_text(json.dumps(make(10**power)))
                runs = [command(path, bound, "--gap", 0.1, "--time-limit", 55) for bound in bounds]
                brief = [command(path, bound, "--time-limit", 1) for bound in bounds]
            dearer = max(its["extra_cost"] / run["extra_cost"] for its, run in zip(brief, runs, strict=True))
            figures = f"{worst(runs, 'wall'):.1f}", f"{worst(runs, 'gb'):.2f}", percent(worst(runs, "gap"))
            row(f"10^{power}, {name}", *figures, f"{worst(brief, 'wall'):.1f}", above(dearer, 1))


def phases():
    header("cases", "slowest, seconds", "above the optimum, median", "at worst", "proven gap, median")
    runs, shares = [], []
    for case in map(json.loads, (REAL_TREES.parent / "phases.jsonl").read_text().splitlines()):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "tree.json"
            path.write_text(json.dumps(case["tree"]))
            for bound, optimum in case["optima"]:
                runs.append(command(path, bound, "--time-limit", 4))
                shares.append(runs[-1]["extra_cost"] / optimum)
    gap = median(run["gap"] for run in runs)
    row(len(runs), f"{worst(runs, 'wall'):.1f}", above(median(shares), 1), above(max(shares), 1), percent(gap))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (large, huge, tied, results, real, loops, disk, rows, phases)}
    warm_up("auto", 1_000_000, loops=True)
    print(f"{os.cpu_count()} cores")
    for part in sys.argv[1:] or parts:
        parts[part]()

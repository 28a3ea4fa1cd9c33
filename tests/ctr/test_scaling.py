"""Most databases here hold made-up times, so that the right answer is known and no test depends on a clock."""

import json
import math
import subprocess
import sys
from dataclasses import astuple
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import ctr
import fitting
from ctr.api.solution import Status
from ctr.cli import main
from ctr.scaling import study
from ctr.solvers import NAMES, abilities, ip
from ctr.sweep import Sweep, export, load_table, run_sweep
from ctr.sweep.database import writing
from ctr.sweep.worker import FailedStatus
from fitting.readers.sweep import PROVING_SOLVERS
from tests.ctr.plot.examples import svg_texts
from tests.support import ROOT

pytestmark = pytest.mark.slow
SIZES = [100, 200, 400, 800, 1600, 3200]


@pytest.fixture
def database(tmp_path):
    """Write a sweep's results. `outcome` gives a cell's seconds, its columns, or None if it has not finished."""

    def write(outcome, matrix=None, solvers=("dp",), tightness=(0.5,), seeds=(0,), time_limit=math.inf):
        axes = {f"matrix.{name}": values for name, values in (matrix or {"calls": SIZES}).items()}
        axes |= {"seed": seeds, "tightness": tightness, "solver": solvers}
        places = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
        with writing(tmp_path / "results.sqlite") as store, store.transaction():
            store.start_grid(axes, ((place, None) for place in places))
            for position, place in enumerate(places):
                cell = {axis.removeprefix("matrix."): value for axis, value in place.items()}
                if (given := outcome(**cell)) is None:
                    continue
                run = {"calls": cell.get("calls"), "status": "optimal", "timed_out": False, "fingerprint": position}
                run |= given if isinstance(given, dict) else {"seconds": given}
                if (run["seconds"] or 0) > time_limit:
                    run |= {"seconds": time_limit, "status": "feasible", "timed_out": True}
                store.add_run(run, [position])
        return tmp_path / "results.sqlite"

    return write


def square(calls, **_):
    return 1e-6 * calls**2


def run(*arguments):
    return CliRunner().invoke(main, ["scaling", *map(str, arguments)], catch_exceptions=False)


def test_each_solver_gets_its_model_and_its_largest_tree(database):
    path = database(lambda calls, solver, **_: square(calls) if solver == "dp" else calls / 70, solvers=["dp", "lmi"])
    lines = run(path).stdout.splitlines()
    assert "largest in 60 s" in lines[0]
    assert lines[1].split()[:7] == ["dp", "tightness=0.5", "1e-06", "*", "p^2", "3,200", "7,745"]
    assert [entry.largest() for entry in study(path, budget=2.01).series] == [1417, 140]


def test_json_stands_alone_on_standard_output(database):
    path = database(
        lambda calls, solver, **_: square(calls) if solver == "dp" or calls < 400 else None, None, ["ip", "dp"]
    )
    result = run(path, "--json", "--budget", 26)
    document = json.loads(result.stdout)
    [entry] = document["series"]
    assert (document["format"], document["budget"], document["unfinished_cells"]) == ("ctr-scaling/1", 26, 4)
    assert entry["settings"] == {"solver": "dp", "tightness": 0.5}
    assert entry["safe_calls"] <= entry["largest_calls"] == 5099
    assert entry["warnings"] == []
    assert "too few sizes" in document["unfitted"]["ip tightness=0.5"]
    assert "Not fitted: ip tightness=0.5: too few sizes" in result.stderr
    assert result.exit_code == 0


def test_a_time_limit_is_only_a_lower_bound(database):
    [entry] = study(database(square, time_limit=0.7)).series
    assert entry.runs.timed_out.sum() == 2
    assert entry.largest() == pytest.approx(7745, rel=0.02)


def test_a_run_stopped_from_outside_is_a_lower_bound_too(database):
    killed = {"status": "out_of_time", "timed_out": True, "seconds": 5}
    [entry] = study(database(lambda calls, **_: killed if calls == 3200 else square(calls))).series
    assert entry.runs.sizes[entry.runs.timed_out].tolist() == [3200]


@pytest.mark.parametrize(
    ("status", "cause", "doubted"),
    [
        ("crashed", "crashed", True),
        ("out_of_memory", "ran out of memory", True),
        ("feasible", "gave up without a proof", True),
        ("infeasible", "had a bound that nothing fits", False),
    ],
)
def test_a_quick_end_without_a_solution_is_no_measurement(database, status, cause, doubted):
    path = database(lambda calls, **_: {"status": status, "seconds": 0.01} if calls == 3200 else square(calls))
    [entry] = study(path).series
    assert entry.largest() == 7745
    assert f"Left out: 1 of 6 runs {cause}." in entry.notes
    assert entry.warnings == ["A run already failed or gave up at 3,200 calls."] * doubted


def test_a_heuristic_needs_no_proof(database):
    def outcome(calls, **_):
        return {"status": "unknown" if calls == 100 else "feasible", "seconds": square(calls)}

    [entry] = study(database(outcome, solvers=["lmd"])).series
    assert len(entry.runs) == 6
    assert "In 1 of 6 runs the solver ended without a scheme. Their times count." in entry.notes


def test_only_seeds_are_repetitions(database):
    def outcome(calls, k, tightness, **_):
        return k * tightness * square(calls)

    found = study(database(outcome, {"calls": SIZES, "k": [1, 16]}, tightness=[0.25, 1], seeds=[0, 1]))
    assert {entry.name: (len(entry.runs), entry.largest()) for entry in found.series} == {
        "dp k=1 tightness=0.25": (12, 15491),
        "dp k=1 tightness=1": (12, 7745),
        "dp k=16 tightness=0.25": (12, 3872),
        "dp k=16 tightness=1": (12, 1936),
    }


def test_parameters_that_set_the_size_are_pooled_openly_or_kept_apart(database):
    def outcome(depth, width, **_):
        return {"calls": depth * width, "seconds": square(depth * width)}

    path = database(outcome, {"depth": SIZES, "width": [1, 3]})
    [entry] = study(path).series
    assert entry.notes == ["Pooled by their number of calls: trees that differ in 'depth' and 'width'."]
    assert [entry.settings["width"] for entry in study(path, by=["width"]).series] == [1, 3]


def test_cells_that_share_a_run_count_once(database):
    def outcome(depth, **_):
        return {"calls": min(depth, 800), "fingerprint": min(depth, 800), "seconds": square(min(depth, 800))}

    [entry] = study(database(outcome, {"depth": SIZES})).series
    assert entry.runs.sizes.tolist() == [100, 200, 400, 800]


def test_held_out_sizes_test_the_model_and_do_not_shape_it(database):
    path = database(lambda calls, **_: square(calls) * (100 if calls > 800 else 1))
    [entry] = study(path, hold_out_above=800).series
    assert entry.largest() == 7745
    assert entry.warnings == ["Most runs at 1,600 calls took longer than the budget."]
    output = run(path, "--hold-out-above", 800).stdout
    assert "Held out: off by a factor of 100.00 on average; 0 of 2 runs within the 90 % interval." in output
    assert "Nothing was held out" in run(path, "--hold-out-above", 5000).stdout


def test_a_limit_that_larger_runs_beat_is_flagged(database):
    [entry] = study(database(lambda calls, **_: square(min(calls, 800))), budget=1.1, hold_out_above=800).series
    assert entry.warnings == ["Most runs at 3,200 calls finished within the budget."]


@pytest.mark.parametrize(("budget", "words", "calls"), [(60, "no limit found", None), (1, "no tree", 0)])
def test_no_limit_and_no_tree_are_said_in_words(database, budget, words, calls):
    path = database(lambda **_: 2.0)
    assert words in run(path, "--budget", budget).stdout.splitlines()[1]
    assert json.loads(run(path, "--budget", budget, "--json").stdout)["series"][0]["largest_calls"] == calls


def test_far_predictions_are_flagged(database):
    output = run(database(lambda calls, **_: calls * 1e-6, solvers=["lmi"])).stdout
    assert "! 60,000,000" in output
    assert "! The prediction is 18,750 times the largest tree that finished." in output
    assert "! A tree file holds at most 5,000,000 calls." in output


@pytest.mark.parametrize("solver", ["ip", "ip+results"])
def test_the_reach_of_the_integer_program_is_its_real_one(database, monkeypatch, solver):
    monkeypatch.setattr(ip.SOLVER, "most_calls", 40)
    monkeypatch.setattr(ip.SOLVER, "most_calls_with_results", 8)
    [entry] = study(database(square, solvers=[solver])).series
    assert entry.warnings == [f"The integer program is not built for more than {entry.reach} calls."]

    def is_built(calls):
        leaves = [{"id": i, "parent": 0, "tape": i, "cost": 1, "checkpoint": 1, "result": 1} for i in range(1, calls)]
        tree = ctr.Tree.from_dict({"calls": [{"id": 0, "tape": [1] * calls, "cost": 1}, *leaves]})
        try:
            return bool(ctr.integer_program(tree, "50%", solver != "ip"))
        except ctr.InputError:
            return False

    assert is_built(entry.reach)
    assert not is_built(entry.reach + 1)


def test_a_baseline_is_fitted_where_it_runs_compiled(database):
    def outcome(calls, **_):
        return calls * (7e-4 if calls > 2000 else 3e-3)

    path = database(outcome, {"calls": [250, 500, 1000, 2000, 3000, 6000, 12000]}, ["lmi"])
    [entry] = study(path).series
    assert entry.largest() == 85714
    assert entry.notes == [
        "The solver changes its method above 30,000 calls, and the formula spans that.",
        "Left out: trees of up to 2,000 calls, for which the solver has another method.",
    ]
    spanning = "The solver changes its method above 2,000 calls, and the formula spans that."
    assert spanning in study(path, hold_out_above=2000).series[0].warnings
    assert spanning in study(path, budget=1).series[0].warnings
    assert not study(path, budget=2, hold_out_above=2000).series[0].warnings


@pytest.mark.parametrize("solver", ["lmi", "dp"])
def test_any_solver_is_fitted_where_the_replay_runs_compiled(database, solver):
    def outcome(calls, **_):
        return calls * (2e-4 if calls > 30_000 else 2e-3)

    path = database(outcome, {"calls": [1000, 4000, 8000, 16_000, 32_000, 64_000, 128_000]}, [solver])
    [entry] = study(path).series
    assert entry.largest() == pytest.approx(300_000, rel=1e-4)
    assert entry.notes == ["Left out: trees of up to 30,000 calls, for which the solver has another method."]


def test_the_report_has_a_page_for_each_model(database, tmp_path):
    result = run(database(square, solvers=["dp", "lmi"]), "--hold-out-above", 800, "--report", tmp_path / "out.pdf")
    assert result.exit_code == 0
    assert (tmp_path / "out.pdf").read_bytes().count(b"/Type /Page ") == 2


def test_one_figure_has_every_solver_even_without_a_model(database, tmp_path):
    path = database(
        lambda calls, solver, **_: square(calls) * (1e3 if solver == "ip" else 1), None, ["dp", "ip"], time_limit=5
    )
    assert run(path, "--figure", tmp_path / "out.svg", "--width", 3.5).exit_code == 0
    words = set(svg_texts((tmp_path / "out.svg").read_bytes()))
    assert {"dp", "ip", "timed out", "time to solve (s)", "Time to solve, tightness=0.5"} <= words


def test_fitting_reads_the_export_as_scaling_reads_the_database(database, tmp_path):
    ends = [{"status": status, "seconds": 0.01} for status in (*FailedStatus, *get_args(Status))]
    ends += [{"status": status, "seconds": 9, "timed_out": True} for status in ("out_of_time", "feasible", "unknown")]
    ends += [{"status": status, "seconds": None, "calls": None, "error": "a,\n#b"} for status in FailedStatus]
    rows = iter(ends * 100)

    def outcome(depth, width, **_):
        return {"calls": depth * width, "seconds": square(depth * width)} | (next(rows) if depth > 2 else {})

    matrix = {"depth": list(range(1, 12)), "width": [1, 3], "k": [1, 2]}
    path = database(outcome, matrix, ["dp", "lmi", "ip+results"])
    export(path, tmp_path / "runs.csv")
    groups, expected = fitting.read(tmp_path / "runs.csv"), study(path, hold_out_above=1).runs
    assert sorted(groups) == sorted(name.replace(" tightness=0.5", "").replace(" ", "/") for name in expected)
    for name, runs in expected.items():
        own = groups[name.replace(" tightness=0.5", "").replace(" ", "/")].training
        assert all(np.array_equal(*pair) for pair in zip(astuple(own), astuple(runs), strict=True))
    table = pd.read_csv(tmp_path / "runs.csv")
    table[sorted(table)].rename(columns=str.upper).to_csv(tmp_path / "moved.csv", index=False)
    assert sorted(fitting.read(tmp_path / "moved.csv")) == sorted(groups)
    assert set(PROVING_SOLVERS) == {name for name in NAMES if abilities(name).proves}


def test_a_parameter_cannot_drive_the_terminal(database):
    output = run(database(square, {"calls": SIZES, "label": ["a\x1b[2J", "b"]}), "--budget", 1e6).stdout
    assert "\x1b" not in output
    assert output.count("label=a\\x1b[2J") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--budget 0", "not a positive number of seconds"),
        ("--budget nan", "not a positive number of seconds"),
        ("--hold-out-above -1", "must be positive"),
        ("--hold-out-above 200", "no solver can be fitted; dp tightness=0.5: too few sizes"),
        ("--hold-out-above 1", "Held out: 6 of 6 runs."),
        ("--by cals", "did you mean 'calls'?"),
        ("--report results.sqlite", "must end in .pdf"),
        ("--report missing/out.pdf", "folder does not exist"),
    ],
)
def test_bad_options_get_one_message(database, monkeypatch, tmp_path, options, message):
    monkeypatch.chdir(tmp_path)
    result = run(database(square), *options.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_file_with_nothing_to_fit_gets_one_message(database, tmp_path):
    (tmp_path / "results.csv").write_text("calls,seconds\n" * 20)
    assert "not a database" in run(tmp_path / "results.csv").stderr
    assert "no such file" in run(tmp_path / "absent.sqlite").stderr
    assert "no cell has finished" in run(database(lambda **_: None)).stderr
    assert "6 of 6 runs crashed" in run(database(lambda **_: {"status": "crashed", "seconds": 1})).stderr
    assert "only lower bounds" in run(database(square, time_limit=0.001)).stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ctr", "scaling", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--hold-out-above" in result.stdout
    assert "numpy" not in result.stderr


def test_a_real_sweep(tmp_path):
    sweep = {"generator": "fork", "matrix": {"width": [2, 4, 8, 16]}, "bounds": ["60%", "80%"], "solvers": "lmi"}
    run_sweep(Sweep.from_dict(sweep), tmp_path / "real.sqlite", jobs=1)
    table, found = load_table(tmp_path / "real.sqlite"), study(tmp_path / "real.sqlite")
    assert [entry.name for entry in found.series] == ["lmi requested_bound=60%", "lmi requested_bound=80%"]
    assert found.series[1].runs.times.tolist() == table.seconds[table.requested_bound == "80%"].tolist()

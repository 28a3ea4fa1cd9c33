import csv
import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import loadmat

import ctr
from ctr.cli import main
from ctr.sweep import Sweep, load_dataset, load_table, run_sweep
from generators import FAMILIES

FORKS = {
    "generator": "fork",
    "seeds": [3, 1],
    "tightness": [0, 0.5, 1],
    "solvers": ["smi", "lmi"],
    "matrix": {"width": [4, 1], "balance": ["shrinking-remainder", "even"]},
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    database = tmp_path_factory.mktemp("sweep") / "forks.sqlite"
    run_sweep(Sweep.from_dict(FORKS), database, jobs=1)
    return database


@pytest.fixture
def database(finished, tmp_path):
    return Path(shutil.copy(finished, tmp_path))


def results(*arguments):
    return CliRunner().invoke(main, ["results", *map(str, arguments)])


def execute(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def test_the_csv_has_a_row_for_each_cell(database, tmp_path):
    assert results(database, "-o", tmp_path / "out.csv").exit_code == 0
    assert (tmp_path / "out.csv").read_text() == results(database).stdout
    exported = pd.read_csv(tmp_path / "out.csv")
    assert " ".join(exported.columns[:12]) == (
        "width balance seed tightness solver calls bound status peak cost lower_bound seconds"
    )
    assert len(exported) == 48
    assert exported.timed_out.dtype == bool
    for row in exported.itertuples():
        tree = FAMILIES["fork"](width=row.width, balance=row.balance)
        solution = ctr.solve(tree, ctr.bound_at(tree, row.tightness), solver=row.solver)
        assert (row.calls, row.bound, row.status) == (len(tree), solution.bound, solution.status)
        assert row.cost == solution.cost or (np.isnan(row.cost) and solution.cost is None)


def test_the_mat_file_has_a_variable_for_each_column(database, tmp_path):
    assert results(database, "-o", tmp_path / "out.mat").exit_code == 0
    variables, table = loadmat(tmp_path / "out.mat"), load_table(database)
    assert {variables[name].shape for name in table} == {(48, 1)}
    assert [text.item() for text in variables["solver"][:, 0]] == list(table.solver)
    np.testing.assert_array_equal(variables["cost"][:, 0], table.cost)


def test_the_dataset_has_the_axes_of_the_sweep_in_their_order(database):
    dataset = load_dataset(database)
    assert dataset.cost.dims == ("width", "balance", "seed", "tightness", "solver")
    assert list(dataset.width.values) == [4, 1]
    for row in load_table(database).itertuples():
        cell = dataset.sel({axis: getattr(row, axis) for axis in dataset.cost.dims})
        assert (cell.seconds.item(), cell.status.item()) == (row.seconds, row.status)


def test_unfinished_cells_are_left_out_and_said_to_be(database):
    execute(database, "UPDATE cells SET run = NULL WHERE position < 5")
    exported = results(database)
    assert len(exported.stdout.splitlines()) == 1 + 43
    assert "5 of 48 cells have not finished" in exported.stderr
    assert list(load_dataset(database).seconds.isnull().values.flat) == [True] * 5 + [False] * 43


def test_a_sweep_without_a_finished_cell_exports_too(database, tmp_path):
    execute(database, "UPDATE cells SET run = NULL")
    assert results(database, "-o", tmp_path / "out.mat").exit_code == 0
    assert load_table(database).empty
    assert load_dataset(database).cost.isnull().all()


def test_numbers_stay_exact_and_text_stays_text(tmp_path):
    (tmp_path / "own.py").write_text(
        "from generators import Constructor\n"
        "def one(label, cost, calls):\n"
        "    return Constructor(tape=0.1, cost=cost, repeat=calls + 2)\n"
    )
    matrix = {"label": "=1+1", "cost": 10**20 + 1, "calls": 1}
    sweep = Sweep.from_dict({"generator": "own.py:one", "matrix": matrix, "bounds": 0.3, "solvers": "lmd"}, tmp_path)
    run_sweep(sweep, tmp_path / "own.sqlite", jobs=1)
    [row] = csv.DictReader(io.StringIO(results(tmp_path / "own.sqlite").stdout))
    assert (row["label"], row["peak"], row["cost"]) == ("'=1+1", "0.3", "300000000000000000003")
    assert (row["matrix_cost"], row["matrix_calls"], row["calls"]) == ("100000000000000000001", "1", "3")
    assert load_dataset(tmp_path / "own.sqlite").cost.item() == 3e20


def test_a_stored_database_still_opens(tmp_path):
    execute(tmp_path / "old.sqlite", (Path(__file__).parent / "ctr-sweep-1.sql").read_text())
    table = load_table(tmp_path / "old.sqlite", schemes=True)
    assert table[["calls", "tightness", "peak", "cost"]].values.tolist() == [[6, 0, 336, 466], [6, 0.9, 290, 988]]
    assert table.scheme[1] == ctr.Scheme(["s2", "s3", "s5"])
    assert load_dataset(tmp_path / "old.sqlite").cost.dims == ("calls", "seed", "tightness", "solver")


@pytest.mark.usefixtures("warm_workers")
def test_a_stored_database_is_only_changed_by_a_sweep_and_then_keeps_its_runs(tmp_path):
    execute(old := tmp_path / "old.sqlite", (Path(__file__).parent / "ctr-sweep-1.sql").read_text())
    content = old.read_bytes()
    assert (list(load_table(old).stretches), old.read_bytes()) == ([0, 0], content)
    assert run_sweep(Sweep.from_dict({"trees": "thesis", "bounds": 250, "solvers": "lmi"}), old, jobs=1).ran == 1
    with closing(sqlite3.connect(old)) as connection:
        stored = connection.execute("SELECT cost, stretches FROM runs").fetchall()
    assert stored == [("466", 0), ("988", 0), ("500", 0)]


@pytest.mark.usefixtures("warm_workers")
def test_schemes_with_stretches_are_stored_counted_and_exported(tmp_path):
    matrix = {"steps": 12, "newton": 1, "krylov": 1, "equal": [False, True]}
    settings = {"matrix": matrix, "bounds": 5000, "solvers": ["revolve", "dp", "dp-stretches"]}
    run_sweep(Sweep.from_dict({"generator": "timestepping", **settings}), database := tmp_path / "loop.db", jobs=1)
    table = load_table(database, schemes=True)
    exported = pd.read_csv(io.StringIO(results(database, "--schemes").stdout))
    assert list(table.status) == ["feasible", "optimal", "infeasible"] * 2
    for row, text in zip(table.itertuples(), exported.scheme, strict=True):
        if row.status != "infeasible":
            tree, scheme = FAMILIES["timestepping"](**matrix | {"equal": row.equal}), json.loads(text)
            flat, written_out = ctr.unroll(tree, ctr.Scheme.from_dict(scheme))
            assert (ctr.replay(flat, written_out).cost, row.scheme.to_dict()) == (row.cost, scheme)
            assert (row.joint_calls, row.stretches) == (len(written_out.joint), len(written_out.stretches))
    assert results(database, "--schemes", "-o", tmp_path / "out.mat").exit_code == 0
    assert loadmat(tmp_path / "out.mat")["scheme"][0, 0].item() == exported.scheme[0]


@pytest.mark.usefixtures("warm_workers")
def test_a_database_of_the_second_format_opens_and_takes_runs_with_a_disk(tmp_path):
    execute(old := tmp_path / "old.sqlite", (Path(__file__).parent / "ctr-sweep-2.sql").read_text())
    table = load_table(old, schemes=True)
    assert table[["cost", "stretches", "disk_peak"]].values.tolist() == [[500, 0, 0]]
    assert table.scheme[0] == ctr.Scheme(["h"])
    settings = {"trees": "thesis", "bounds": [250, "min"], "copy": 1, "disk": {"write": 0.2, "read": 0.1}}
    run_sweep(Sweep.from_dict(settings | {"solvers": "dp"}), old, jobs=1)
    for row in load_table(old, schemes=True).itertuples():
        replay = ctr.replay(ctr.load("thesis").with_storage(1, settings["disk"]), row.scheme)
        assert (row.peak, row.disk_peak, row.disk_cost) == (row.bound, replay.disk_peak, replay.extra_cost)
    with pytest.raises(ctr.InputError, match="field 'write': '1GB/s' is a rate"):
        run_sweep(Sweep.from_dict(settings | {"disk": "1GB/s"}), old, jobs=1)
    with closing(sqlite3.connect(old)) as connection:
        assert connection.execute("SELECT cost, disk_cost FROM runs").fetchone() == ("500", "0")


def test_a_newer_format_is_refused_by_name(database):
    execute(database, "UPDATE meta SET value = 'ctr-sweep/4' WHERE name = 'format'")
    assert "'ctr-sweep/4'" in results(database).stderr
    with pytest.raises(ctr.InputError, match="'ctr-sweep/4'"):
        run_sweep(Sweep.from_dict(FORKS), database)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.sqlite", "no such file"),
        ("forks.sqlite -o out.xlsx", "must end in .csv or .mat"),
        ("forks.sqlite -o missing/out.csv", "folder does not exist"),
    ],
)
def test_bad_input(database, monkeypatch, arguments, message):
    monkeypatch.chdir(database.parent)
    result = results(*arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(database.parent.iterdir()) == [database]

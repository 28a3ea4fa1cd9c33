import json
import shutil
import signal
import sqlite3
import sys
from pathlib import Path

import psutil
import pytest

import ctr
from ctr.sweep import Sweep, load_table, run_sweep
from generators import FAMILIES

pytestmark = pytest.mark.slow
INSTANCES = Path(__file__).parents[3] / "instances"
SMALL = {"generator": "sequence", "tightness": [0.5, 1], "solvers": ["lmi"], "matrix": {"depth": [4, 5]}}
MANY = 'generator = "sequence"\nseeds = [0, 1, 2, 3, 4, 5]\ntightness = 1\nsolvers = "lmi"\n'


@pytest.fixture
def database(tmp_path):
    return tmp_path / "results.sqlite"


def run(database, jobs=1, retry_failed=False, **changes):
    document = {key: value for key, value in (SMALL | changes).items() if value is not None}
    return run_sweep(Sweep.from_dict(document, database.parent), database, jobs, retry_failed=retry_failed)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_sweep_gives_the_table_of_the_thesis(database):
    summary = run(database, 2, matrix={}, tightness=[0, 0.2, 0.4, 0.6, 0.8, 1], solvers=["ip", "ip+results"])
    table = load_table(database, schemes=True)
    plain = table[table.solver == "ip"]
    assert (summary.ran, summary.errors, summary.statuses) == (12, {}, {"optimal": 12})
    assert list(plain.bound) == [90, 83, 76, 69, 62, 55]
    assert [" ".join(scheme.joint) for scheme in plain.scheme] == ["", "s8", "s7", "s6", "s6 s8", "s5 s7 s8"]
    for row in table.itertuples():
        replayed = ctr.replay(FAMILIES["sequence"](), row.scheme)
        assert (replayed.peak, replayed.cost) == (row.peak, row.cost)
        assert row.build_seconds + row.solve_seconds == pytest.approx(row.seconds)
        assert {"python", "pyomo", "highspy"} <= json.loads(row.packages).keys()
    assert table.build_seconds.max() > 0
    assert table.stored_results.max() > 0
    assert not table.timed_out.any()


@pytest.mark.usefixtures("warm_workers")
def test_only_what_is_missing_is_run(database):
    run(database)
    before = load_table(database)
    assert run(database).ran == 0
    assert load_table(database).equals(before)

    grown = run(database, matrix={"depth": [3, 4, 5], "k": [1]})
    assert (grown.cells, grown.ran) == (6, 2)
    assert list(load_table(database).seconds[2:]) == list(before.seconds)


@pytest.mark.usefixtures("warm_workers")
def test_changed_settings_are_run_anew_and_the_old_results_are_not_lost(database):
    files = {"generator": None, "matrix": None, "trees": [str(INSTANCES / "thesis.json")]}
    run(database, **files)
    for change in {"time_limit": 7}, {"gap": 0.5}, {"memory_limit": "1GiB"}, {"seeds": [1]}:
        assert run(database, **files, **change).ran == 2, change
        assert len(load_table(database)) == 2
    assert run(database, **files).ran == 0


@pytest.mark.usefixtures("warm_workers")
def test_a_changed_tree_file_is_run_anew(database):
    file = Path(shutil.copy(INSTANCES / "thesis.json", database.parent))
    files = {"generator": None, "matrix": None, "trees": ["*.json"], "tightness": None, "bounds": [300, "100%"]}
    run(database, **files)
    file.write_text(file.read_text().replace('"cost":20}', '"cost":21}'))
    assert run(database, **files).ran == 2
    table = load_table(database)
    assert list(table.cost) == [301, 301]
    assert list(table.tree) == ["thesis.json"] * 2
    assert list(table.requested_bound) == [300, "100%"]


def test_a_generator_is_run_anew_when_a_file_it_imports_changes_the_tree(database, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (database.parent / "own.py").write_text(
        "from generators import Constructor\n"
        "def chain(depth):\n"
        "    import sizes\n"
        "    return Constructor(tape=1, cost=sizes.COST, repeat=depth)\n"
    )
    for cost in 1, 2:
        (database.parent / "sizes.py").write_text(f"COST = {cost}")
        run(database, generator="own.py:chain", tightness=0)
        assert list(load_table(database).cost) == [4 * cost, 5 * cost]


def test_a_new_solver_version_is_run_anew(database, in_workers):
    run(database, solvers=["lmi", "smi"])
    in_workers("old = ctr.solvers.version\nctr.solvers.version = lambda name: 'new' if name == 'smi' else old(name)")
    assert run(database, solvers=["lmi", "smi"]).ran == 4
    table = load_table(database)
    assert set(table.solver[table.solver_version == "new"]) == {"smi"}


def test_cells_that_fail_are_recorded_and_the_rest_go_on(database, in_workers):
    in_workers(
        "def before_solve(seed):\n"
        "    if seed == 1: os.kill(os.getpid(), signal.SIGKILL)\n"
        "    if seed == 2: raise ZeroDivisionError('no luck')\n"
        "    if seed == 3: sum(range(10**15))\n"
        "    if seed == 4: hoard = b'x' * 2**28; time.sleep(60)\n"
        "    if seed == 5: print('chatter')"
    )
    settings = {"matrix": {}, "tightness": 1, "seeds": range(6), "time_limit": 0.5, "memory_limit": "100MiB"}
    run(database, 2, **settings)
    table = load_table(database)
    assert list(table.status) == ["feasible", "crashed", "crashed", "out_of_time", "out_of_memory", "feasible"]
    assert list(table.timed_out) == [False, False, False, True, False, False]
    assert "signal 9" in table.error[1]
    assert table.error[2] == "ZeroDivisionError: no luck"
    assert table.seconds[3] > 0.5
    assert list(table.calls) == [9] * 6

    in_workers("")
    assert run(database, **settings).ran == 0
    retried = run(database, retry_failed=True, **settings)
    assert (retried.ran, retried.statuses) == (4, {"feasible": 6})


def test_trees_that_fail_are_recorded_and_the_rest_go_on(database):
    (database.parent / "own.py").write_text(
        "import os, time\n"
        "from generators import Constructor\n"
        "def chain(depth):\n"
        "    if depth == 1: os._exit(3)\n"
        "    if depth == 2: time.sleep(60)\n"
        "    return Constructor(tape=1, repeat=12 // (depth - 3))\n"
    )
    run(database, 2, generator="own.py:chain", tightness=0, matrix={"depth": [1, 2, 3, 4]}, tree_time_limit=1)
    table = load_table(database)
    assert list(table.status[:3]) == ["crashed", "out_of_time", "crashed"]
    assert "exited with code 3" in table.error[0]
    assert "line 6: ZeroDivisionError" in table.error[2]
    assert (table.calls[3], table.peak[3]) == (12, 12)
    assert not table.timed_out.any()  # no solver ran


def test_a_solver_that_stops_at_its_time_limit_is_marked(database):
    run(database, generator="random", matrix={"calls": 300}, tightness=0.9, solvers="ip+results", time_limit=0.2)
    [row] = load_table(database).itertuples()
    assert row.status in ("feasible", "unknown")
    assert row.timed_out


def test_imports_and_compilation_are_not_timed(database, in_workers):
    in_workers(
        "import functools\n"
        "import ctr.api.warming\n"
        "ctr.api.warming.warm_up = functools.cache(lambda *_: os.environ.update(WARM='1'))\n"
        "def before_solve(seed): assert os.environ['WARM']"
    )
    assert run(database).statuses == {"feasible": 4}


@pytest.mark.usefixtures("warm_workers")
def test_ties_reach_the_solver(database):
    settings = {"generator": "timestepping", "matrix": {"steps": 2}, "tightness": [0.5, 1], "solvers": "ip-stretches"}
    run(database, **settings)
    assert run(database, tie="name", **settings).ran == 2
    names = dict(FAMILIES["timestepping"](steps=2).nodes(data="name"))
    for scheme in load_table(database, schemes=True).scheme:
        joint_names = {names[call] for call in scheme.joint}
        assert joint_names
        assert set(scheme.joint) == {call for call, name in names.items() if name in joint_names}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tightness": None, "bounds": ["1GiB"]}, r"sequence\(depth=., seed=0\).* is in bytes"),
        ({"solvers": "ip", "tie": "site"}, "no call has one"),
        ({"generator": None, "matrix": None, "trees": __file__}, "not valid JSON"),
    ],
)
@pytest.mark.usefixtures("warm_workers")
def test_what_does_not_suit_a_tree_is_refused_and_the_database_keeps_its_sweep(database, changes, message):
    run(database, generator=None, matrix=None, trees=str(INSTANCES / "thesis.json"))
    with pytest.raises(ctr.InputError, match=message):
        run(database, **changes)
    assert len(load_table(database)) == 2


@pytest.mark.parametrize("ending", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_a_killed_sweep_leaves_no_worker_and_goes_on_where_it_was(
    database, in_workers, start_ctr, wait_until, finished_cells, ending
):
    busy = database.parent / "busy"
    in_workers(f"def before_solve(seed):\n    if seed == 3: open({str(busy)!r}, 'w').close(); sum(range(10**15))")
    (file := database.parent / "many.toml").write_text(MANY)
    sweep = start_ctr("sweep", file, "-o", database, "--jobs", 2)
    wait_until(lambda: finished_cells(database) == 5 and busy.exists())
    with pytest.raises(ctr.InputError, match="another sweep is writing"):
        run_sweep(file, database)
    workers = psutil.Process(sweep.pid).children(recursive=True)
    sweep.send_signal(ending)
    assert len(workers) == 2
    wait_until(lambda: all(map(has_ended, workers)))
    assert sweep.wait() == (130 if ending == signal.SIGINT else -9)

    in_workers("")
    output, _ = start_ctr("sweep", file, "-o", database).communicate()
    assert "1 run now, 5 kept" in output
    assert list(load_table(database).status) == ["feasible"] * 6


def test_a_worker_that_ended_while_idle_is_replaced(database):
    def end_the_workers(stage, done, total):
        if (stage, done) == ("cells", 0):
            for worker in set(psutil.Process().children()) - others:
                worker.kill()

    others = set(psutil.Process().children())
    assert run_sweep(Sweep.from_dict(SMALL), database, 1, progress=end_the_workers).statuses == {"feasible": 4}


def test_a_file_that_is_no_sweep_database_is_left_alone(database):
    with sqlite3.connect(database) as other:
        other.execute("CREATE TABLE cells (phone)")
    other.close()
    for content, message in (database.read_bytes(), "not the database of a sweep"), (b"notes\n" * 99, "not a database"):
        database.write_bytes(content)
        with pytest.raises(ctr.InputError, match=message):
            run(database)
        assert database.read_bytes() == content
        assert list(database.parent.iterdir()) == [database]

import socket

import psutil
import pytest

import ctr
from ctr.sweep import Sweep, load_table, run_sweep

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

SWEEP = {"generator": "random", "seeds": range(12), "tightness": [0.5, 1], "solvers": ["lmi", "smi"]}


def local_cluster():
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
    )


def test_a_worker_killed_midway_loses_nothing(tmp_path, in_workers):
    in_workers("def before_solve(seed): time.sleep(0.1)")
    killed = []

    def kill_one(stage, done, total):
        if stage == "cells" and done >= 10 and not killed:
            worker = psutil.Process(cluster.workers[0].pid)
            killed.extend([worker, *worker.children()])
            worker.kill()

    with local_cluster() as cluster:
        address = cluster.scheduler_address
        summary = run_sweep(Sweep.from_dict(SWEEP), tmp_path / "dask.sqlite", 1, address, progress=kill_one)
    assert len(killed) == 2
    assert not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in killed)
    assert (summary.ran, summary.errors) == (48, {})

    run_sweep(Sweep.from_dict(SWEEP), tmp_path / "local.sqlite")
    columns = ["seed", "tightness", "solver", "bound", "status", "peak", "cost", "scheme"]
    on_cluster, here = (load_table(tmp_path / f"{name}.sqlite", schemes=True)[columns] for name in ("dask", "local"))
    assert on_cluster.equals(here)
    assert run_sweep(Sweep.from_dict(SWEEP), tmp_path / "dask.sqlite").ran == 0


def test_a_failing_cell_takes_no_dask_worker_with_it(tmp_path, in_workers, start_ctr):
    in_workers("def before_solve(seed):\n    if seed == 1: os._exit(1)\n    if seed == 2: sum(range(10**15))")
    file = tmp_path / "sweep.toml"
    file.write_text('generator = "fork"\nseeds = [0, 1, 2, 3]\ntightness = 1\nsolvers = "lmi"\ntime_limit = 0.5')
    with local_cluster() as cluster:
        pids = [worker.pid for worker in cluster.workers.values()]
        assert (
            start_ctr("sweep", file, "-o", tmp_path / "out.sqlite", "--scheduler", cluster.scheduler_address).wait()
            == 0
        )
        assert [worker.pid for worker in cluster.workers.values()] == pids
    assert list(load_table(tmp_path / "out.sqlite").status) == ["feasible", "crashed", "out_of_time", "feasible"]


def test_a_lost_cluster_ends_the_sweep_with_its_finished_cells_kept(tmp_path, in_workers):
    in_workers("def before_solve(seed): time.sleep(0.1)")

    def close(stage, done, total):
        if stage == "cells" and done >= 4:
            cluster.close()

    with local_cluster() as cluster, pytest.raises(ctr.InputError, match="the Dask cluster at"):
        run_sweep(Sweep.from_dict(SWEEP), tmp_path / "out.sqlite", 1, cluster.scheduler_address, progress=close)
    table = load_table(tmp_path / "out.sqlite")
    assert 4 <= len(table) < 48
    assert table.error.isna().all()


def test_an_address_where_nothing_listens(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ctr.InputError, match="the Dask cluster at"):
            run_sweep(
                Sweep.from_dict(SWEEP), tmp_path / "out.sqlite", scheduler=f"127.0.0.1:{reserved.getsockname()[1]}"
            )
    assert not list(tmp_path.iterdir())

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import ctr
from ctr.sweep import load_table, pools
from ctr.sweep.supervisor import Supervisor

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def lasting_supervisor():
    supervisor = Supervisor()
    close, supervisor.close = supervisor.close, lambda: None
    yield supervisor
    close()


@pytest.fixture
def warm_workers(monkeypatch, lasting_supervisor):
    """Workers go on from sweep to sweep, for the tests that are not about their start or their end."""
    monkeypatch.setattr(pools, "Supervisor", lambda: lasting_supervisor)


@pytest.fixture
def in_workers(tmp_path, monkeypatch):
    """Have every new process run some code first, in which `before_solve` wraps `ctr.solve`."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def install(code):
        (folder / "sitecustomize.py").write_text(
            "import os, signal, time, ctr, ctr.solvers\n"
            "def before_solve(seed): pass\n"
            f"{code}\n"
            "def wrapped(*arguments, solve=ctr.solve, **options):\n"
            "    before_solve(options['seed'])\n"
            "    return solve(*arguments, **options)\n"
            "ctr.solve = wrapped\n"
        )

    return install


@pytest.fixture
def start_ctr():
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "ctr", *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait


@pytest.fixture
def finished_cells():
    def count(database):
        try:
            return len(load_table(database))
        except ctr.InputError:  # not made yet
            return 0

    return count

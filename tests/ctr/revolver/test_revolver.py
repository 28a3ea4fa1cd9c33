"""`ctr.Revolver` on a loop of NumPy arrays, beside a reversal that keeps every state."""

import errno
import os
import subprocess
import sys
import time
import tracemalloc
from math import comb
from pathlib import Path

import numpy as np
import pytest

import ctr
from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="open files are found through /proc")
FAST_DISK = {"write": "1000000GB/s"}


class Operator:
    def __init__(self, step):
        self.step, self.calls = step, []

    def apply(self, t_start, t_end):
        for number in range(t_start, t_end):
            self.calls.append(number)
            self.step(number)


class Pendulums:
    """Leapfrog in three rolling levels, which are not contiguous. The reverse operator reads only a scratch array."""

    def __init__(self, steps, width=8):
        self.steps, self.seen = steps, []
        self.levels, self.force = np.zeros((width, 3)).T, np.zeros(width, np.float32)
        self.levels[:2] = np.linspace(0, 3, width)
        self.forward = Operator(self._step)
        self.reverse = Operator(lambda _: self.seen.append(hash(self.force.tobytes())))

    def _step(self, number):
        old, now, new = (self.levels[(number + each) % 3] for each in range(3))
        self.force[:] = np.sin(now + number)
        new[:] = 2 * now - old - self.force / 100

    def get_data(self, timestep):
        return [self.levels[timestep % 3], self.levels[(timestep + 1) % 3]]

    get_data_location = get_data

    def revolver(self, n_checkpoints=None, is_told=True, **options):
        options = {"reads": lambda _: [self.force]} | options if is_told else options
        return ctr.Revolver(self, self.forward, self.reverse, n_checkpoints, self.steps, **options)

    def check(self, revolver):
        plain, forces = Pendulums(self.steps, len(self.force)), []
        for number in range(self.steps):
            plain.forward.step(number)
            forces.append(hash(plain.force.tobytes()))
        revolver.apply_forward()
        assert np.array_equal(self.levels, plain.levels)
        assert self.reverse.calls == []
        revolver.apply_reverse()
        assert (self.reverse.calls, self.seen) == (list(range(self.steps))[::-1], forces[::-1])


def open_files(folder):
    """A file without a name can be reached only through the process that has it open."""
    return [link for link in Path("/proc/self/fd").glob("*") if os.path.realpath(link).startswith(str(folder))]


def revolve_steps(steps, snapshots):
    """Griewank and Walther's count, with each step's recording."""
    runs = next(runs for runs in range(steps + 1) if comb(snapshots + runs, snapshots) >= steps)
    return steps + runs * steps - comb(snapshots + runs, snapshots + 1)


@pytest.mark.parametrize(("steps", "snapshots"), [(1, 0), (2, 1), (30, 1), (57, 3), (200, 7), (200, 60), (20, 500)])
@pytest.mark.parametrize("is_told", [False, True])
def test_the_reverse_operator_sees_each_step_as_it_was(steps, snapshots, is_told):
    loop = Pendulums(steps)
    loop.check(revolver := loop.revolver(snapshots, is_told))
    assert len(loop.forward.calls) == revolver.steps
    if is_told and steps > 1:
        assert revolver.steps < revolve_steps(steps, snapshots)
    else:
        assert revolver.steps == revolve_steps(steps, snapshots)


def test_a_bound_in_bytes_holds():
    loop = Pendulums(100, 2**14)
    revolver = loop.revolver(bound="2MiB")
    tracemalloc.start()
    revolver.apply_forward()
    revolver.apply_reverse()
    left, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 1.5 * 2**20 < peak < 2**21 + 2 * loop.levels.nbytes
    assert left < 2**17


@pytest.mark.parametrize("is_told", [False, True])
@pytest.mark.parametrize(
    ("bound", "disk"), [(0, FAST_DISK), (300, FAST_DISK | {"bound": 700}), (128, {"write": "100kB/s"}), (300, {})]
)
def test_a_disk_gives_the_same_reversal_and_leaves_no_file(tmp_path, is_told, bound, disk):
    loop = Pendulums(60)
    revolver = loop.revolver(None, is_told, bound=bound, disk={"folder": tmp_path, **disk})
    loop.check(revolver)
    assert len(loop.forward.calls) == revolver.steps + 3
    assert (open_files(tmp_path), os.listdir(tmp_path)) == ([], [])
    if disk.get("write") == FAST_DISK["write"]:
        assert 0 < revolver.solution.disk_peak <= disk.get("bound", 60 * 128)
        assert revolver.steps < revolve_steps(60, 2)


def test_a_disk_is_used_if_steps_are_slow(tmp_path):
    loop = Pendulums(12)
    loop.forward.step = lambda number, step=loop.forward.step: (time.sleep(0.02), step(number))
    loop.check(revolver := loop.revolver(1, disk=tmp_path))
    assert revolver.solution.disk_peak > 0


@pytest.mark.parametrize("damage", [lambda file: file.truncate(9000), lambda file: file.write(b"\1\2\3")])
def test_a_damaged_file_is_an_error(tmp_path, damage):
    loop = Pendulums(40, 1024)
    revolver = loop.revolver(bound=0, disk={"folder": tmp_path, **FAST_DISK})
    revolver.apply_forward()
    with open(*open_files(tmp_path), "r+b") as file:
        damage(file)
    with pytest.raises(OSError, match="damaged"):
        revolver.apply_reverse()
    assert 0 not in loop.reverse.calls
    assert (open_files(tmp_path), os.listdir(tmp_path)) == ([], [])


def test_a_full_disk_is_an_error(tmp_path):
    revolver = Pendulums(400).revolver(bound=0, disk={"folder": tmp_path, **FAST_DISK})
    revolver.apply_forward()  # Any kernel is compiled and cached before the limit.
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write to the file for the snapshots") as failure:
            revolver.apply_forward()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(tmp_path))
    assert (open_files(tmp_path), os.listdir(tmp_path)) == ([], [])
    with pytest.raises(RuntimeError, match="apply_forward"):
        revolver.apply_reverse()


def test_a_revolver_that_is_dropped_closes_its_file(tmp_path):
    revolver = Pendulums(10).revolver(1, disk=tmp_path)
    revolver.apply_forward()
    assert open_files(tmp_path)
    del revolver
    assert open_files(tmp_path) == []


def test_it_can_be_used_again_but_reverses_each_run_once():
    loop = Pendulums(20)
    revolver, first = loop.revolver(2), loop.levels.copy()
    revolver.apply_forward()
    loop.levels[:] = first
    loop.check(revolver)
    with pytest.raises(RuntimeError, match="apply_forward"):
        revolver.apply_reverse()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compression_params": {"scheme": "zfp"}}, "compression_params: this option of pyrevolve"),
        ({"profiler": object()}, "profiler: this option"),
        ({"timings": {}}, "timings: this option"),
        ({"diskstorage": True}, "diskstorage: .* disk=folder"),
        ({"filedir": "./"}, "filedir: .* disk=folder"),
        ({"n_checkpoints": 3, "bound": "1GB"}, "either n_checkpoints or bound"),
        ({"n_checkpoints": 2.5}, "n_checkpoints: 2.5 is not a whole number"),
        ({"bound": 127}, "the least that works without a disk is 128 bytes"),
        ({"bound": "lots"}, "bound: 'lots' is not a size"),
        ({"disk": "no such place"}, "disk: 'no such place' is not a folder"),
        ({"disk": {"folder": ".", "wirte": 1}}, "did you mean 'write'"),
        ({"disk": {"folder": ".", "write": "fast"}}, "'fast' is not a number, or a rate"),
        ({"reads": [np.zeros(3)]}, "reads: it must be a function"),
        ({"reads": lambda _: [1.0]}, "reads must give a list of the live NumPy arrays"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(options, message):
    with pytest.raises(ctr.InputError, match=message):
        Pendulums(50).revolver(**options)


def test_arrays_that_change_their_size_are_refused():
    loop = Pendulums(50)
    with pytest.raises(ctr.InputError, match="reads gave 32 bytes for step 0, but 4 for step"):
        loop.revolver(20, reads=lambda step: [loop.force[: 1 if step else 8]]).apply_forward()


@pytest.mark.slow
def test_it_imports_neither_devito_nor_pyrevolve():
    code = "import sys, ctr; ctr.Revolver; print({'devito', 'pyrevolve', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"

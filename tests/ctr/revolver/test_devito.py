"""`ctr.Revolver` beside pyrevolve, in the real Devito."""

import os
import subprocess
import sys

import numpy as np
import pytest

import ctr
from tests.support import ROOT

pytestmark = pytest.mark.slow
pyrevolve = pytest.importorskip("pyrevolve")
devito = pytest.importorskip("devito")

from tests.ctr.revolver.seismic import Shot  # noqa: E402
from tests.ctr.revolver.test_revolver import Pendulums  # noqa: E402


@pytest.fixture(scope="module")
def shot():
    return Shot(200)


@pytest.mark.parametrize("snapshots", [None, 2, 20, 150])
def test_the_gradient_has_pyrevolves_bits_in_fewer_steps(shot, snapshots):
    (found, steps), (expected, theirs) = (shot.gradient(each.Revolver, snapshots) for each in (ctr, pyrevolve))
    assert np.abs(expected).max() > 0
    assert np.array_equal(found, expected)
    assert steps < theirs
    assert snapshots != 150 or steps == 200


@pytest.mark.parametrize("imaging", ["three", "scratch"])
def test_all_that_the_reverse_operator_reads_is_taped(imaging):
    shot = Shot(100, imaging=imaging)
    (found, steps), (expected, theirs) = (shot.gradient(each.Revolver, 30) for each in (ctr, pyrevolve))
    assert np.array_equal(found, expected)
    assert steps < 0.8 * theirs


def test_a_subclass_may_look_at_the_field(shot):
    seen = []

    class Looking(devito.CheckpointOperator):
        def apply(self, t_start, t_end):
            seen[-1].append(np.array(shot.u.data).tobytes())
            super().apply(t_start, t_end)

    for each in ctr, pyrevolve:
        seen.append([])
        shot.gradient(each.Revolver, 30, Looking)
    assert seen[0] == seen[1]


def test_a_disk_gives_the_same_bits(shot, tmp_path):
    found, steps = shot.gradient(ctr.Revolver, 2, disk={"folder": tmp_path, "write": "1000GB/s"})
    assert np.array_equal(found, shot.gradient(pyrevolve.Revolver, 5)[0])
    assert (steps, os.listdir(tmp_path)) == (203, [])


def test_the_default_memory_is_pyrevolves():
    for steps in 2, 3, 6, 7, 20, 21, 70, 71, 252, 253, 924, 925, 1348:
        assert Pendulums(steps).revolver().n_checkpoints == pyrevolve.crevolve.adjust(steps)


def test_two_ranks_run_the_same_steps(tmp_path):
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", sys.executable, "-m", "mpi4py", "-m"]
    # If Devito has started MPI in this process, the real environment has variables under which mpirun refuses.
    command += ["tests.ctr.revolver.two_ranks", tmp_path]
    assert subprocess.check_output(command, cwd=ROOT, env=os.environ, text=True, timeout=120).count("same") == 2

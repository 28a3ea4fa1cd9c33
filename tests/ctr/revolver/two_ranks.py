"""Run under `mpirun -n 2`, with a folder for the disk. The ranks' parts of the grid differ in size."""

import sys

import numpy as np
import pyrevolve
from devito import configuration

import ctr
from tests.ctr.revolver.seismic import Shot

configuration["mpi"] = "basic"
shot = Shot(150, width=41)
expected, _ = shot.gradient(pyrevolve.Revolver, 5)
assert expected.size < 41 * 41
for options in {"bound": "100kB"}, {"bound": "30kB", "disk": {"folder": sys.argv[1], "write": "50GB/s"}}:
    found, steps = shot.gradient(ctr.Revolver, None, **options)
    assert np.array_equal(found, expected)
    assert len(set(shot.u.grid.distributor.comm.allgather(steps))) == 1
print("same")

"""Run by two MPI ranks, of which one has fields three times as large."""

from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from mpi4py import MPI

import ctr
from tests.ctr.simulation.fields import Energy, Field, Mix, optimise, uneven

comm = MPI.COMM_WORLD
cells, bound, visited = 8 * (1 + 2 * comm.rank), 24 * 8 * 24, []
Mix.prepare_recompute_component = lambda _, inputs, outputs: visited.append(outputs[0][1].creation_timestep)


def check(limit):
    plain = optimise(uneven, 40, cells=cells)
    visited.clear()
    run = optimise(uneven, 40, limit, cells)
    assert run.found == plain.found
    assert comm.allgather(visited) == [visited] * 2
    assert len(visited) > 3 * 40
    return run


assert check(lambda tape: ctr.limit_tape(bound, tape, comm=comm)).manager.peak <= bound
for steps in 40, 25:
    schedule = comm.bcast(None if comm.rank else ctr.checkpoint_schedule(steps, tape=400, state=200, bound="3kB"))
    check(lambda tape, schedule=schedule: tape.enable_checkpointing(schedule))
with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
    patch.setattr(Field, "comm", comm, raising=False)
    for most in None, "1kB":
        disk = {"write": 0.001, "read": 0.001, "bound": most}
        schedule = ctr.checkpoint_schedule(70, tape=400, state=200, bound="4kB", disk=disk, folder=folder, gap=0.1)
        schedule = comm.bcast(schedule)
        run = check(lambda tape, schedule=schedule: tape.enable_checkpointing(schedule) or tape._checkpoint_manager)
        assert run.manager.peak <= 4000
        assert 0 < run.manager.disk_peak <= (1000 if most else 40 * 400)
with pytest.raises(ctr.InputError, match="comm: the ranks"):
    check(lambda tape: ctr.limit_tape(bound, tape))


def changing(name, cell):
    """One rank changes a cell off the tape. The last cell is a ghost, as DOLFINx lays them out."""

    def model(steps, control, new):
        owned = SimpleNamespace(size_local=cells - 1)
        new.x = property(lambda field: SimpleNamespace(array=field.data, index_map=owned, block_size=1))
        fields = {"state": new(0.3), "input": new(0.1)}
        yield
        for step in steps:
            if step == 5 and comm.rank:
                fields[name].data[cell] += 1
            Mix(fields["state"], fields["state"], fields["input"])
            Mix(fields["state"], fields["state"], control)
        yield Energy(fields["state"]).result

    return optimise(model, 12, lambda tape: ctr.limit_tape(bound, tape, comm=comm), cells)


for name in "state", "input":
    assert changing(name, cell=-1).manager.steps == 12
    with pytest.raises(ctr.InputError, match="that step 5 reads has been changed off the tape"):
        changing(name, cell=0)

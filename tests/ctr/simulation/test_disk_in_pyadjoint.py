"""Schedules with a disk under pyadjoint, beside the plain tape and beside the process's real allocations."""

import os
import random
import resource
import signal

import numpy as np
import pytest

import ctr

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]
pyadjoint = pytest.importorskip("pyadjoint")

from tests.ctr.simulation.fields import Energy, Field, Mix, optimise, staged, three_levels, uneven  # noqa: E402
from tests.ctr.simulation.test_limit import LARGE, random_program  # noqa: E402


@pytest.fixture
def on_disk(tmp_path):
    """All sizes are in fields, and the price is that of one field, in steps."""

    def limit(steps, fields, price=0.5, most=None, tape=1, state=1, cells=Field.cells):
        field = 8 * cells
        disk = {"write": price / field, "read": price / field, "bound": None if most is None else most * field}
        sizes = {"tape": tape * field, "state": state * field, "bound": f"{fields * field}B"}
        schedule = ctr.checkpoint_schedule(steps, **sizes, disk=disk, folder=tmp_path, gap=0.05, time_limit=0.3)
        return lambda tape: tape.enable_checkpointing(schedule) or tape._checkpoint_manager

    return limit


def files_in(folder):
    """The descriptors that are open there."""
    paths = [f"/proc/self/fd/{each}" for each in os.listdir("/proc/self/fd")]
    return [path for path in paths if os.path.realpath(path).startswith(f"{folder}/")]


@pytest.mark.parametrize("most", [None, 6])
@pytest.mark.parametrize("price", [0.05, 2])
@pytest.mark.parametrize(("model", "tape", "state"), [(staged(4, 1), 4, 1), (three_levels, 2, 2), (uneven, 1, 1)])
def test_real_memory_and_the_file_keep_their_bounds(on_disk, tmp_path, model, tape, state, price, most):
    plain = optimise(model, 50, cells=LARGE, points=[0.5])
    run = optimise(model, 50, on_disk(50, 18, price, most, tape, state, LARGE), LARGE, [0.5], is_traced=True)
    assert run.found == plain.found
    assert run.peak < 18 + 5
    [file] = files_in(tmp_path)
    assert 0 < os.stat(file).st_size == run.manager.disk_peak <= (most or np.inf) * 8 * LARGE
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("steps", [150, 200, 260])
def test_a_cheap_disk_saves_most_reruns_also_on_a_loop_of_another_length(on_disk, steps):
    with_disk, without = (optimise(staged(4), steps, on_disk(200, 13, most=most, tape=4)).runs for most in (None, 0))
    assert max(with_disk) <= 3.1 * steps < min(without) / 3


@pytest.mark.parametrize("seed", range(60))
def test_any_program_gets_the_plain_tapes_gradients(on_disk, recwarn, seed):
    rng, model, steps = random.Random(seed), random_program(seed), 5 + seed // 2
    fields = rng.randint(16, 32)
    price, most = rng.choice([0.0625, 0.25, 2]), rng.choice([None, None, 3, 12])
    limit = on_disk(steps + rng.choice([0, 0, 3, -3]), fields, price, most, *rng.choice([(2, 3), (6, 4), (12, 1)]))
    run = optimise(model, steps, limit)
    assert run.found == optimise(model, steps).found
    assert run.manager.disk_peak <= (most or np.inf) * 8 * Field.cells
    assert recwarn or run.manager.peak <= fields * 8 * Field.cells


def test_a_value_on_the_disk_keeps_its_numbers_and_shares_its_grid(on_disk):
    grid = np.zeros(1000)

    class Timed(Field):
        def _ad_create_checkpoint(self):
            copy = Timed(self.data)
            copy.grid, copy.first, copy.history = self.grid, float(self.data[0]), [*map(float, self.data)] * 100
            return copy

    with pyadjoint.set_working_tape() as tape:
        manager, u, firsts = on_disk(30, 3000, 0.0001, tape=2000, state=400)(tape), Timed(0.3), []
        u.grid = grid
        pyadjoint.continue_annotation()
        for _ in tape.timestepper(iter(range(30))):
            Mix(u, u, u)
            firsts.append((u.block_variable, float(u.data[0])))
        Energy(u)
        pyadjoint.pause_annotation()
    written = [(variable, first) for variable, first in firsts if manager._steps.values[variable].record]
    assert written
    for variable, first in written:
        assert variable.checkpoint is None
        saved = variable.saved_output
        assert (saved.data[0], saved.first, saved.history[0], saved.grid is grid) == (first, first, first, True)


def test_a_damaged_file_is_an_error_and_the_next_gradient_is_right(on_disk, tmp_path):
    run = optimise(staged(4), 40, on_disk(40, 13, tape=4), points=[0.5])
    run.reduced(run.new(0.5))
    with open(files_in(tmp_path)[0], "r+b") as file:
        file.write(b"\1\2\3")
    with pytest.raises(OSError, match=f"The file is damaged.*{tmp_path}"):
        run.reduced.derivative()
    assert list(run.reduced.derivative().data[:3]) == run.found[-3:]


def test_a_full_disk_is_an_error_that_names_the_folder(on_disk, tmp_path):
    limit, before = on_disk(40, 13, tape=4, cells=LARGE), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (5 * 4 * LARGE, before[1]))
    try:
        with pytest.raises(OSError, match=f"File too large: '{tmp_path}'"):
            optimise(staged(4), 40, limit, LARGE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_folder_that_is_missing_is_refused_before_anything_is_taped(tmp_path):
    schedule = ctr.checkpoint_schedule(9, tape=3, state=1, bound=5, disk=0.5, folder=tmp_path / "missing")
    with pytest.raises(ctr.InputError, match=r"folder: no file can be made in .*missing': No such file"):
        pyadjoint.Tape().enable_checkpointing(schedule)

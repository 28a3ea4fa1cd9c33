"""Tapes of pyadjoint under a bound, beside the plain tape and beside the process's real allocations."""

import gc
import os
import random
import subprocess
import sys
import weakref

import numpy as np
import pytest

import ctr
from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]
pyadjoint = pytest.importorskip("pyadjoint")

from tests.ctr.simulation.fields import (  # noqa: E402
    Assign,
    Energy,
    Field,
    Mix,
    Operation,
    forced,
    observed,
    optimise,
    overwritten_control,
    staged,
    three_levels,
    uneven,
)

FIELD, LARGE = 8 * Field.cells, 2**15
"""The bytes of a small field, and the cells of one beside which the blocks take little."""


def limited(fields, cells=Field.cells, **options):
    return lambda tape: ctr.limit_tape(fields * 8 * cells, tape, **options)


def scheduled(steps, fields, tape=1, state=1):
    schedule = ctr.checkpoint_schedule(steps, tape=tape, state=state, bound=fields)
    return lambda tape: tape.enable_checkpointing(schedule)


@pytest.fixture
def tape():
    with pyadjoint.set_working_tape() as tape:
        pyadjoint.continue_annotation()
        yield tape
    pyadjoint.pause_annotation()


@pytest.mark.parametrize("is_schedule", [False, True])
@pytest.mark.parametrize(
    ("model", "tape", "state"),
    [
        (staged(1), 1, 1),
        (staged(4, constants=3), 4, 1),
        (overwritten_control, 1, 1),
        (three_levels, 2, 2),
        (uneven, 1, 1),  # as its first steps are
        (observed, 2, 1),
    ],
)
def test_real_memory_keeps_the_bound_and_gradients_are_the_plain_tapes(model, tape, state, is_schedule):
    limit = scheduled(40, 24, tape, state) if is_schedule else limited(24, LARGE)
    plain, bounded = (optimise(model, 40, each, LARGE, [0.5], is_traced=True) for each in (lambda _: None, limit))
    assert bounded.found == plain.found
    # A block of these models works with four fields of its own, and the gradient is returned in a fifth.
    assert 20 < bounded.peak < 24 + 5 < plain.peak / 2


def random_program(seed):
    """Steps that read and write any of a few fields in any way."""

    def model(steps, control, new):
        rng, fields, total = random.Random(seed), [new(0.1 * each) for each in range(4)], 0
        yield
        Mix(fields[0], control, control)
        for _ in steps:
            for _ in range(rng.randint(0, 4)):
                out, a, b = (rng.choice(fields) for _ in range(3))
                match rng.randrange(24):
                    case 0:
                        with pyadjoint.stop_annotating(modifies=out):
                            out.data[:] = rng.random()
                    case 1:
                        fields.append(new(rng.random()))
                    case 2 | 3 | 4 if out is not a:
                        Assign(out, a)
                    case 5 | 6 | 7:
                        total = total + Energy(a).result
                    case _:
                        Mix(out, a, rng.choice([b, b, control]))
        for each in (*fields, control):
            total = total + Energy(each).result
        yield total

    return model


@pytest.mark.parametrize("seed", range(40))
def test_any_program_gets_the_plain_tapes_gradients_within_the_least_bound_that_is_accepted(seed):
    model, steps = random_program(seed), 1 + seed
    for fields in range(2, 100, 3):
        try:
            bounded = optimise(model, steps, limited(fields))
            break
        except ctr.InputError as error:
            if "bound" not in str(error) or "a block needs" in str(error):
                raise
    assert bounded.found == optimise(model, steps).found
    assert bounded.manager.peak <= fields * FIELD


@pytest.mark.parametrize("stages", [1, 3, 12])
@pytest.mark.parametrize(("snapshots", "steps"), [(3, 60), (10, 150), (30, 90)])
def test_it_runs_few_more_steps_than_the_optimum_for_a_known_length(stages, snapshots, steps):
    # Beside them lie two inputs, the coefficient, two derivatives, the state's adjoint and a block's result.
    taping, later = optimise(staged(stages), steps, limited(stages + snapshots + 7), points=[0.5]).runs
    least = ctr.checkpoint_schedule(steps, tape=stages, state=1, bound=stages + snapshots).solution.cost
    assert taping <= 1.1 * least
    assert later <= 1.03 * least


def test_a_block_that_gives_only_numbers_runs_once_in_an_evaluation(monkeypatch):
    run, calls = optimise(three_levels, 30, limited(16), points=[]), []
    monkeypatch.setattr(Energy, "prepare_recompute_component", lambda *_: calls.append(1))
    run.reduced(run.new(0.5))
    run.reduced.derivative()
    assert len(calls) == 30 < run.manager.runs / 2


def test_nothing_is_run_again_if_all_fits():
    assert optimise(staged(2), 30, limited(70)).runs == [30] * 3


@pytest.mark.parametrize("steps", [1, 29, 31, 60])
def test_a_schedule_keeps_its_bound_on_a_loop_of_another_length(steps):
    bounded = optimise(staged(2), steps, scheduled(30, 16, tape=2), LARGE, [0.5], is_traced=True)
    assert bounded.found == optimise(staged(2), steps, cells=LARGE, points=[0.5]).found
    assert bounded.peak < 16 + 5


def test_a_schedule_may_be_made_within_the_call_that_enables_it():
    script = """
import ctr
from tests.ctr.simulation.fields import optimise, overwritten_control as model
enable = lambda tape: tape.enable_checkpointing(ctr.checkpoint_schedule(12, tape=1, state=1, bound=9))
assert optimise(model, 12, enable).found == optimise(model, 12).found
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_a_part_that_is_merged_into_its_whole_when_it_is_written_is_no_input(tape):
    class Part(Field):
        def _ad_will_add_as_output(self):
            Mix(whole, whole, self)
            return True

    limit, whole, part = ctr.limit_tape(12 * FIELD), Field(0.3), Part(0)
    for _ in tape.timestepper(iter(range(30))):
        Mix(part, whole, whole)
    assert limit.peak <= 12 * FIELD


def test_a_while_loop_may_end_its_steps_itself(tape):
    def gradient(tape):
        u, rate = Field(0.1), Field(0.3)
        control = pyadjoint.Control(rate)
        while u.data[0] < 0.84:
            Mix(u, u, rate)
            tape.end_timestep()
        return pyadjoint.ReducedFunctional(Energy(u).result, control).derivative().data[0]

    limit = ctr.limit_tape(9 * FIELD)
    found = gradient(tape)
    with pyadjoint.set_working_tape() as plain:
        assert found == gradient(plain)
    assert limit.runs > limit.steps == len(plain.timesteps) > 10


def test_a_forcing_that_is_set_off_the_tape_is_kept_and_counted():
    plain = optimise(forced, 20).found
    assert optimise(forced, 20, limited(30)).found == plain
    with pytest.raises(ctr.InputError, match=r"1 KiB is too little.* by step \d+, with \d+ B for copies of inputs"):
        optimise(forced, 20, limited(16))
    with pytest.warns(RuntimeWarning, match="1 KiB is too little.*it is passed"):
        assert optimise(forced, 20, scheduled(20, 16)).found == plain


@pytest.mark.parametrize("limit", [limited(20), scheduled(12, 8)])
def test_a_forcing_that_changes_without_the_tapes_knowledge_is_refused(tape, limit):
    limit(tape)
    u, tide = Field(0.3), Field(0)

    def loop():
        for step in tape.timestepper(iter(range(12))):
            tide.data[:] = step > 4
            Mix(u, u, tide)

    with pytest.raises(ctr.InputError, match="a Field that step 5 reads has been changed off the tape"):
        loop()


@pytest.mark.parametrize("limit", [limited(20), scheduled(12, "1280B", 4 * FIELD, 3 * FIELD)])
@pytest.mark.parametrize("name", ["overwritten", "read twice", "assigned", "made long before", "read at the end"])
def test_a_state_that_changes_without_the_tapes_knowledge_is_refused(limit, name):
    def model(steps, control, new):
        u, old, other = new(0.3), new(0.1), new(0)
        yield

        def change(field, if_named, at=5):
            if (name, step) == (if_named, at):
                field.data[3] *= 0.5

        for step in steps:
            change(old, "assigned")
            Mix(other, old, control)
            change(u, "overwritten")
            Mix(other, other, u)
            change(u, "read twice")
            Mix(u, u, other)
            Assign(old, u)
            if step == 1:
                Mix(early := new(0), u, u)
            if step == 5:
                change(early, "made long before")
                Mix(u, u, early)
        change(u, "read at the end", at=11)
        yield Energy(u).result

    step = 11 if name == "read at the end" else 5
    with pytest.raises(ctr.InputError, match=f"a Field that step {step} reads has been changed off the tape"):
        optimise(model, 12, limit)
    name = "none"
    assert optimise(model, 12, limit).found == optimise(model, 12).found


def test_a_block_may_write_to_a_field_before_it_names_that_as_an_input():
    class Solve(Mix):
        def __init__(self, out, a, b):
            out.data[:] = self.recompute_component([a, b]).data
            Operation.__init__(self, a, b, out)
            self.add_output(out.create_block_variable())

        def recompute_component(self, inputs, *_):
            return super().recompute_component(inputs[:2])

        def evaluate_adj_component(self, inputs, adj_inputs, variable, index, prepared=None):
            return super().evaluate_adj_component(inputs[:2], adj_inputs, variable, index) if index < 2 else None

    def model(steps, control, new):
        u, old = new(0), new(0.3)
        yield
        for _ in steps:
            Solve(u, old, control)
            Assign(old, u)
        yield Energy(u).result

    assert optimise(model, 20, limited(12)).found == optimise(model, 20).found


def test_data_that_only_the_tape_keeps_alive_is_counted():
    def loaded(steps, control, new):
        yield
        for step in steps:
            Mix(control, control, new(step))
        yield Energy(control).result

    plain, bounded = (optimise(loaded, 30, each, LARGE, [], True) for each in (lambda _: None, limited(45, LARGE)))
    assert bounded.found == plain.found
    assert bounded.peak < 45 + 5 + 2  # The newest two are still the program's own.
    with pytest.raises(ctr.InputError, match="objects that the loop makes anew"):
        optimise(loaded, 30, limited(25))


def test_data_that_is_read_in_place_must_not_change():
    data = []

    def model(steps, control, new):
        return observed(steps, control, lambda value: data.append(new(value)) or data[-1])

    run = optimise(model, 40, limited(20))
    data[2 + 17].data[3] += 1
    with pytest.raises(ctr.InputError, match="a Field that step 17 read has been changed"):
        run.reduced.derivative()


@pytest.mark.parametrize("limit", [limited(75), scheduled(30, 75)])
def test_each_step_may_have_a_control_of_its_own(limit):
    def gradients(limit):
        with pyadjoint.set_working_tape() as tape:
            limit(tape)
            u, forces = Field(0.3), [Field(0.01 * each) for each in range(30)]
            controls = list(map(pyadjoint.Control, forces))
            pyadjoint.continue_annotation()
            for force in tape.timestepper(iter(forces)):
                Mix(u, u, force)
            reduced = pyadjoint.ReducedFunctional(Energy(u).result, controls)
            pyadjoint.pause_annotation()
            first = reduced.derivative()
            reduced([Field(0.02 * each) for each in range(30)])
            return [each.data[0] for each in (*first, *reduced.derivative())]

    assert gradients(limit) == gradients(lambda _: None)


def test_a_control_may_be_a_state_in_the_middle_of_the_loop():
    def results(limit):
        with pyadjoint.set_working_tape() as tape:
            limit(tape)
            u, rate, controls = Field(0.3), Field(0.2), []
            pyadjoint.continue_annotation()
            for step in tape.timestepper(iter(range(30))):
                Mix(u, u, rate)
                if step in (7, 12):
                    controls.append(pyadjoint.Control(u))
            first, control = controls
            reduced = pyadjoint.ReducedFunctional(Energy(u).result, control)
            pyadjoint.pause_annotation()
            found = [first.tape_value(), reduced.derivative(), control.tape_value()]
            found = [each.data[0] for each in found]
            return [*found, float(reduced(Field(0.9))), reduced.derivative().data[0]]

    assert results(limited(11)) == results(lambda _: None)


def test_a_new_value_for_a_state_that_a_snapshot_holds_is_kept(tape):
    ctr.limit_tape("1MiB")
    u = Field(0.3)
    for step in tape.timestepper(iter(range(3))):
        Mix(u, u, u)
        if step == 1:
            control = pyadjoint.Control(u)
    reduced = pyadjoint.ReducedFunctional(Energy(u).result, control)
    assert reduced(Field(0.5)) == pytest.approx((0.4 + 0.2 * np.sin(1)) ** 2)


@pytest.mark.parametrize("method", ["prepare_recompute_component", "prepare_evaluate_adj"])
@pytest.mark.parametrize("block", [7, 59])
def test_it_goes_on_after_a_block_has_failed(method, block):
    run = optimise(staged(2), 30, limited(14), points=[0.5])
    block = run.tape.get_blocks()[block]
    setattr(block, method, lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run.reduced(run.new(0.5)), run.reduced.derivative()
    delattr(block, method)
    assert list(run.reduced.derivative().data[:3]) == run.found[-3:]


def test_dropped_fields_in_reference_cycles_do_not_pile_up():
    def model(steps, control, new):
        plain = new.__init__

        def in_a_cycle(self, value):
            plain(self, value)
            self.parts = (self,)

        new.__init__ = in_a_cycle
        return staged(2)(steps, control, new)

    # Each run of a block makes one more field, and a little garbage is left until it adds up.
    assert optimise(model, 40, limited(24, 4 * LARGE), 4 * LARGE, [0.5], is_traced=True).peak < 24 + 5 + 3


def test_steps_of_unequal_cost_are_solved_again_for_the_room_that_is_really_left():
    cost, counts = [30 if step % 9 == 4 else 1 for step in range(60)], np.zeros(60)
    schedule = ctr.checkpoint_schedule(60, tape=1, state=1, cost=cost, bound=17)
    run = optimise(staged(1), 60, lambda tape: tape.enable_checkpointing(schedule), points=[])
    for step, blocks in enumerate(run.tape.timesteps):
        block = blocks[-2 if step == 59 else -1]
        block.prepare_recompute_component = lambda *_, step=step: np.add.at(counts, step, 1)
    run.reduced(run.new(0.5))
    run.reduced.derivative()
    assert counts @ cost <= 1.01 * ctr.checkpoint_schedule(60, tape=1, state=1, cost=cost, bound=17 - 7).solution.cost


def test_ranks_with_fields_of_different_sizes_run_the_same_steps_and_each_keeps_the_bound():
    pytest.importorskip("mpi4py")
    command = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", sys.executable, "-m", "mpi4py", "-m"]
    # If a library has started MPI in this process, the real environment has variables under which mpirun refuses.
    subprocess.run([*command, "tests.ctr.simulation.two_ranks"], cwd=ROOT, env=os.environ, check=True, timeout=120)


def test_blocks_may_write_into_their_earlier_output_and_into_the_programs_field():
    class InPlace(Mix):
        def recompute_component(self, inputs, variable=None, *_):
            result = super().recompute_component(inputs)
            if variable is None:
                return result
            variable.saved_output.data[:] = variable.output.data[:] = result.data
            return variable.saved_output

    def model(steps, control, new):
        u, total = new(0.3), 0
        yield
        for step in steps:
            InPlace(u, u, control)
            total = total + Energy(u).result
            if step == 3:
                early = pyadjoint.Control(u)
            if step == 20:
                total = total + float(early.tape_value().data[0])
        yield total

    assert optimise(model, 30, limited(11)).found == optimise(model, 30).found


def test_a_tape_can_be_used_in_all_the_ways_of_a_plain_one():
    def results(limit):
        run = optimise(three_levels, 25, limit)
        reduced, control = run.reduced, run.reduced.controls[0]
        found = [reduced.derivative().data[0]]
        saved = run.tape.checkpoint_block_vars([control])
        found.append(float(reduced(run.new(0.2))))
        run.tape.restore_block_vars(saved)
        found.append(reduced.derivative().data[0])
        with pyadjoint.set_working_tape(run.tape):
            pyadjoint.continue_annotation()
            squared = pyadjoint.ReducedFunctional(reduced.functional**2, control)
            pyadjoint.pause_annotation()
        found += [float(squared(run.new(0.3))), squared.derivative().data[0]]
        squared.optimize_tape()
        found += [float(squared(run.new(0.4))), squared.derivative().data[0]]
        run.tape.clear_tape()
        assert type(run.tape) is pyadjoint.Tape
        return found

    assert results(limited(20)) == results(lambda _: None)


def test_a_tape_that_is_let_go_is_freed_without_the_collector(tape):
    with pyadjoint.set_working_tape() as inner:
        limit = weakref.ref(ctr.limit_tape(9 * FIELD))
        u = Field(0.3)
        for _ in inner.timestepper(iter(range(20))):
            Mix(u, u, u)
    gc.disable()
    del inner
    is_freed = limit() is None
    gc.enable()
    assert is_freed


def test_objects_that_the_loop_makes_anew_are_counted(tape):
    ctr.limit_tape(20 * FIELD)
    u = Field(0.3)
    with pytest.raises(ctr.InputError, match="for objects that the loop makes anew"):  # noqa: PT012
        for _ in tape.timestepper(iter(range(30))):
            before, u = u, Field(0)
            Mix(u, before, before)


def test_a_block_that_reads_what_it_did_not_declare_is_refused():
    run = optimise(staged(1), 30, limited(12))
    blocks = run.tape.get_blocks()
    blocks[20].prepare_evaluate_adj = lambda *_: blocks[28].get_outputs()[0].saved_output
    with pytest.raises(ctr.InputError, match="a block needs a Field of step 27 that was dropped"):
        run.reduced.derivative()


@pytest.mark.parametrize("limit", [limited(12), scheduled(20, 12)])
def test_a_hessian_is_refused(limit):
    run = optimise(staged(1), 20, limit)
    with pytest.raises(ctr.InputError, match="no tangents or Hessians"):
        run.reduced.hessian(run.new(1))


class Held(Field):
    def __init__(self, data):
        pyadjoint.OverloadedType.__init__(self)
        self.data, self.grid = data, GRID

    def _ad_create_checkpoint(self):
        return Held(self.make())


GRID = np.zeros(10**4)


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: np.zeros(100, np.float32), 400),
        (lambda: {"u": np.zeros(100), "p": [np.zeros(10), 1.0]}, 880),
        (lambda: memoryview(bytes(96)), 96),
        (lambda: pytest.importorskip("scipy.sparse").identity(100, format="csr"), 1604),
    ],
)
def test_arrays_are_found_wherever_a_field_keeps_them_and_a_shared_grid_is_not_counted(tape, make, size):
    limit, field = ctr.limit_tape("1MiB"), Held(make())
    field.make = make
    pyadjoint.Block().add_dependency(field)
    assert limit.peak == size


def test_a_field_whose_data_cannot_be_seen_needs_a_size(tape):
    field = Held(object())
    field.make = object
    ctr.limit_tape("1MiB")
    with pytest.raises(ctr.InputError, match="size: the arrays of a Held cannot be seen"):
        pyadjoint.Block().add_dependency(field)
    with pyadjoint.set_working_tape():
        limit = ctr.limit_tape("1MiB", size=lambda _: 1234)
        pyadjoint.Block().add_dependency(field)
    assert limit.peak == 1234


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["10%"], "bound: '10%' is not a size"),
        ([-1], "bound: -1 is negative"),
        ([None], "bound: None is not a number"),
        (["1GiB", 200], "tape: 200 is not a tape"),
    ],
)
def test_bad_input_is_refused_by_name(tape, arguments, message):
    with pytest.raises(ctr.InputError, match=message):
        ctr.limit_tape(*arguments)


def test_a_loop_whose_steps_are_not_marked_is_refused_before_it_takes_more(tape):
    limit, u = ctr.limit_tape(10 * FIELD), Field(0.3)
    with pytest.raises(ctr.InputError, match="timestepper marks the steps"):
        [Mix(u, u, u) for _ in range(30)]
    assert limit.peak == 10 * FIELD


def test_a_bounded_tape_takes_no_schedule(tape):
    ctr.limit_tape("1GiB")
    with pytest.raises(ctr.InputError, match="has a memory bound already"):
        scheduled(5, 5)(tape)


def test_the_bound_comes_before_the_first_block(tape):
    Energy(Field(1))
    with pytest.raises(ctr.InputError, match="before anything is taped"):
        ctr.limit_tape("1GiB")

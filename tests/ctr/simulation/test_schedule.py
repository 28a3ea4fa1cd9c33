"""Schedules, followed by an interpreter of the protocol and by pyadjoint."""

import random
import tracemalloc
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import ctr

pytestmark = pytest.mark.slow
protocol = pytest.importorskip("checkpoint_schedules")
pyadjoint = pytest.importorskip("pyadjoint")

from tests.ctr.simulation.protocol import follow, hrevolve, like_hrevolve, price_of  # noqa: E402


def random_loop(seed, **storage):
    """All steps equal, in a few runs of equal ones, or each its own."""
    rng = random.Random(seed)
    steps = rng.randint(1, 30)
    run = [steps, 7, 1][seed % 3]
    tape, state, cost = (np.repeat([rng.randint(1, most) for _ in range(steps)], run)[:steps] for most in (9, 4, 5))
    bound = max(tape) + max(state) + rng.randint(0, 25)
    return ctr.checkpoint_schedule(steps, tape=tape, state=state, cost=cost, bound=bound, **storage), tape, state, cost


@pytest.mark.parametrize("seed", range(24))
def test_the_actions_are_valid_and_take_the_predicted_memory_and_cost(seed):
    schedule, tape, state, cost = random_loop(seed)
    found = follow(schedule, tape, state)
    assert found.peak == schedule.solution.peak <= schedule.solution.bound
    assert cost @ found.runs == schedule.solution.cost


def random_disk(seed):
    rng = random.Random(-seed)
    prices = {name: rng.choice([0, 0.125, 0.25, 1]) for name in ("write", "read", "latency")}
    return prices | {"bound": rng.choice([None, rng.randint(0, 30)])}


@pytest.mark.parametrize("seed", range(36))
def test_the_actions_with_a_disk_are_valid_and_take_the_predicted_room_and_cost(seed):
    disk = random_disk(seed)
    schedule, tape, state, cost = random_loop(seed, disk=disk, gap=0.05, time_limit=0.5)
    found, solution = follow(schedule, tape, state), schedule.solution
    assert found.peak == solution.peak <= solution.bound
    assert found.disk_peak <= solution.disk_peak <= (np.inf if disk["bound"] is None else disk["bound"])
    paid = disk["write"] * sum(found.written) + disk["read"] * sum(found.read)
    paid += cost @ found.runs + disk["latency"] * len(found.written + found.read)
    assert solution.lower_bound <= paid <= solution.cost  # A tape that is read back at once is not written at all.


@pytest.mark.parametrize("on_disk", [None, 1, 4])
@pytest.mark.parametrize(("write", "read"), [(0.2, 0.2), (2, 2), (9, 1)])
@pytest.mark.parametrize(("steps", "in_memory", "tape"), [(70, 1, 1), (60, 2, 20), (85, 5, 4)])
def test_it_is_never_dearer_than_hrevolve_with_the_same_bytes_and_prices(steps, in_memory, tape, write, read, on_disk):
    case = steps, in_memory, on_disk, write, read
    ours = price_of(like_hrevolve(*case, tape, time_limit=2), write, read, tape)
    assert ours <= price_of(hrevolve(*case), write, read) + 1e-9


def test_beside_a_rate_the_cost_is_in_seconds():
    sizes = {"tape": "80MB", "state": "10MB", "bound": "100MB"}
    rated = ctr.checkpoint_schedule(
        50, **sizes, cost=0.5, disk={"write": "10MB/s", "read": "20MB/s", "latency": "250ms"}
    )
    plain = ctr.checkpoint_schedule(50, tape=8, state=1, bound=10, disk={"write": 2, "read": 1, "latency": 0.5})
    assert 2 * rated.solution.cost == plain.solution.cost
    assert rated.solution.disk_peak > 0


@pytest.mark.parametrize("seed", range(8))
def test_the_actions_are_valid_where_steps_and_snapshots_may_be_free(seed):
    tape, state, cost = np.random.default_rng(seed).integers([[1], [0], [0]], [[6], [3], [2]], (3, 14))
    schedule = ctr.checkpoint_schedule(14, tape=tape, state=state, cost=cost, bound=9)
    found = follow(schedule, tape, state)
    assert (found.peak <= 9, cost @ found.runs) == (True, schedule.solution.cost)


@pytest.mark.parametrize(("steps", "snapshots"), [(2, 1), (40, 1), (40, 3), (97, 6)])
def test_it_equals_the_published_schedules_where_those_are_optimal(steps, snapshots):
    def runs(schedule):
        return sum(len(action) for action in schedule if isinstance(action, protocol.Forward))

    one_tape_fits = ctr.checkpoint_schedule(steps, tape=100, state=1, bound=100 + snapshots)
    assert runs(one_tape_fits) == runs(protocol.Revolve(steps, snapshots))
    equal_sizes = ctr.checkpoint_schedule(steps, tape=1, state=1, bound=snapshots + 1)
    mixed = protocol.mixed.optimal_steps_mixed(steps, snapshots)
    assert runs(equal_sizes) == mixed


def test_one_snapshot_may_serve_more_stretches_than_python_has_stack():
    schedule = ctr.checkpoint_schedule(1500, tape=3, state=1, bound="min")
    found = follow(schedule, [3] * 1500, [1] * 1500)
    assert (found.peak, found.runs) == (4, list(range(1500, 1, -1)) + [1])  # noqa: RUF005


def test_a_billion_steps_are_streamed():
    schedule = ctr.checkpoint_schedule(10**9, tape="36MiB", state="8 MiB", bound="2GiB", gap=0.01)
    tracemalloc.start()
    turned = [action for action in islice(schedule, 3000) if isinstance(action, protocol.Reverse)]
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert turned[0].n1 == 10**9
    assert most < 5e6
    assert schedule.solution.peak <= 2**31 == schedule.solution.bound


def test_equal_values_for_each_step_are_one_loop_and_numbers_beside_sizes_are_bytes():
    schedule = ctr.checkpoint_schedule(50, tape=["1KiB"] * 25 + [1024] * 25, state=256, bound="10%")
    assert (len(schedule.solution.tree), schedule.solution.bound) == (2, 5120)
    assert schedule.solution.tree.units == {"memory": "B"}


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"steps": 0}, "steps: 0 is not a whole number"),
        ({"steps": 2.5}, "steps: 2.5 is not a whole number"),
        ({"tape": [1, 2]}, r"tape: it has 2 value\(s\) for 3 step"),
        ({"tape": "big"}, "tape: 'big' is not a size"),
        ({"state": [1, -1, 1]}, "state of step 1: -1 is negative"),
        ({"cost": "1s"}, "cost: '1s' is not a number"),
        ({"disk": "1GB/s"}, "cost: beside a rate or a latency, give the seconds"),
        ({"disk": {"read": 1}}, "field 'write': it is missing"),
        ({"copy": -1}, "field 'copy': -1 is negative"),
        ({"tape": "3MiB", "state": "1MiB", "bound": "2MiB"}, "no schedule fits in 2 MiB; the least that does is 4 MiB"),
    ],
)
def test_bad_input_is_refused_by_name(changed, message):
    with pytest.raises(ctr.InputError, match=message):
        ctr.checkpoint_schedule(**{"steps": 3, "tape": 3, "state": 1, "bound": 9, **changed})


class Field(pyadjoint.OverloadedType):
    """It is overwritten in place, as the functions of Firedrake are."""

    def __init__(self, value):
        super().__init__()
        self.value = value

    def _ad_create_checkpoint(self):
        return Field(self.value)

    def _ad_restore_at_checkpoint(self, checkpoint):
        return checkpoint


class Step(pyadjoint.Block):
    """u <- u + k sin(u), which counts its runs."""

    def __init__(self, field, rate, runs, number):
        super().__init__()
        self.runs, self.number = runs, number
        pyadjoint.get_working_tape().add_block(self)
        self.add_dependency(field)
        self.add_dependency(rate)
        field.value = self.recompute_component([field, rate]).value
        self.add_output(field.create_block_variable())

    def recompute_component(self, inputs, *_):
        self.runs[self.number] += 1
        return Field(inputs[0].value + float(inputs[1]) * np.sin(inputs[0].value))

    def evaluate_adj_component(self, inputs, adj_inputs, _, index, prepared=None):
        value, rate = inputs[0].value, float(inputs[1])
        return adj_inputs[0] * (np.sin(value) if index else 1 + rate * np.cos(value))


class Reading(pyadjoint.Block):
    def __init__(self, field):
        super().__init__()
        pyadjoint.get_working_tape().add_block(self)
        self.add_dependency(field)
        self.result = pyadjoint.AdjFloat(field.value)
        self.add_output(self.result.create_block_variable())

    def recompute_component(self, inputs, *_):
        return pyadjoint.AdjFloat(inputs[0].value)

    def evaluate_adj_component(self, inputs, adj_inputs, *_, **__):
        return adj_inputs[0]


def in_place(steps, start, rate, runs):
    field, total = Field(0.4), start
    for number in steps:
        Step(field, rate, runs, number)
        total = total * 0.9 + Reading(field).result ** 2
    return total


def two_levels(steps, start, rate, runs):
    """Each step reads the two states before it."""
    before = now = start
    for _ in steps:
        before, now = now, now + rate * before * (1 - now * now)
    return now * now


def results(model, steps, schedule):
    """Values and gradients at the taped controls, at others, at others twice over, and at the first again."""
    tape, runs, counts = pyadjoint.Tape(), Counter(), []
    with pyadjoint.set_working_tape(tape):
        pyadjoint.continue_annotation()
        if schedule:
            tape.enable_checkpointing(schedule)
        start, rate = pyadjoint.AdjFloat(0.3), pyadjoint.AdjFloat(0.02)
        controls = [pyadjoint.Control(start), pyadjoint.Control(rate)]
        functional = model(tape.timestepper(iter(range(steps))), start, rate, runs)
        pyadjoint.pause_annotation()
        reduced = pyadjoint.ReducedFunctional(functional, controls)
        found = [float(functional)]
        for points in [], [(0.5, 0.03)], [(0.1, 0.01), (0.7, 0.05)], [(0.3, 0.02)]:
            for point in points:
                runs.clear()
                found.append(float(reduced([pyadjoint.AdjFloat(value) for value in point])))
            found += map(float, reduced.derivative())
            counts.append([runs[step] for step in range(steps)])
    return found, counts


@pytest.mark.parametrize("model", [in_place, two_levels])
@pytest.mark.parametrize("seed", range(12))
def test_pyadjoint_gives_the_plain_tapes_gradients_also_at_new_controls(model, seed):
    schedule, _, _, cost = random_loop(seed)
    found, counts = results(model, schedule.max_n, schedule)
    assert found == pytest.approx(results(model, schedule.max_n, None)[0], rel=1e-12)
    assert 0 not in found
    if model is in_place:
        assert [cost @ runs for runs in counts] == [schedule.solution.cost] * 4

"""`ctr.checkpoint_schedule` beside `checkpoint_schedules.HRevolve` on 2,000 steps, with the same bytes and prices."""

from time import process_time

import pytest

from tests.ctr.simulation.protocol import hrevolve, like_hrevolve, price_of

STEPS = 2000
AMPLE = 40
"""Slots on the disk. H-Revolve's time grows with them, so for a disk of any size it gets more than it uses."""


def made(make, *case, **options):
    """The seconds until the last action, and the cost in steps."""
    start = process_time()
    cost = price_of(make(*case, **options), *case[-2:], **options)
    return process_time() - start, cost


@pytest.mark.benchmark(group="H-Revolve")
@pytest.mark.parametrize(
    ("tape", "in_memory", "on_disk", "price"), [(1, 10, None, 10), (4, 10, 5, 2), (20, 3, 10, 2), (20, 6, None, 20)]
)
def test_it_is_never_dearer_and_is_made_twenty_times_as_fast(benchmark, tape, in_memory, on_disk, price):
    like_hrevolve(STEPS // 2, in_memory, on_disk, price, price, tape)  # It loads the compiled kernels.
    seconds, cost = benchmark.pedantic(made, (like_hrevolve, STEPS, in_memory, on_disk, price, price), {"tape": tape})
    their_seconds, their_cost = made(hrevolve, STEPS, in_memory, on_disk or AMPLE, price, price)
    share, gain = (cost - STEPS) / (their_cost - STEPS), their_seconds / seconds
    benchmark.extra_info.update(share=share, gain=gain)
    print(f"\n| {tape} | {in_memory} | {on_disk} | {price} | {share:.2f} | {seconds:.2f} | {their_seconds:.1f} |")
    assert cost <= their_cost
    assert gain >= 20

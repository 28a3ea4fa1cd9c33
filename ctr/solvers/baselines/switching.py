"""Switching one call between split and joint in O(log n), whatever the tree's depth or width.

The stack at each tape segment is a prefix sum over the tour: a segment raises it by its size, and on leaving a joint
call it falls to just that call's checkpoint. A switch changes the fall after the call and after the nearest joint
call around it, and nothing else. Both are found and changed in segment trees.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ctr._base.jit import inlined, jitable


class StackProfile(NamedTuple):
    """The stack along the tour, under the scheme as it stands."""

    call: Any
    """By event, as are `tape` and `overhead`."""
    enter: Any
    leave: Any
    tape: Any
    overhead: Any
    checkpoint: Any
    rise: Any
    """Segment tree over the events: how far the stack rises across the range."""
    high: Any
    """The same: the most memory in use inside the range, above the stack at its start."""
    joint_leave: Any
    """Segment tree over the calls: the latest event that leaves a joint call of the range, or 0."""


def switch_in_turn(
    state: StackProfile, order: Any, run_cost: Any, to_joint: bool, hold: bool, bound: int, allowance: int, halt: Any
) -> bool:
    """From the scheme in `joint_leave`, make calls joint until the scheme fits, or split wherever it then fits.

    A call that is joint after its turn stays so. The pass gives up once those cost as much as the `allowance`.
    """
    _fill(state, hold)
    for call in order:
        if halt[0] or (to_joint and state.high[1] <= bound):
            break
        _switch(state, call, to_joint, hold)
        if not to_joint and state.high[1] <= bound:
            continue
        if not to_joint:
            _switch(state, call, True, hold)
        allowance -= run_cost[call]
        if allowance <= 0:
            return False
    return state.high[1] <= bound


@jitable
def _fill(state: StackProfile, hold: bool) -> None:
    """Build the segment trees in linear time. Meanwhile `high` holds the stack after each event."""
    rise, high, leaves = state.rise, state.high, state.joint_leave
    first_leaf, first_call, stack = len(rise) // 2, len(leaves) // 2, 0
    for event in range(1, len(state.tape)):
        rise[first_leaf + event] = state.tape[event]
        call = state.call[event - 1]
        if leaves[first_call + call] == event - 1 > 0:
            rise[first_leaf + event] += high[first_leaf + state.enter[call]] + state.checkpoint[call] - stack
        elif leaves[first_call + call] and hold:
            rise[first_leaf + event] += state.checkpoint[call]
        stack += rise[first_leaf + event]
        high[first_leaf + event] = stack
    for event in range(len(state.tape)):
        high[first_leaf + event] = rise[first_leaf + event] + state.overhead[event]
    for node in range(first_leaf - 1, 0, -1):
        _combine(state, node)
    for node in range(first_call - 1, 0, -1):
        leaves[node] = max(leaves[2 * node], leaves[2 * node + 1])


@jitable
def _switch(state: StackProfile, call: int, joint: bool, hold: bool) -> None:
    """Afterwards all three segment trees describe the new scheme, so high[1] is its peak."""
    leaves = state.joint_leave
    node = len(leaves) // 2 + call
    leaves[node] = state.leave[call] if joint else 0
    while node > 1:
        node //= 2
        latest = max(leaves[2 * node], leaves[2 * node + 1])
        if latest == leaves[node]:
            break
        leaves[node] = latest
    if hold:
        _set_rise(state, state.enter[call] + 1, state.checkpoint[call] if joint else 0)
    _set_rise(state, state.leave[call] + 1, _fall(state, call) if joint else 0)
    around = _joint_around(state, call)
    if around:
        _set_rise(state, state.leave[around] + 1, _fall(state, around))


@inlined
def _joint_around(state: StackProfile, call: int) -> int:
    """The last joint call before this one that is left after it, or 0."""
    leaves, first_leaf = state.joint_leave, len(state.joint_leave) // 2
    node = first_leaf + call
    while node > 1 and not (node % 2 and leaves[node - 1] > state.leave[call]):
        node //= 2
    if node == 1:
        return 0
    node -= 1
    while node < first_leaf:
        node = 2 * node + 1 if leaves[2 * node + 1] > state.leave[call] else 2 * node
    return node - first_leaf


@inlined
def _fall(state: StackProfile, call: int) -> int:
    """The change that turns all that the call's inside put on the stack into its checkpoint."""
    first_leaf = len(state.rise) // 2
    low, high = first_leaf + state.enter[call] + 1, first_leaf + state.leave[call] + 1
    change = state.checkpoint[call]
    while low < high:
        if low % 2:
            change -= state.rise[low]
        if high % 2:
            change -= state.rise[high - 1]
        low, high = (low + 1) // 2, high // 2
    return change


@inlined
def _set_rise(state: StackProfile, event: int, beyond_tape: int) -> None:
    rise, high = state.rise, state.high
    node = len(rise) // 2 + event
    rise[node] = state.tape[event] + beyond_tape
    high[node] = rise[node] + state.overhead[event]
    while node > 1:
        node //= 2
        _combine(state, node)


@inlined
def _combine(state: StackProfile, node: int) -> None:
    rise, high = state.rise, state.high
    rise[node] = rise[2 * node] + rise[2 * node + 1]
    high[node] = max(high[2 * node], rise[2 * node] + high[2 * node + 1])

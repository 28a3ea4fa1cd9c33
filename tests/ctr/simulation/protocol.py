"""An interpreter of the protocol of `checkpoint_schedules`, and its H-Revolve in our terms."""

from collections import Counter
from types import SimpleNamespace

import checkpoint_schedules as protocol

import ctr

RAM, DISK, WORK = protocol.StorageType.RAM, protocol.StorageType.DISK, protocol.StorageType.WORK


def follow(schedule, tape, state):
    """Checks that each action has what it needs. Gives the most that is stored, how often each step is run, and the
    sizes that are written to the disk and read from it.

    As in tlm_adjoint, a reversed step has at most one read, and the step that is reversed next is never stored.
    """
    may_read, written, read, disk_peak = False, [], [], 0
    steps, stored, runs, peak = schedule.max_n, {RAM: {}, DISK: {}}, Counter(), 0
    at, reach, to_reverse, taped, has_turned = 0, steps, steps, None, False
    for action in schedule:
        assert not schedule.is_exhausted or isinstance(action, protocol.EndReverse)
        match action:
            case protocol.Forward(n0=first, n1=end):
                assert at == first < end <= min(reach, to_reverse)
                runs.update(action)
                at, taped = end, first if action.write_adj_deps and action.storage != RAM else None
                if action.storage != WORK:
                    assert schedule.uses_storage_type(action.storage)
                    assert all(first not in each for each in stored.values())
                    assert first < to_reverse - 1
                    assert action.write_ics != action.write_adj_deps
                    assert action.write_ics or end == first + 1
                    size = (state if action.write_ics else tape)[first]
                    stored[action.storage][first] = action.write_ics, end, size
                    written += [size] * (action.storage == DISK)
            case protocol.Copy(n=step) | protocol.Move(n=step):
                assert (action.to_storage, may_read) == (WORK, True)
                may_read, place = False, stored[action.from_storage]
                is_snapshot, reach, size = place.pop(step) if isinstance(action, protocol.Move) else place[step]
                at, taped = (step, None) if is_snapshot else (None, step)
                read += [size] * (action.from_storage == DISK)
            case protocol.Reverse():
                assert has_turned
                assert (action.n1, action.n0) == (to_reverse, to_reverse - 1) == (taped + 1, taped)
                to_reverse, at, taped, may_read = action.n0, None, None, True
            case protocol.EndForward():
                assert (at, has_turned) == (steps, False)
                has_turned = True
        assert at in (None, schedule.n)
        assert schedule.r == steps - to_reverse
        in_memory, on_disk = (sum(size for *_, size in stored[place].values()) for place in (RAM, DISK))
        peak, disk_peak = max(peak, in_memory + (0 if taped is None else tape[taped])), max(disk_peak, on_disk)
    assert isinstance(action, protocol.EndReverse)
    assert (to_reverse, stored, schedule.is_exhausted) == (0, {RAM: {}, DISK: {}}, True)
    runs = [runs[step] for step in range(steps)]
    return SimpleNamespace(peak=peak, runs=runs, disk_peak=disk_peak, written=written, read=read)


def like_hrevolve(steps, in_memory, on_disk, write, read, tape, **options):
    """Ours with the same bytes and prices. A snapshot takes 1, and `on_disk` is None for a disk of any size."""
    disk = {"write": write, "read": read, "bound": on_disk}
    return ctr.checkpoint_schedule(steps, tape=tape, state=1, bound=tape + in_memory, disk=disk, **options)


def hrevolve(steps, in_memory, on_disk, write, read):
    return protocol.HRevolve(steps, in_memory, steps if on_disk is None else on_disk, wd=write, rd=read)


def price_of(schedule, write, read, tape=1):
    """In steps, from the actions alone."""
    cost, sizes = 0, {}
    for action in schedule:
        if isinstance(action, protocol.Forward):
            cost += len(action)
            if action.storage == DISK:
                sizes[action.n0] = 1 if action.write_ics else tape
                cost += write * sizes[action.n0]
        elif isinstance(action, protocol.Copy | protocol.Move) and action.from_storage == DISK:
            cost += read * sizes[action.n]
    return cost

"""What can be learnt from Devito's `CheckpointOperator`s. Devito is imported only if they are its own."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr.revolver.stacks import Arrays


def _is_devito(operator: Any) -> bool:
    devito = sys.modules.get("devito")
    return devito is not None and isinstance(operator, devito.CheckpointOperator)


def _arrays(operator: Any, functions: Any) -> dict[Any, NDArray[Any]]:
    """Give the array that stands for each of the kernel's functions in this operator's calls."""
    passed = {function: getattr(operator.args.get(function.name), "_obj", None) for function in functions}
    return {function: np.asarray(each.underlying_array) for function, each in passed.items() if each is not None}


def _overlaps(array: NDArray[Any], others: Arrays) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


def _levels(kernel: Any, function: Any) -> list[int] | None:
    """List the time levels, relative to the step's, at which a kernel reads a function with a rolling buffer."""
    from devito.ir.iet import FindSymbols

    bodies = [kernel, *(each.root for each in kernel._func_table.values() if each.root is not None)]
    accesses = [each for body in bodies for each in FindSymbols("indexeds").visit(body)]
    times = [each.indices[0] for each in accesses if each.function.name == function.name]
    if not times or not all(getattr(time, "is_Modulo", False) for time in times):
        return None
    offsets = {time.offset - time.root for time in times}
    return sorted(map(int, offsets)) if all(offset.is_Integer for offset in offsets) else None


def arrays_read(forward: Any, reverse: Any, state: Arrays) -> Callable[[int], Arrays] | None:
    """Return a function that gives what the reverse operator reads of a forward step, or None if that is unknown."""
    if not (_is_devito(forward) and _is_devito(reverse)):
        return None
    written = [*_arrays(forward, forward.op.writes).values(), *state]
    inputs = [*_arrays(forward, forward.op.reads).values(), *written]
    if any(_overlaps(array, inputs) for array in _arrays(reverse, reverse.op.writes).values()):
        return None
    read = {function: each for function, each in _arrays(reverse, reverse.op.reads).items() if _overlaps(each, written)}
    parts = [(array, _levels(reverse.op, function)) for function, array in read.items()]
    if type(reverse).apply is not sys.modules["devito"].CheckpointOperator.apply:
        # A subclass may look at the fields in Python too, so all their levels are kept.
        fields = [each for each in _arrays(forward, forward.op.writes).values() if _overlaps(each, state)]
        parts = [*((each, None) for each in fields), *(part for part in parts if not _overlaps(part[0], fields))]

    def reads(step: int) -> Arrays:
        time, found = step + reverse.start_offset, list[NDArray[Any]]()
        for array, levels in parts:
            found += [array] if levels is None else [array[(time + level) % len(array)] for level in levels]
        return found

    return reads


def of_all_ranks(operator: Any, value: Any) -> list[Any]:
    """Give this value as each MPI rank of the operator's grid has it."""
    grid = operator.args.grid if _is_devito(operator) else None
    return grid.distributor.comm.allgather(value) if grid is not None and grid.distributor.is_parallel else [value]

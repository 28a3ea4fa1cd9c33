"""Equal subtrees, which a solver need only treat once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctr._base.jit import inlined
from ctr._base.kernels import run_kernel
from ctr.model.arrays import Shape, Ticks

_PRIME, _FACTOR = 2**40 - 87, 5_771_807
"""Of the hash. Their product is below 2^63, so it is the same in Python and in machine code."""


def find_twins(shape: Shape, by_call: list[Ticks | None], by_segment: list[Ticks | None]) -> NDArray[np.int64]:
    """Find for each call the last call whose subtree has the same numbers in all of these columns."""
    calls = len(shape.parent)
    of_calls, of_segments = _varying(by_call), _varying(by_segment)
    # A call's record has its own numbers, and then for each segment that one's and the twin of the callee before it.
    width = len(of_segments) + 1
    start = np.arange(calls + 1) * len(of_calls) + shape.first_segment.astype(np.int64) * width
    records = np.zeros(start[-1], np.result_type(np.int64, *of_calls, *of_segments))
    at = np.repeat(np.arange(1, calls + 1) * len(of_calls), np.diff(shape.first_segment))
    at += np.arange(len(at)) * width
    for places, columns in (start[:-1], of_calls), (at + 1, of_segments):
        for offset, column in enumerate(columns):
            records[places + offset] = column
    twin, table = np.zeros(calls, np.int64), np.zeros(2 * calls + 1, np.int64)
    run_kernel(_find, calls, records, start, at[shape.segment_after], table, twin)
    return twin


def _varying(columns: list[Ticks | None]) -> list[Ticks]:
    return [column for column in columns if column is not None and (column != column[0]).any()]


def _find(records: Any, start: Any, in_caller: Any, table: Any, twin: Any) -> None:
    for call in range(len(twin) - 1, 0, -1):
        records[in_caller[call]] = twin[call] = first_equal(records, start, call, table)


@inlined
def first_equal(records: Any, start: Any, record: int, table: Any) -> int:
    """Look a record up in a hash table, and enter it if it is new. Record r runs from start[r] to start[r + 1].

    An entry carries its hash above its record's number, so that few probes have to look at the records.
    """
    key, count, length = 1, len(start), start[record + 1] - start[record]
    for place in range(start[record], start[record + 1]):
        key = (key + records[place] % _PRIME) % _PRIME * _FACTOR % _PRIME
    key %= 2**62 // count
    slot = key % len(table)
    while table[slot]:
        other, offset = table[slot] % count, 0
        if table[slot] // count == key and start[other + 1] - start[other] == length:
            while offset < length and records[start[other] + offset] == records[start[record] + offset]:
                offset += 1
            if offset == length:
                return other
        slot = (slot + 1) % len(table)
    table[slot] = key * count + record
    return record

"""A scheme for a loop of equal steps as a table, whose length follows the snapshots and not the steps."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctr.api.solution import Solution
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.fold import Algebra, Stored, fold
from ctr.model.scheme.parts import Call
from ctr.model.tree import CallTree

ALL = 2**31 - 1


class TableRow(NamedTuple):
    """Equal stretches in a row. Places are counted back from the last step that is still to be reversed.

    Steps are taped until `begin` are left. Then come stretches of `length` until `end` are left, and the row `rest`.
    Each stretch is reversed by the row `inner`.

    If `begin` is ALL, there is one stretch up to `end`, and this same row reverses it while it is longer than `length`.
    """

    begin: Any
    length: Any
    end: Any
    inner: Any
    rest: Any


LAST = 0
"""The row that tapes all steps but the last, which is reversed as soon as it has run."""


class _Piece(NamedTuple):
    row: int
    steps: int
    restores: int
    held: NDArray[np.int64]
    peak: NDArray[np.int64]


class _Tabulating(Algebra[_Piece]):
    """Sizes are vectors, with an entry for each buffer."""

    def __init__(self, tree: CallTree, state: NDArray[np.int64], tape: NDArray[np.int64]) -> None:
        super().__init__(tree)
        self.rows, self._numbers = [TableRow(1, 0, 1, LAST, LAST)], dict[TableRow, int]()
        self._state, self._tape = state, tape

    def _number(self, row: TableRow) -> int:
        if row not in self._numbers:
            self._numbers[row] = len(self.rows)
            self.rows.append(row)
        return self._numbers[row]

    def _before(self, later: _Piece, first: _Piece) -> _Piece:
        rows, number = [], first.row
        while number != LAST:
            rows.append(self.rows[number])
            number = rows[-1].rest
        number = later.row
        for row in reversed(rows):
            number = self._number(row._replace(begin=row.begin + later.steps, end=row.end + later.steps, rest=number))
        sizes = first.held + later.held, np.maximum(first.peak, first.held + later.peak)
        return _Piece(number, first.steps + later.steps, first.restores + later.restores, *sizes)

    def segment(self, call: int, segment: int, is_spilled: bool) -> _Piece:
        steps = int(call != 0)
        return _Piece(LAST, steps, 0, steps * self._tape, steps * self._tape)

    def in_turn(self, values: list[_Piece]) -> _Piece:
        return reduce(self._before, reversed(values))

    def times(self, unit: _Piece, count: int) -> _Piece:
        row, steps = self.rows[unit.row], unit.steps * count
        if unit.row != LAST and (row.begin, row.end) != (unit.steps, 0):
            return self.in_turn([unit] * count)
        number = LAST if unit.row == LAST else self._number(row._replace(begin=steps))
        return _Piece(number, steps, unit.restores * count, unit.held * count, unit.held * (count - 1) + unit.peak)

    def checkpoint(self, stored: Stored, inside: _Piece) -> _Piece:
        number = self._number(TableRow(inside.steps, inside.steps, 0, inside.row, LAST))
        return _Piece(number, inside.steps, inside.restores + 1, self._state, np.maximum(self._state, inside.peak))

    def restarts(self, stored: Stored, after: _Piece, unit: _Piece, count: int) -> _Piece:
        inside = _Piece(
            self._number(TableRow(ALL, after.steps, unit.steps, after.row, unit.row)),
            after.steps + (count - 1) * unit.steps,
            after.restores + (count - 1) * (unit.restores + 1),
            self._state + unit.held,
            np.maximum(after.peak, self._state + unit.peak),
        )
        return self.in_turn([self.checkpoint(stored, inside), unit])


class SchemeTable(NamedTuple):
    rows: NDArray[np.int32]
    first: int
    restores: int
    """How often the reversal goes back to a snapshot."""
    heights: list[int]
    """The most that each buffer holds."""


def tabulate(solution: Solution, state: list[int], tape: list[int]) -> SchemeTable:
    """`state` and `tape` say what a snapshot and a step's tape take of each buffer."""
    assert solution.choice
    root = as_parts(solution.tree, solution.choice)
    assert isinstance(root, Call)
    algebra = _Tabulating(solution.tree, np.array(state, np.int64), np.array(tape, np.int64))
    whole = fold(root, algebra)
    # At every peak, the topmost tape is that of a step that is reversed at once, and so lies outside the buffers.
    return SchemeTable(np.array(algebra.rows, np.int32), whole.row, whole.restores, (whole.peak - tape).tolist())

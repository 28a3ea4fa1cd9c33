"""What the steps of a tape read and write, and how large that is, found while they are taped."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

from pyadjoint import Block
from pyadjoint.block_variable import BlockVariable

from ctr._base.errors import InputError
from ctr.simulation.pyadjoint.changes import Changes
from ctr.simulation.pyadjoint.fields import checksum, variables_in
from ctr.simulation.pyadjoint.store import INPUT, Store, StoredValue

Measure = Callable[[Any, Any], int]
"""The size of a checkpoint, given the object of which it is a copy."""
CONSTANT_FROM = 4
"""What the first step made, with the set-up, is taken for a constant if this step or a later one still reads it."""


class TapeSteps:
    def __init__(self, store: Store, measure: Measure) -> None:
        self.blocks: list[list[Block]] = []
        self.values: dict[BlockVariable, StoredValue] = {}
        """Numbers are left out, and never dropped."""
        self.tape: list[int] = []
        """For each step, the size of what it makes."""
        self.state = [0]
        """For each step, the size of what it takes over from earlier ones."""
        self.largest = 0
        self.retained = 0
        """The size of the objects that the loop made. Blocks refer to them, so they are never freed."""
        self.changes = Changes()
        self._store, self._measure = store, measure
        self._sizes: dict[int, int] = {}
        """By the id of an object of the program."""
        self._single: set[StoredValue] = set()
        """Each is the only value so far of an object that the first step did not have."""
        self._idle_inputs: list[StoredValue] = []
        self._lent: dict[StoredValue, int] = {}
        self._touched: set[StoredValue] = set()
        self._new_inputs: list[StoredValue] = []

    def __len__(self) -> int:
        return len(self.blocks)

    def read(self, variable: BlockVariable) -> None:
        """A block of the running step depends on it, and pyadjoint has just saved it."""
        if value := self._value(variable):
            self.changes.read(value, len(self))
            self._read(value)

    def written(self, variable: BlockVariable) -> None:
        if value := self._value(variable):
            self.changes.written(value)
            # A part of a mixed function is read before this, to be merged into the whole, and was taken for an input.
            self._store.forget(value)
            value.made = value.last_read = len(self)
            value.size, value.is_pinned = 0, False
            self._touched.add(value)

    def end(self, blocks: list[Block]) -> None:
        """The running step is over, and consists of these blocks."""
        step, store = len(self), self._store
        made = [value for value in self._touched if value.made == step]
        for value in made:
            self._count(value)
            if not value.is_held and not value.size and value.variable.checkpoint is None:
                output = value.variable.output
                value.size = self._sizes[id(output)] = self._sizes[id(output)] or self._measure(output, None)
            if value in self._single:
                self.retained += value.size
        self.blocks.append(blocks)
        self.tape.append(sum(value.size for value in made))
        self.state.append(0)
        inputs = [value for value in self._touched if value.made == INPUT and value in self._single]
        self._idle_inputs += inputs
        self._count_abandoned(inputs)

        # A program that makes new objects in each step leaves all of them current. Should one be read after all,
        # pyadjoint saves it again.
        earlier = store.protected | self._touched
        current = [each for each in earlier if each in self._touched or each not in self._single or each.sources]
        current = [each for each in current if each.made != INPUT and each.is_current]
        store.protected = {*current, *(source for each in current for source in each.sources)}
        for value in earlier:
            if value not in store.protected and value.made != INPUT and value.is_current:
                self.changes.remember(value)
            store.place(value)
        self._touched = set()

    def count_values(self) -> None:
        """After the first step: let each value count as one, whatever was measured."""
        for value in self.values.values():
            self._store.forget(value)
            value.size = min(value.size, 1)
            self._store.hold(value)
        self._sizes = {each: min(size, 1) for each, size in self._sizes.items()}
        self.tape, self.largest = [sum(value.size for value in self.values.values() if value.made == 0)], 1

    def unprotect(self) -> None:
        values, self._store.protected = self._store.protected, set()
        for value in values:
            self._store.place(value)

    @property
    def is_lending(self) -> bool:
        return bool(self._lent)

    def lend_inputs(self) -> None:
        """Drop the copies of the data that single steps read, so that pyadjoint reads the program's own objects."""
        latest = len(self) - 1
        idle, self._idle_inputs = self._idle_inputs, [each for each in self._idle_inputs if each.last_read == latest]
        for value in idle:
            copy, output = value.variable.checkpoint, value.variable.output
            if value.last_read == latest or copy is None or not value.is_current:
                continue
            if (found := checksum(copy, output)) is not None and found == checksum(output, copy):
                self._lent[value] = checksum(output) or 0
                del copy
                self._store.erase(value)

    def check_lent(self, values: Iterable[StoredValue] | None = None) -> None:
        for value in list(self._lent if values is None else values):
            if values is None and value.variable.checkpoint is not None:  # It is a control, and has a new value.
                del self._lent[value]
                self._store.hold(value)
            elif self._lent[value] != (checksum(value.variable.output) or 0):
                raise InputError(
                    f"a {type(value.variable.output).__name__} that step {value.last_read} read has been changed "
                    "since, and the bound had no room for a copy of it; leave it unchanged, or raise the bound"
                )

    def _count_abandoned(self, inputs: list[StoredValue]) -> None:
        """Data that the loop loads into a new object for each step is kept alive by the tape alone."""
        for value in self._new_inputs:
            # One reference is the block variable's, and one is the argument.
            if value not in self._touched and sys.getrefcount(value.variable.output) <= 2:
                self.retained += value.size
        self._new_inputs = inputs

    def _value(self, variable: BlockVariable) -> StoredValue | None:
        if isinstance(variable.output, Number):
            return None
        if variable not in self.values:
            value = self.values[variable] = StoredValue(variable, INPUT, INPUT)
            if id(variable.output) not in self._sizes:
                self._sizes[id(variable.output)] = 0
                if self.blocks:
                    self._single.add(value)
        return self.values[variable]

    def _read(self, value: StoredValue) -> None:
        step, store = len(self), self._store
        if value in self._lent:
            self.check_lent([value])
            del self._lent[value]
        self._count(value)
        self._touched.add(value)
        store.protected.add(value)
        if value.made == INPUT:
            store.pin(value)
        elif not value.is_pinned:
            for later in range(value.last_read + 1, step + 1):
                self.state[later] += value.size
            if value.made == 0 and step >= CONSTANT_FROM:
                store.pin(value)
                self.state[1:] = [size - value.size for size in self.state[1:]]
                self.tape[0] -= value.size
        value.last_read = step
        for source in value.sources:
            self._read(source)

    def _count(self, value: StoredValue) -> None:
        checkpoint, output = value.variable.checkpoint, value.variable.output
        if value.is_held or checkpoint is None:
            return
        referred = variables_in(checkpoint)
        sources = [self.values[each] for each in referred if each in self.values]
        for source in sources:
            self._count(source)
        value.sources = tuple(each for source in sources for each in source.sources or [source])
        if referred or (checkpoint is output and value.made == INPUT):
            value.is_pinned = True
        elif not value.size:
            value.size = self._measure(checkpoint, None if checkpoint is output else output)
            self._sizes[id(output)] = value.size
            self.largest = max(self.largest, value.size)
        self._store.hold(value)

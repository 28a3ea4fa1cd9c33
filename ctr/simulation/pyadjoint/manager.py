"""In place of pyadjoint's checkpoint manager: it tapes, evaluates and reverses the steps within a bound."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyadjoint import Block, OverloadedType, stop_annotating
from pyadjoint.block_variable import BlockVariable

from ctr._base.errors import InputError
from ctr.simulation.pyadjoint.budget import Budget
from ctr.simulation.pyadjoint.garbage import Collector
from ctr.simulation.pyadjoint.planner import Planner
from ctr.simulation.pyadjoint.steps import TapeSteps
from ctr.simulation.pyadjoint.store import Store


class Manager:
    """It does not refer to its tape, so that a tape that is let go is freed at once."""

    def __init__(self, blocks: Any, progress_bar: Any, budget: Budget, collector: Collector) -> None:
        self.progress_bar = progress_bar
        self.controls: list[BlockVariable] = []
        """Those of the derivative that is being taken."""
        self.runs = 0
        """How often a step has been run, from the latest evaluation of the functional or else from the taping on."""
        self._blocks, self._seen_blocks = blocks, 0
        self._budget, self._collector = budget, collector
        self._store = Store(self._restore, collector, budget.disk)
        self._steps = TapeSteps(self._store, budget.measure)
        self._planner = Planner(self._store, self._steps, budget)
        self._given: set[BlockVariable] = set()
        """The controls of the latest evaluation. Blocks that make them are not run."""
        self._has_numbers = True
        """Whether the numbers on the tape, which are never dropped, are those of the present controls."""
        self._being_made: list[BlockVariable] = []
        self._is_taping, self._is_evaluating = True, False
        self._store.taped.add(0)
        blocks.append_step()

    @property
    def steps(self) -> int:
        return len(self._steps)

    @property
    def peak(self) -> int:
        """The most bytes that the tape's values have taken."""
        return self._planner.peak

    @property
    def disk_peak(self) -> int:
        return self._budget.disk.peak if self._budget.disk else 0

    def __repr__(self) -> str:
        return f"<Limit on {self.steps:,} steps: peak {self.peak:,}, {self.runs:,} runs>"

    def read(self, variable: BlockVariable) -> None:
        self._steps.read(variable)
        if self._is_taping:
            self._planner.within_step()

    def written(self, variable: BlockVariable) -> None:
        self._steps.written(variable)

    def end_timestep(self, _: int) -> None:
        step = self._end_step()
        self._blocks.append_step()
        if self._is_taping:
            self._store.add_anchor(step + 1)
            self._store.taped.add(step + 1)
            self._planner.after_step()
        self._collector.before_step(self._budget.bound)

    def end_taping(self) -> None:
        """Blocks that are taped later still become a step, and the next gradient then starts from the inputs."""
        has_open_step = len(self._blocks) > self._seen_blocks or not self._steps
        if has_open_step:
            self._end_step()
        if self._is_taping or self._planner.length != self.steps:
            self._steps.unprotect()
            self._store.release_from(self.steps if self._is_taping else 0)
            self._has_numbers, self._is_taping = self._is_taping, False
            self._planner.after_taping()

    def recompute(self, functional: OverloadedType | None = None) -> None:
        self.end_taping()
        self._steps.check_lent()
        outputs = (each for step in self._steps.blocks for block in step for each in block.get_outputs())
        self._given = {each for each in outputs if each.is_control}
        for variable in (*self._given, *([functional.block_variable] if functional is not None else [])):
            if value := self._steps.values.get(variable):
                self._store.pin(value)
                self._store.hold(value)
        self._store.release_from(0)
        self.runs, self._has_numbers = 0, False
        self._planner.begin([each for each in self._steps.values if each.is_control])
        with self._evaluating():
            for _ in self.progress_bar("Evaluating Functional", max=self.steps).iter(self._tape_last(self.steps)):
                pass

    def evaluate_adj(self, last_block: int, markings: bool) -> None:
        if last_block:
            raise InputError("under a memory bound, the adjoint is evaluated down to the first block only")
        self.end_taping()
        self._steps.check_lent()
        self._planner.before_adjoint(self.controls)
        controls = set(self.controls)
        with self._evaluating():
            for step in self.progress_bar("Evaluating Adjoint").iter(range(self.steps - 1, -1, -1)):
                for _ in self._tape_last(step + 1):
                    pass
                self._store.fetch(step)
                self._planner.note_peak()
                self._reverse(step, controls, markings)

    def use_blocks(self, blocks: Any, needless: set[Block]) -> None:
        """After some have been taken off the tape."""
        self._steps.blocks = [[block for block in step if block not in needless] for step in self._steps.blocks]
        self._blocks, self._seen_blocks = blocks, len(blocks)

    def forget_values(self) -> None:
        """Drop all that can be made again from the inputs."""
        self._has_numbers = False
        for value in self._steps.values.values():
            self._store.hold(value)
        self._store.release_from(0)
        for value in self._steps.values.values():
            self._store.place(value)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        self._is_evaluating = True
        try:
            with stop_annotating(), self._collector.frequently():
                yield
        except BaseException:
            # A line search may go on after a solver has failed. What the step has left is of no use then.
            if not self._is_taping:
                self.forget_values()
            raise
        finally:
            self._is_evaluating = False

    def _end_step(self) -> int:
        self._steps.end(self._blocks[self._seen_blocks :])
        self._seen_blocks = len(self._blocks)
        self._count_run()
        return self.steps - 1

    def _count_run(self) -> None:
        self.runs += 1
        self._collector.after_step()

    def _tape_last(self, end: int) -> Iterator[None]:
        """Run on from the last anchor until the step before `end` is taped. It yields after each step."""
        while end - 1 not in self._store.taped:
            first, stop, is_taped, is_for_disk = self._planner.next_run(end)
            self._store.fetch(first)
            for step in range(first, stop):
                self._run(step, is_taped, keeps_anchor=is_taped or step == first)
                if step == first:
                    self._store.move(step, is_for_disk)
                yield
            self._store.release_from(end)
        self._has_numbers = True

    def _run(self, step: int, is_taped: bool, keeps_anchor: bool) -> None:
        store, values = self._store, self._steps.values
        if is_taped:
            store.taped.add(step)
        made = []
        self._collector.before_step(self._budget.bound)
        for block in self._steps.blocks[step]:
            outputs = block.get_outputs()
            fields = [values[each] for each in outputs if each in values]
            if fields or not outputs or not self._has_numbers:
                self._recompute(block)
            made += fields
        for value in made:
            store.remade(value)
        self._planner.note_peak()
        store.add_anchor(step + 1)
        for value in made:
            store.place(value)
        if not keeps_anchor:
            store.release(step)
        self._count_run()

    def _recompute(self, block: Block) -> None:
        """pyadjoint skips the block of a control. That is right only if the control was given a value of its own."""
        wrong = [each for each in block.get_outputs() if each.is_control != (each in self._given)]
        for each in wrong:
            each.is_control = not each.is_control
        self._being_made = block.get_outputs()
        try:
            block.recompute()
        finally:
            self._being_made = []
            for each in wrong:
                each.is_control = not each.is_control

    def _reverse(self, step: int, controls: set[BlockVariable], markings: bool) -> None:
        store, values = self._store, self._steps.values
        for block in reversed(self._steps.blocks[step]):
            block.evaluate_adj(markings=markings)
            block.reset_adjoint_state()
            for output in block.get_outputs():
                if output not in controls:
                    output.adj_value = None
                if output in values:
                    store.drop(values[output])
        store.release(step)
        self._collector.after_step()

    def _restore(self, variable: BlockVariable) -> None:
        """Give a checkpoint to a value that was dropped, since somebody asks for it."""
        value = self._steps.values[variable]
        if value.record and variable not in self._being_made:
            self._store.read(value)
        elif variable in self._being_made:
            # Blocks of DOLFINx write into their earlier output, or start a solver from it.
            variable.save_output()
        elif self._is_evaluating:
            raise InputError(
                f"a block needs a {type(variable.output).__name__} of step {value.made} that was dropped to keep the "
                "bound: either it is not among that block's dependencies, or the block that made it cannot recompute it"
            )
        else:
            self._store.pin(value)
            self._run_again(value.made)

    def _run_again(self, step: int) -> None:
        """Blocks may write to the program's objects. While those are still in use, all later blocks run too."""
        anchors, end = set(self._store.anchors), self.steps if self._is_taping else step + 1
        with self._evaluating():
            for each in range(max(anchor for anchor in anchors if anchor <= step), end):
                self._run(each, is_taped=False, keeps_anchor=each in anchors)
            for block in self._blocks[self._seen_blocks :] if self._is_taping else ():
                self._recompute(block)
        if end not in anchors:
            self._store.release(end)

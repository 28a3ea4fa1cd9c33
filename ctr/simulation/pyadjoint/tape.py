"""The places at which a tape of pyadjoint is handed over to a `Manager`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from pyadjoint import Control, Tape
from pyadjoint.block_variable import BlockVariable
from pyadjoint.checkpointing import CheckpointManager

from ctr._base.errors import InputError
from ctr.simulation.pyadjoint.budget import Budget, ScheduleBudget, ScheduleLike
from ctr.simulation.pyadjoint.garbage import Collector
from ctr.simulation.pyadjoint.manager import Manager


class BoundedTape(Tape):
    __slots__ = ()

    # pyadjoint would list each input under every earlier step, in time and memory that grow with the steps squared.
    def add_to_checkpointable_state(self, block_var: BlockVariable, last_used: int) -> None:
        self._checkpoint_manager.read(block_var)

    def add_to_adjoint_dependencies(self, block_var: BlockVariable, last_used: int) -> None:
        self._checkpoint_manager.written(block_var)

    def marked_control_dependents(self, controls: list[Control]) -> Any:
        return self._with_controls(controls, super().marked_control_dependents(controls))

    def marked_nodes(self, controls: list[Control]) -> Any:
        """As it was called before pyadjoint 2025.10."""
        return self._with_controls(controls, super().marked_nodes(controls))

    @contextmanager
    def _with_controls(self, controls: list[Control], marking: Any) -> Iterator[None]:
        self._checkpoint_manager.controls = [control.block_variable for control in controls]
        with marking:
            yield

    def enable_checkpointing(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError("this tape has a memory bound already, which takes the place of a schedule")

    def evaluate_tlm(self, markings: bool = False) -> NoReturn:
        raise InputError("a tape with a memory bound gives values and gradients, but no tangents or Hessians")

    evaluate_hessian = evaluate_tlm

    def reset_blocks(self) -> None:
        self._checkpoint_manager.progress_bar = self.progress_bar
        super().reset_blocks()

    def evaluate_adj(self, last_block: int = 0, markings: bool = False) -> None:
        self._checkpoint_manager.progress_bar = self.progress_bar
        super().evaluate_adj(last_block, markings)

    def optimize_for_controls(self, controls: list[Control]) -> None:
        """The manager keeps the blocks that this takes off the tape, since their outputs may have been dropped."""
        self._checkpoint_manager.end_taping()
        super().optimize_for_controls(controls)
        self._checkpoint_manager.use_blocks(self.get_blocks(), needless=set())

    def optimize_for_functionals(self, functionals: list[Any]) -> None:
        self._checkpoint_manager.end_taping()
        before = set(self.get_blocks())
        super().optimize_for_functionals(functionals)
        self._checkpoint_manager.use_blocks(self.get_blocks(), needless=before.difference(self.get_blocks()))

    def restore_block_vars(self, block_vars: dict[Any, Any]) -> None:
        super().restore_block_vars(block_vars)
        self._checkpoint_manager.forget_values()

    def clear_tape(self) -> None:
        super().clear_tape()
        self.__class__ = Tape


def take_over(tape: Tape, budget: Budget, gc_timestep_frequency: int | None = None, gc_generation: int = 2) -> Manager:
    if tape.get_blocks():
        raise InputError("the bound must be set before anything is taped")
    manager = Manager(tape.get_blocks(), tape.progress_bar, budget, Collector(gc_timestep_frequency, gc_generation))
    tape.__class__, tape._checkpoint_manager = BoundedTape, manager
    # An output is saved at once, as on a plain tape, so that a later change off the tape can be seen.
    tape.latest_checkpoint, tape._eagerly_checkpoint_outputs = float("inf"), True
    return manager


def accept_schedules(kind: type[ScheduleLike]) -> None:
    """Make `Tape.enable_checkpointing` get a `Manager` for schedules of this kind, and for no others.

    Wrapping that method would come too late for `tape.enable_checkpointing(checkpoint_schedule(...))`.
    """

    def new(cls: type, schedule: Any, tape: Tape, *args: Any, **kwargs: Any) -> Any:
        if isinstance(schedule, kind):
            return take_over(tape, ScheduleBudget(schedule), *args, **kwargs)
        return object.__new__(cls)

    CheckpointManager.__new__ = staticmethod(new)

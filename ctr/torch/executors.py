"""The ways to carry out a plan. A plan is data, and names the one that it was confirmed with."""

from typing import Protocol

from torch import nn

from ctr.torch.runtime import first_step, native
from ctr.torch.runtime.intercept.router import Router, follow, release
from ctr.torch.runtime.schedule import Limits, StepSchedule


class Executor(Protocol):
    def apply(self, model: nn.Module, schedule: StepSchedule, limits: Limits) -> None:
        """Make a model that follows no plan recompute what the schedule says."""

    def remove(self, model: nn.Module) -> None:
        """Undo `apply`. A model that follows no plan of this kind stays as it is."""


class LogExecutor:
    """Recomputes from a log of operators, and guards the budget in steps that differ from the planned one."""

    def apply(self, model: nn.Module, schedule: StepSchedule, limits: Limits) -> None:
        follow(model, Router(model, schedule, limits))

    def remove(self, model: nn.Module) -> None:
        release(model)


class NativeExecutor:
    """Puts PyTorch's own `checkpoint` around modules, whatever a step then needs."""

    def apply(self, model: nn.Module, schedule: StepSchedule, limits: Limits) -> None:
        native.apply(model, schedule)

    def remove(self, model: nn.Module) -> None:
        native.remove(model)


LOG, NATIVE = "log", "native"
EXECUTORS: dict[str, Executor] = {NATIVE: NativeExecutor(), LOG: LogExecutor()}


def remove_plans(model: nn.Module) -> None:
    first_step.remove(model)
    for executor in EXECUTORS.values():
        executor.remove(model)

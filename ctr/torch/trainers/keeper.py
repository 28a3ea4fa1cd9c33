"""Plan on a run's first batch, and again when a batch or the training outgrows that plan."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ctr.torch import compat
from ctr.torch.executors import NATIVE
from ctr.torch.measure.refusals import is_sharded
from ctr.torch.measure.rehearsal import device_of
from ctr.torch.planning.budget import check_budget, is_relative, is_share, read_budget
from ctr.torch.planning.modelling import check_measured_costs
from ctr.torch.planning.planner import OWN_CHECKPOINTS, plan
from ctr.torch.plans import BudgetError, Plan
from ctr.torch.runtime.guard import BudgetWarning
from ctr.torch.runtime.identity import has_compiled_parts
from ctr.torch.runtime.objects import bytes_of, tensors_in
from ctr.torch.trainers.takeover import checkpointing_suspended

_GROWTH = 1.25
"""A batch up to this much larger than the planned one is left to the guard, so that a run plans only a few times."""
_NOT_COMPILED = "with native=False, a model that is compiled as a whole runs eagerly"
_SCALARS = 8 * 2**10
"""Room for the losses, norms and counts that a trainer keeps between steps. On CUDA each takes 512 bytes."""


@dataclass(frozen=True)
class Training:
    """What a trainer is about to do."""

    model: nn.Module
    optimizers: Sequence[Optimizer]
    accumulates: bool
    batches: Sequence[Any]
    """Those that it has fetched."""
    most_batches: int
    """How many it can have in the host's memory at once."""
    runner: nn.Module
    """The model as planning calls it, which is compiled if the trainer's is."""

    @property
    def largest(self) -> Any:
        return max(self.batches, key=size_of)

    @property
    def demands(self) -> set[object]:
        """What needs memory, and can be added in the course of a run."""
        groups = [(id(optimizer), n) for optimizer in self.optimizers for n in range(len(optimizer.param_groups))]
        trained = [id(parameter) for parameter in self.model.parameters() if parameter.requires_grad]
        return {*groups, *trained, *["accumulation"] * self.accumulates}


def _longest(batch: Any) -> int:
    return max((max(tensor.shape, default=1) for tensor in tensors_in(batch) if not tensor.is_nested), default=1)


def size_of(batch: Any) -> int:
    return bytes_of([tensor for tensor in tensors_in(batch) if not tensor.is_nested])


class Keeper:
    def __init__(self, budget: int | str, costs: str, native: bool | None, progress: bool) -> None:
        check_budget(budget)
        check_measured_costs(costs)
        self.budget, self.costs, self.native, self.progress = budget, costs, native, progress
        self.plan: Plan | None = None
        self._model: nn.Module | None = None
        """The one that follows the plan."""
        self._demands: set[object] = set()
        """Of all this run's plans, or a module that trains its parts in turns would be planned at each turn."""
        self._planned_size, self._planned_length, self._refused_size = 0, 1, inf
        self._takeover = ExitStack()

    def is_due(self, training: Training) -> bool:
        """Whether to plan before these batches are trained on."""
        if self._model is None:
            return True
        if compat.is_profiling():  # Planning needs the profiler for itself, so the guard must do for now.
            return False
        if not training.demands <= self._demands:
            return True
        if self.plan is not None and self.plan.executor == NATIVE:
            return size_of(training.largest) < self._refused_size and self._may_outgrow(self.plan, training.largest)
        # "min" and a share are worked out for one batch, and leave no room for a larger one.
        growth = 1 if is_relative(self.budget) else _GROWTH
        return growth * self._planned_size < size_of(training.largest) < self._refused_size

    def _may_outgrow(self, plan: Plan, batch: Any) -> bool:
        """A native plan has no guard. Nothing grows faster than attention does, with the size times the length."""
        growth = size_of(batch) / max(self._planned_size, 1) * max(_longest(batch) / self._planned_length, 1)
        lasting = plan.footprint.resident - plan.footprint.other
        return growth > 1 and (
            is_relative(self.budget) or lasting + growth * (plan.measured_peak - lasting) > plan.budget
        )

    def _kind(self, training: Training) -> tuple[bool, tuple[str, ...]]:
        """Whether the plan is to be native, and what the user should know of that."""
        does = "shards" if is_sharded(training.model) else "compiles" if has_compiled_parts(training.runner) else None
        if self.native is None and does:
            return True, (f"the trainer {does} the model, so the plan is native, and runs recomputed Python twice",)
        return bool(self.native), (_NOT_COMPILED,) * (does == "compiles" and not self.native)

    def replan(self, training: Training, step: Callable[[Any], object]) -> None:
        """Plan for `step(batch)`, which runs all that the trainer does for one batch, and apply the plan."""
        batch, model = training.largest, training.model
        held = [*tensors_in(training.batches), _reserve(training)]

        def rehearsed() -> object:
            for tensor in held:
                tensor.detach()  # On CPU, only the tensors that a step touches are counted.
            return step(_with_own_containers(batch))

        if self._model is None:
            self._takeover.close()
            self._takeover.enter_context(checkpointing_suspended(model))
        native, notes = self._kind(training)
        try:
            made = plan(
                model,
                rehearsed,
                self.budget,
                optimizer=next(iter(training.optimizers), None),
                costs=self.costs,
                accumulate=training.accumulates,
                native=native,
                progress=self.progress,
            )
        except BudgetError as error:
            if self._model is None:
                raise
            self._refused_size = size_of(batch)
            message = f"The run goes on over its budget, since the next step needs more than earlier ones: {error}"
            warnings.warn(message, BudgetWarning, stacklevel=1)
        else:
            if OWN_CHECKPOINTS in made.notes and self._model is None:
                warnings.warn(
                    f"The budget cannot take over this model's checkpointing: {OWN_CHECKPOINTS}", stacklevel=1
                )
            for note in notes if self._model is None else ():
                warnings.warn(f"ctr.torch: {note}", stacklevel=1)
            made = made.with_notes(*notes)
            made.apply(model)
            self._planned_length = max(_longest(batch), 1)
            self.plan, self._model, self._planned_size, self._refused_size = made, model, size_of(batch), inf
        self._demands |= training.demands

    def may_fit_a_smaller_batch(self, error: BudgetError, model: nn.Module) -> bool:
        if is_share(self.budget) or error.memory is None:
            return False
        lasting = sum(error.memory.by_kind.get(kind, 0) for kind in ("parameters", "buffers", "optimizer state"))
        return lasting < (read_budget(self.budget, device_of(model)) or inf)

    def release(self) -> None:
        """Leave the model as it came. The next batch is a run's first."""
        if self._model is not None:
            Plan.remove(self._model)
        self._takeover.close()
        self._model, self._demands = None, set()


def _reserve(training: Training) -> Tensor:
    """It stands for what the trainer will hold during later steps, and does not yet."""
    device, size = device_of(training.model), size_of(training.largest)
    batches = training.most_batches if device.type == "cpu" else len(training.batches)
    lacking = batches * size - sum(map(size_of, training.batches))
    return torch.empty(max(lacking, 0) + _SCALARS, dtype=torch.uint8, device=device)


def _with_own_containers(batch: Any) -> Any:
    """A step may pop the labels off its batch. What it writes into the tensors, planning puts back."""
    return copy.deepcopy(batch, {id(tensor): tensor for tensor in tensors_in(batch)})


@contextmanager
def replaced(owner: object, **attributes: object) -> Iterator[None]:
    """Give an object other attributes of its own for a while."""
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            own.pop(name, None)
        own.update(before)


def do_nothing(*args: object, **kwargs: object) -> None:
    pass

"""`attach`."""

from typing import Any, Protocol

from ctr._base.errors import InputError
from ctr.torch.planning.budget import AUTO
from ctr.torch.plans import Plan
from ctr.torch.trainers.keeper import Keeper


class Attached(Protocol):
    @property
    def plan(self) -> Plan | None:
        """The latest, or None before the first batch."""


def attach(
    trainer: Any,
    budget: int | str = AUTO,
    *,
    costs: str = "profile",
    native: bool | None = None,
    progress: bool = False,
) -> Attached:
    """Keep each training step of a Hugging Face or a Lightning `Trainer` within the budget, in place of any other.

    The plan is made when the first batch comes, and again for a much larger one. `budget` is a number of bytes, a size
    such as "6GiB", a share of the plain step's peak such as "60%", "min", or on CUDA "auto". `costs` is "profile" or
    "analytic". With `progress`, planning says on standard error what it is doing. Unless `native` says otherwise, the
    plan is a native one only if the trainer compiles or shards the model.
    """
    # Going by names imports neither library, and a user has only one of them.
    homes = {kind.__module__.partition(".")[0] for kind in type(trainer).__mro__ if kind.__name__ == "Trainer"}
    if "transformers" in homes:
        from ctr.torch.trainers.hugging_face import Attachment

        return Attachment(trainer, Keeper(budget, costs, native, progress))
    if homes & {"lightning", "pytorch_lightning"}:
        from ctr.torch.trainers.lightning import BudgetCallback

        callback = BudgetCallback(budget, costs=costs, native=native, progress=progress)
        trainer.callbacks = [callback, *(other for other in trainer.callbacks if not isinstance(other, BudgetCallback))]
        return callback
    raise InputError(
        f"attach takes a Trainer of transformers or of Lightning, not {type(trainer).__name__}; "
        "for a loop of your own, use ctr.torch.plan"
    )

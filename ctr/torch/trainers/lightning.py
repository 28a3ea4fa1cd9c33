"""A budget for the `Trainer` of Lightning."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from ctr._base.errors import InputError
from ctr.torch.planning.budget import AUTO
from ctr.torch.plans import Plan
from ctr.torch.trainers.keeper import Keeper, Training, do_nothing, replaced

# Lightning is published under two names, and the trainer of each takes only the callbacks of its own.
_NAMES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
_PACKAGES = [import_module(name) for top, name in _NAMES.items() if find_spec(top)]
if not _PACKAGES:
    raise ModuleNotFoundError("BudgetCallback needs Lightning: python -m pip install lightning", name="lightning")
_lightning = _PACKAGES[0]
_takes = _lightning.utilities.signature_utils.is_param_in_hook_signature


class _SkippedError(Exception):
    """The module does not train on this batch."""


class BudgetCallback(*(package.Callback for package in _PACKAGES)):  # type: ignore[misc]
    """Keep each training step within the budget. The arguments are those of `attach`."""

    def __init__(
        self, budget: int | str = AUTO, *, costs: str = "profile", native: bool | None = None, progress: bool = False
    ) -> None:
        self._keeper = Keeper(budget, costs, native, progress)

    @property
    def plan(self) -> Plan | None:
        """The latest, or None before the first batch."""
        return self._keeper.plan

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit":
            return
        kinds = {kind.__name__ for kind in type(trainer.strategy).__mro__}
        if kinds & {"DeepSpeedStrategy", "FSDPStrategy"}:
            strategy = type(trainer.strategy).__name__
            raise InputError(
                f"a budget cannot be kept under {strategy}; shard with fully_shard and ModelParallelStrategy"
            )
        if _takes(pl_module.training_step, "dataloader_iter", explicit=True):
            raise InputError("a training_step that takes dataloader_iter cannot be planned without consuming its data")

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        # Under manual optimization, any step may leave its gradients to the next.
        accumulates = trainer.accumulate_grad_batches > 1 or not pl_module.automatic_optimization
        # To know the last batch of a loader without a length, Lightning fetches one ahead.
        training = Training(pl_module, trainer.optimizers, accumulates, [batch], most_batches=2, runner=pl_module)
        if self._keeper.is_due(training):
            with _rehearsing(trainer, pl_module), suppress(_SkippedError):
                self._keeper.replan(training, partial(_step, trainer, pl_module, batch_idx))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._keeper.release()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._keeper.release()


@contextmanager
def _rehearsing(trainer: Any, module: Any) -> Iterator[None]:
    """Keep the steps from all callbacks, loggers and profilers."""
    with ExitStack() as stack:
        stack.enter_context(replaced(module, log=do_nothing))
        silent = [_lightning.loggers.logger.DummyLogger() for _ in trainer.loggers]
        quiet = {"callbacks": [], "loggers": silent, "profiler": _lightning.profilers.PassThroughProfiler()}
        for name, value in (quiet | {"should_stop": trainer.should_stop}).items():
            stack.callback(setattr, trainer, name, getattr(trainer, name))
            setattr(trainer, name, value)
        yield


def _step(trainer: Any, module: Any, number: int, batch: Any) -> None:
    if module.on_train_batch_start(batch, number) == -1:
        raise _SkippedError
    arguments = (batch, number) if _takes(module.training_step, "batch_idx", min_args=2) else (batch,)

    def training_step() -> Any:
        # The strategy would go through DDP's forward pass, which can communicate even under no_sync().
        with trainer.precision_plugin.train_step_context():
            return module.training_step(*arguments)

    if module.automatic_optimization:
        _optimize(trainer, module, number, training_step)
    else:
        _optimize_manually(trainer, training_step)


def _optimize(trainer: Any, module: Any, number: int, training_step: Any) -> None:
    """The last batch of an update, in Lightning's order: gradients are cleared only after a forward pass."""
    optimizer, outputs = trainer.optimizers[0], []

    def closure() -> Any:
        outputs.append(output := training_step())  # Lightning holds on to it until the batch ends.
        if output is None:
            raise _SkippedError
        loss = (output["loss"] if isinstance(output, Mapping) else output) / trainer.accumulate_grad_batches
        if trainer.accumulate_grad_batches == 1:
            module.optimizer_zero_grad(trainer.current_epoch, number, optimizer)
        return trainer.strategy.backward(loss, optimizer)

    module.optimizer_step(trainer.current_epoch, number, module.optimizers(), torch.enable_grad()(closure))


def _optimize_manually(trainer: Any, training_step: Any) -> None:
    """An optimizer that the module steps only now and then is stepped too, to have its state counted."""
    stepped = set()
    with ExitStack() as hooks:
        for optimizer in trainer.optimizers:
            hooks.enter_context(optimizer.register_step_pre_hook(lambda optimizer, *_: stepped.add(optimizer)))
        training_step()
    for optimizer in trainer.optimizers:
        if optimizer not in stepped:
            optimizer.step()

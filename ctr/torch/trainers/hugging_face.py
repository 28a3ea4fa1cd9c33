"""A budget for the `Trainer` of transformers."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import copy
from functools import partial
from itertools import islice
from typing import Any, cast

import torch
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.utils import recursively_apply
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ctr._base.errors import InputError
from ctr.torch.compat import inside_compile
from ctr.torch.measure.refusals import is_sharded
from ctr.torch.measure.snapshot import Snapshot
from ctr.torch.plans import BudgetError, Plan
from ctr.torch.runtime.identity import unwrapped
from ctr.torch.trainers.keeper import Keeper, Training, do_nothing, replaced

_METHODS = ("train", "get_batch_samples")


class Attachment:
    """It stands in for two methods of one trainer, since its callbacks are never shown a batch."""

    def __init__(self, trainer: Any, keeper: Keeper) -> None:
        _check(trainer)
        if isinstance(earlier := getattr(trainer.train, "__self__", None), Attachment):
            earlier.detach()
        self._trainer, self._keeper = trainer, keeper
        self._compiled: nn.Module | None = None
        self._train, self._get_batch_samples = trainer.train, trainer.get_batch_samples
        self._own_methods = {name: vars(trainer)[name] for name in _METHODS if name in vars(trainer)}
        trainer.train, trainer.get_batch_samples = self._train_within_budget, self._fetch_and_plan

    @property
    def plan(self) -> Plan | None:
        """The latest, or None before the first batch."""
        return self._keeper.plan

    def detach(self) -> None:
        """Leave the trainer and its model as they were."""
        self._keeper.release()
        own = vars(self._trainer)
        if own.get("train") == self._train_within_budget:
            for name in _METHODS:
                del own[name]
            own.update(self._own_methods)

    def _train_within_budget(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._train(*args, **kwargs)
        finally:
            self._keeper.release()

    def _fetch_and_plan(self, *args: Any, **kwargs: Any) -> Any:
        """The trainer fetches the batches of one update together, when it has no gradients and has not begun it."""
        trainer = self._trainer
        batches, items = self._get_batch_samples(*args, **kwargs)
        optimizer, count = trainer.optimizer, trainer.args.gradient_accumulation_steps
        while isinstance(optimizer, AcceleratedOptimizer):
            optimizer = optimizer.optimizer
        model = unwrapped(trainer.model)
        # A sharded model keeps whole gradients until an update's last batch, so a first, middle and last one differ.
        deferred = min(count - 1, 2) if is_sharded(model) else 0
        # Its data loader is one batch ahead.
        training = Training(model, [optimizer], count > 1 and not deferred, batches, count + 1, self._runner())
        if batches and self._keeper.is_due(training):
            try:
                with _rehearsing(trainer, len(batches)) as attributes:
                    self._keeper.replan(training, partial(_step, trainer, training.runner, attributes, items, deferred))
            except BudgetError as error:
                can_shrink = trainer.args.auto_find_batch_size and trainer._train_batch_size > 1
                if can_shrink and self._keeper.may_fit_a_smaller_batch(error, training.model):
                    # Accelerate knows this error by its class and by the end of the first sentence.
                    raise torch.OutOfMemoryError(f"The first batch would run out of memory. {error}") from error
                raise
        return batches, items

    def _runner(self) -> nn.Module:
        """Without DDP, whose forward pass can communicate even under no_sync()."""
        wrapped, model = self._trainer.model_wrapped, unwrapped(self._trainer.model)
        if not any(isinstance(module, DistributedDataParallel) for module in islice(wrapped.modules(), 2)):
            return wrapped
        if not any(inside_compile(module) is not None for module in islice(wrapped.modules(), 2)):
            return model
        if self._compiled is None or unwrapped(self._compiled) is not model:
            options = self._trainer.accelerator.state.dynamo_plugin.to_kwargs()
            self._compiled = cast(nn.Module, torch.compile(model, **options))
        return self._compiled


def _check(trainer: Any) -> None:
    fsdp = getattr(trainer.accelerator.state, "fsdp_plugin", None)
    if trainer.is_deepspeed_enabled or (trainer.is_fsdp_enabled and getattr(fsdp, "fsdp_version", 1) < 2):
        raise InputError("a budget cannot be kept under DeepSpeed or FSDP's first version; use FSDP's second")
    if trainer.args.n_gpu > 1:
        raise InputError(
            f"the trainer would use nn.DataParallel on {trainer.args.n_gpu} GPUs, under which no plan holds; "
            "start it with torchrun, or choose one GPU with CUDA_VISIBLE_DEVICES"
        )


@contextmanager
def _rehearsing(trainer: Any, batches: int) -> Iterator[Snapshot]:
    """Make each step the last of an update, that no logger or other process hears of. Give the attributes by then."""
    accelerator = trainer.accelerator
    with ExitStack() as stack:
        stack.enter_context(replaced(trainer, log=do_nothing, current_gradient_accumulation_steps=batches))
        stack.enter_context(replaced(trainer.callback_handler, callbacks=[]))
        stack.enter_context(replaced(accelerator.gradient_state, sync_gradients=True))
        if accelerator.num_processes > 1:  # Subclasses gather their metrics as they compute the loss.
            stack.enter_context(replaced(accelerator, gather=partial(_gather_alone, accelerator.num_processes)))
        attributes = Snapshot()
        stack.callback(attributes.close)
        attributes.keep_attributes([trainer], leaving_out=[trainer.train_dataset, trainer.eval_dataset])
        yield attributes


def _gather_alone(processes: int, tensors: Any) -> Any:
    def repeated(tensor: Tensor) -> Tensor:
        return torch.cat([torch.atleast_1d(tensor.detach())] * processes)

    return recursively_apply(repeated, tensors)


def _without_sync(trainer: Any, model: nn.Module) -> AbstractContextManager[object]:
    if trainer.accelerator.gradient_state.plugin_kwargs.get("sync_each_batch"):
        return nullcontext()
    if getattr(trainer, "is_distributed_loading_by_transformers", False):
        return trainer._defer_fsdp_gradient_reduction()
    return trainer.accelerator.no_sync(model)


def _step(trainer: Any, model: nn.Module, attributes: Snapshot, items: Any, deferred: int, batch: Any) -> None:
    attributes.restore()
    for _ in range(deferred):
        with _without_sync(trainer, model):
            trainer.training_step(model, copy(batch), items)
    trainer.training_step(model, batch, items)
    # Where it does not clip, the trainer works out the norm all the same, to log it.
    limit = trainer.args.max_grad_norm
    trainer.accelerator.clip_grad_norm_(model.parameters(), limit if limit and limit > 0 else float("inf"))
    trainer.optimizer.step()
    model.zero_grad()

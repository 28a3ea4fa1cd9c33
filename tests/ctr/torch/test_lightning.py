"""One added callback keeps each step of a real Lightning Trainer within the budget, and changes nothing else."""

import pickle
from types import SimpleNamespace
from unittest import mock

import pytest

pytest.importorskip("torch")
pytest.importorskip("lightning")

import lightning.pytorch as pl
import pytorch_lightning
import torch
import torchmetrics
from torch import nn
from torch.utils.data import DataLoader

import ctr
import ctr.torch
from ctr.torch.trainers import keeper
from tests.ctr.torch.blocks import WIDTH, Normalised, Wide, seed
from tests.ctr.torch.gauge import Gauge
from tests.ctr.torch.models import gpt2
from tests.ctr.torch.training import assert_same_state

pytestmark = [
    pytest.mark.slow,
    pytest.mark.moved_by_trainer,
    pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning"),
]

ACCELERATOR = "cuda" if torch.cuda.is_available() else "cpu"
QUIET = {
    "accelerator": ACCELERATOR,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "log_every_n_steps": 1,
}


def layers():
    return nn.Sequential(Normalised(), Wide(), nn.Dropout(0.1), Wide(), Wide())


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers, self.error, self.losses = layers(), torchmetrics.MeanSquaredError(), []

    def on_train_batch_start(self, batch, batch_idx):
        self.scale = 1 + batch_idx

    def training_step(self, batch, batch_idx):
        predicted, wanted = self.layers(batch["x"]), batch.pop("y")
        loss = nn.functional.mse_loss(predicted, wanted) * self.scale
        self.error(predicted, wanted)
        self.log_dict({"loss": loss, "error": self.error}, on_epoch=True, batch_size=1)
        self.logger.log_metrics({"by hand": loss.item()})
        self.losses.append(loss.item())
        return {"loss": loss, "predicted": predicted}

    def validation_step(self, batch):
        self.log("validation", self.layers(batch["x"]).mean(), batch_size=1)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [{"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9), "interval": "step"}]


class Recording(pl.loggers.logger.DummyLogger):
    def __init__(self):
        super().__init__()
        self.entries = []

    def log_metrics(self, metrics, step=None):
        self.entries.append((step, metrics))


class Watching(pl.Callback):
    def __init__(self):
        self.gauge, self.backward_passes = Gauge(), 0

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.gauge.start(module, trainer.optimizers, batch)

    def on_after_backward(self, trainer, module):
        self.backward_passes += 1

    def on_train_batch_end(self, *_):
        self.gauge.stop()


def batches(rows):
    draw = torch.Generator().manual_seed(1)
    return ({name: torch.randn(count, WIDTH, generator=draw) for name in "xy"} for count in rows)


def shuffled():
    return DataLoader(list(batches([768] * 4)), batch_size=None, shuffle=True)


def fit(folder, kind, data, budget=None, callbacks=(), resume=None, **options):
    seed(0)
    model, watching, logger = kind(), Watching(), Recording()
    ours = [ctr.torch.BudgetCallback(budget)] if budget else []
    options = QUIET | {"max_epochs": 1, "limit_val_batches": 1, "enable_checkpointing": False} | options
    trainer = pl.Trainer(default_root_dir=folder, callbacks=[*ours, *callbacks, watching], logger=logger, **options)
    trainer.fit(model, data, batches([8] * 9) if hasattr(model, "error") else None, ckpt_path=resume)
    counts = trainer.global_step, watching.backward_passes, getattr(model, "losses", None)
    return SimpleNamespace(model=model, peaks=watching.gauge.peaks, seen=(logger.entries, counts), trainer=trainer)


def assert_keeps_the_budget(folder, kind, data, share, callbacks=list, **options):
    plain = fit(folder, kind, data(), callbacks=callbacks(), **options)
    budget = int(share * max(plain.peaks))
    run = fit(folder, kind, data(), budget, callbacks(), **options)
    assert_same_state(run.model, plain.model)
    assert run.seen == plain.seen
    assert max(run.peaks) <= budget
    assert not any("forward" in vars(module) for module in run.model.modules())
    return run, budget


@pytest.mark.parametrize(
    "options",
    [{}, {"accumulate_grad_batches": 3, "gradient_clip_val": 0.1, "precision": "bf16-mixed", "val_check_interval": 2}],
    ids=["defaults", "accumulation, clipping and bfloat16"],
)
def test_validation_saving_and_resuming(options, tmp_path):
    run, budget = assert_keeps_the_budget(tmp_path, Regressor, shuffled, 0.8, **options)
    run.trainer.save_checkpoint(saved := tmp_path / "last.ckpt")
    options = options | {"resume": saved, "max_epochs": 2}
    plain, resumed = (fit(tmp_path, Regressor, shuffled(), limit, **options) for limit in (None, budget))
    assert_same_state(resumed.model, plain.model)
    assert resumed.seen == plain.seen
    assert len(resumed.peaks) == 4
    assert max(resumed.peaks) <= budget


class Skipping(Regressor):
    def training_step(self, batch):
        return None if len(batch["x"]) < 8 else super().training_step(batch, 0)


def test_a_stream_with_a_skipped_batch_and_growing_ones(tmp_path):
    assert_keeps_the_budget(tmp_path, Skipping, lambda: batches([2, 64, 400, 440, 64]), 0.75)


class Thawing(pl.callbacks.BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.layers[:4], train_bn=False)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.layers[:4], optimizer)


class Finetuned(Regressor):
    def configure_optimizers(self):
        return torch.optim.Adam(self.layers[4].parameters())


def test_layers_and_accumulation_that_begin_later_are_planned_for(tmp_path):
    def callbacks():
        return [Thawing(), pl.callbacks.GradientAccumulationScheduler({2: 2})]

    assert_keeps_the_budget(tmp_path, Finetuned, shuffled, 0.8, callbacks, max_epochs=3, limit_train_batches=2)


class Adversaries(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.forger, self.critic = False, layers(), layers()

    def training_step(self, batch, batch_idx):
        for optimizer, sign in zip(self.optimizers(), (1, -1), strict=True):
            with self.toggled_optimizer(optimizer):
                self.manual_backward(sign * self.critic(self.forger(batch["x"])).tanh().mean())
                if sign > 0 or batch_idx % 2:
                    optimizer.step()
                    optimizer.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.Adam(part.parameters()) for part in (self.forger, self.critic)]


def test_manual_optimization_with_an_optimizer_that_steps_only_later(tmp_path):
    assert_keeps_the_budget(tmp_path, Adversaries, shuffled, 0.75)


class Alternating(Regressor):
    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.layers[1].requires_grad_(batch_idx % 2 == 0)
        self.layers[3].requires_grad_(batch_idx % 2 == 1)


def test_parts_that_are_trained_in_turns_are_planned_once(tmp_path):
    with mock.patch.object(keeper, "plan", wraps=keeper.plan) as planning:
        fit(tmp_path, Alternating, batches([8] * 4), "1GiB")
    assert planning.call_count == 1


class Older(pytorch_lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = layers()

    def training_step(self, batch):
        return self.layers(batch["x"]).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def test_attach_takes_the_trainer_of_either_package():
    trainer = pytorch_lightning.Trainer(**QUIET, max_steps=1, logger=False, enable_checkpointing=False)
    ctr.torch.attach(trainer, 1000)
    attached = ctr.torch.attach(trainer, "70%")
    trainer.fit(Older(), shuffled())
    assert attached.plan.measured_peak <= 0.7 * attached.plan.plain_peak
    assert pickle.loads(pickle.dumps(attached)).plan == attached.plan  # Spawned processes get it this way.


class Iterating(Regressor):
    def training_step(self, dataloader_iter):
        raise AssertionError


class Language(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.inner, self.inputs = gpt2(layers=1, width=16, length=16)
        self.inner.activation_checkpointing_enable()
        self.runs = 0
        self.inner.transformer.h[0].mlp.register_forward_pre_hook(lambda *_: setattr(self, "runs", self.runs + 1))

    def training_step(self, batch):
        return self.inner(batch, labels=batch).loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def test_a_models_checkpointing_is_taken_over_and_put_back():
    model, quiet = Language(), dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = pl.Trainer(accelerator=ACCELERATOR, max_steps=1, callbacks=[ctr.torch.BudgetCallback("1GiB")], **quiet)
    trainer.fit(model, DataLoader(batch := model.inputs["input_ids"], batch_size=4))
    assert model.runs == 1
    model.training_step(batch).backward()
    assert model.runs == 3


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(ctr.torch.BudgetError, match="optimizer state"):
        fit(tmp_path, Regressor, shuffled(), 1000)
    with pytest.raises(ctr.InputError, match="dataloader_iter"):
        fit(tmp_path, Iterating, shuffled(), "1GiB")
    with pytest.raises(ctr.InputError, match="FSDPStrategy"):
        ctr.torch.BudgetCallback("1GiB").setup(SimpleNamespace(strategy=pl.strategies.FSDPStrategy()), None, "fit")


def test_a_compiled_module_gets_a_native_plan():
    class Plain(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(*(Wide() for _ in range(4)))

        def training_step(self, batch):
            return self.layers(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    def fit(*callbacks):
        torch.compiler.reset()
        seed(0)
        module, watching = Plain(), Watching()
        options = QUIET | {"max_epochs": 1, "logger": False, "enable_checkpointing": False}
        trainer = pl.Trainer(callbacks=[*callbacks, watching], **options)
        trainer.fit(
            torch.compile(module, backend="aot_eager"), DataLoader([torch.randn(512, WIDTH) for _ in range(3)], None)
        )
        return module, max(watching.gauge.peaks[1:])

    reference, plain_peak = fit()
    with pytest.warns(UserWarning, match="compiles the model"):
        module, peak = fit(callback := ctr.torch.BudgetCallback(int(0.8 * plain_peak), costs="analytic"))
    assert callback.plan.schedule.compiled
    assert peak <= callback.plan.budget
    assert_same_state(module, reference)

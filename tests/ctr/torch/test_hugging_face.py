"""One added line keeps each step of a real Trainer within the budget, and changes nothing else."""

import random
import warnings
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")
pytest.importorskip("accelerate")

import peft
import torch
import transformers as hf

import ctr
import ctr.torch
from ctr.torch.planning import budget as budgets
from tests.ctr.torch.gauge import Gauge
from tests.ctr.torch.models import gpt2, llama, t5
from tests.ctr.torch.training import assert_same_state, checkpoint_by_hand

pytestmark = [
    pytest.mark.slow,
    pytest.mark.moved_by_trainer,
    pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning"),
]

MIB = 2**20


def texts(lengths):
    choices = random.Random(0)
    return [{"input_ids": choices.choices(range(3, 128), k=length)} for length in lengths]


def padded(rows):
    width = max(len(row["input_ids"]) for row in rows)
    tokens = torch.tensor([row["input_ids"] + [0] * (width - len(row["input_ids"])) for row in rows])
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": tokens.masked_fill(tokens == 0, -100)}


class Stream(torch.utils.data.IterableDataset):
    """It can be read only once."""

    def __init__(self, lengths):
        self.rows = iter(texts(lengths))

    def __iter__(self):
        return self.rows


class Watching(hf.TrainerCallback):
    def __init__(self):
        self.gauge, self.batches, self.events, self.plans = Gauge(), [], [], []
        self.attached = SimpleNamespace(plan=None)

    def collate(self, rows):
        self.batches.append(padded(rows))
        return self.batches[-1]

    def on_step_begin(self, args, state, control, model, optimizer, **_):
        self.plans.append(self.attached.plan)
        self.gauge.start(model, [optimizer], self.batches[-args.gradient_accumulation_steps - 1 :])

    def on_step_end(self, *_, **__):
        self.gauge.stop()

    def on_log(self, args, state, control, logs, **_):
        self.events.append({name: value for name, value in logs.items() if "second" not in name and "time" not in name})


def trainer_for(folder, data, budget=None, lora=False, kind=hf.Trainer, build=gpt2, **arguments):
    torch.manual_seed(0)
    model, watching = build(layers=2, width=32)[0], Watching()
    if lora:
        model = peft.get_peft_model(
            model, peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1, fan_in_fan_out=True)
        )
    usual = {"per_device_train_batch_size": 2, "max_steps": 2, "logging_steps": 1, "save_strategy": "no"}
    usual["use_cpu"] = not torch.cuda.is_available()
    args = hf.TrainingArguments(folder, disable_tqdm=True, learning_rate=1e-2, **usual | arguments)
    options = {"train_dataset": data, "eval_dataset": texts([9, 20]), "data_collator": watching.collate}
    trainer = kind(model, args, callbacks=[watching], **options)
    if budget is not None:
        watching.attached = ctr.torch.attach(trainer, budget)
    return trainer, watching


def train(*args, resume=None, **kwargs):
    trainer, watching = trainer_for(*args, **kwargs)
    trainer.train(resume_from_checkpoint=resume)
    return SimpleNamespace(trainer=trainer, model=trainer.model, peaks=watching.gauge.peaks, **vars(watching))


def assert_alike(run, plain):
    assert_same_state(run.model, plain.model)
    assert run.events == plain.events
    torch.testing.assert_close(run.batches, plain.batches)


@pytest.mark.parametrize("options", [{}, {"lora": True, "bf16": True}], ids=["in full", "LoRA in bfloat16"])
def test_padding_accumulation_evaluation_and_resuming(options, tmp_path, capfd):
    data = texts(random.Random(1).choices(range(20, 100), k=14))
    options = options | {"gradient_accumulation_steps": 2, "max_steps": 5, "eval_strategy": "steps", "eval_steps": 2}
    options |= {"save_strategy": "steps", "save_steps": 3}
    plain = train(tmp_path / "plain", data, **options)
    budget = int(0.6 * max(plain.peaks))
    run = train(tmp_path / "run", data, budget, **options)
    assert_alike(run, plain)
    assert len(run.peaks) == 5
    assert max(run.peaks) <= budget
    assert "ctr.torch" not in "".join(capfd.readouterr())

    resumed = train(tmp_path / "resumed", data, budget, resume=tmp_path / "run" / "checkpoint-3", **options)
    assert_same_state(resumed.model, plain.model)
    assert len(resumed.peaks) == 2
    assert max(resumed.peaks) <= budget
    assert not any("forward" in vars(module) for module in run.model.transformer.modules())


def test_a_decoder_whose_cache_the_trainer_leaves_on_trains_as_without(tmp_path):
    plain, run = (train(tmp_path, texts([40, 30, 21, 33]), budget, build=t5) for budget in (None, "70%"))
    assert run.attached.plan.schedule.without_cache
    assert_alike(run, plain)


def test_a_stream_is_not_consumed_and_only_much_longer_batches_are_planned_for(tmp_path):
    lengths, options = [40, 30, 46, 9, 96, 9, 110, 9], {"max_steps": 4, "label_smoothing_factor": 0.1}
    plain = train(tmp_path, Stream(lengths), **options)
    budget = int(0.6 * max(plain.peaks))
    run = train(tmp_path, Stream(lengths), budget, **options)
    assert_alike(run, plain)
    assert max(run.peaks) <= budget
    assert [plan is run.plans[0] for plan in run.plans] == [True, True, False, False]
    assert run.plans[3] is run.plans[2]


def test_the_least_budget_is_that_of_the_largest_batch_so_far(tmp_path):
    run = train(tmp_path, Stream([40, 30, 44, 9]), "min", optim="adafactor", max_grad_norm=0)
    assert run.plans[0].budget < run.plans[1].budget
    assert run.peaks[0] <= run.plans[0].budget
    assert 0.97 * run.plans[1].budget <= run.peaks[1] <= run.plans[1].budget


class Counting(hf.Trainer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.tokens, self.metrics = 0, {"train": {"loss": []}}

    def compute_loss(self, model, inputs, **kwargs):
        self.tokens += int(inputs.pop("attention_mask").sum())
        loss = super().compute_loss(model, inputs, **kwargs) * self.tokens
        self.metrics["train"]["loss"].append(loss.item())
        self.log({"tokens": self.tokens})
        return loss


def test_what_a_subclass_counts_and_logs_is_as_without(tmp_path):
    plain, run = (train(tmp_path, texts([40] * 4), budget, kind=Counting) for budget in (None, "80%"))
    assert_alike(run, plain)
    assert run.trainer.metrics == plain.trainer.metrics
    assert len(run.trainer.state.log_history) == len(plain.trainer.state.log_history)


def test_a_first_batch_that_cannot_fit_stops_the_run_and_a_later_one_warns(tmp_path):
    trainer, watching = trainer_for(tmp_path, texts([24] * 4), 1000)
    with pytest.raises(ctr.torch.BudgetError, match="optimizer state") as refusal:
        trainer.train()
    assert not watching.gauge.peaks

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = train(tmp_path, Stream([24, 24, 128, 9, 24, 24]), int(1.1 * refusal.value.least), max_steps=3)
    assert any("the least budget that would" in str(warning.message) for warning in caught)
    assert [peak <= run.attached.plan.budget for peak in run.peaks] == [True, False, True]


class Generating(hf.Trainer):
    """As TRL's trainers do, it turns checkpointing off for a while in each step, and then on anew."""

    def compute_loss(self, model, inputs, **kwargs):
        model.activation_checkpointing_disable()
        model.activation_checkpointing_enable()
        return super().compute_loss(model, inputs, **kwargs)


@pytest.mark.parametrize(("kind", "build"), [(hf.Trainer, t5), (Generating, gpt2)])
def test_the_trainers_checkpointing_is_taken_over_and_put_back(kind, build, tmp_path):
    def run_with(budget):
        trainer, watching = trainer_for(
            tmp_path, texts([40] * 4), budget, kind=kind, build=build, activation_checkpointing=True
        )
        dropout, calls = [m for m in trainer.model.modules() if isinstance(m, torch.nn.Dropout)][2], []
        dropout.register_forward_pre_hook(lambda *_: calls.append(len(watching.plans)))
        trainer.train()
        during = calls.count(2)
        batch = {name: tensor.to(trainer.args.device) for name, tensor in padded(texts([40])).items()}
        trainer.model.train()(**batch).loss.backward()
        return trainer.model, during, calls.count(2) - during

    (plain, *expected), (model, *calls) = run_with(None), run_with("1GiB")
    assert (expected, calls) == ([2, 2], [1, 2])
    assert_same_state(model, plain)


def test_checkpointing_that_cannot_be_taken_over_is_told(tmp_path):
    trainer, _ = trainer_for(tmp_path, texts([24] * 4), "1GiB")
    checkpoint_by_hand([trainer.model.transformer.h[0].mlp])
    with pytest.warns(UserWarning, match="cannot take over"):
        trainer.train()


def test_auto_find_batch_size_goes_down_to_a_batch_that_fits(tmp_path):
    data, options = texts([64] * 12), {"auto_find_batch_size": True, "per_device_train_batch_size": 4}
    least = train(tmp_path, data, "min", per_device_train_batch_size=3).attached.plan.budget
    run = train(tmp_path, data, least + 4096, **options)
    assert run.trainer.state.train_batch_size == 3
    assert max(run.peaks) <= least + 4096

    trainer, watching = trainer_for(tmp_path, data, 1000, **options)
    with pytest.raises(ctr.torch.BudgetError):  # Not even the weights fit, so no smaller batch is tried.
        trainer.train()
    assert {len(batch["labels"]) for batch in watching.batches} == {4}


def test_auto_is_what_the_device_has_free(tmp_path, monkeypatch):
    """The device has 254 MiB free, and this process holds 4 MiB of it."""
    room_on = budgets.room_on
    monkeypatch.setattr(budgets, "room_on", lambda _: room_on(torch.device("cuda", 0)))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (254 * MIB, 1000 * MIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 4 * MIB)
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda device: 1.0)
    run = train(tmp_path, texts([64] * 4), "auto")
    assert max(run.peaks) <= run.attached.plan.budget == 2 * MIB < run.attached.plan.plain_peak

    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (9996 * MIB, 16000 * MIB))
    assert budgets.room_on(None) == 9000 * MIB
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda device: 0.5)
    assert budgets.room_on(None) == 7200 * MIB


def test_attaching_again_replaces_the_budget_and_detaching_ends_it(tmp_path):
    trainer, watching = trainer_for(tmp_path, texts([24] * 4), 1000)
    ctr.torch.attach(trainer, 2000).detach()
    trainer.train()
    assert watching.attached.plan is None
    assert not {"train", "get_batch_samples"} & vars(trainer).keys()


def test_what_cannot_work_is_refused(tmp_path):
    trainer, _ = trainer_for(tmp_path, texts([24] * 4), "auto", use_cpu=True)
    with pytest.raises(ctr.InputError, match=r"needs a CUDA device.*6GiB"):
        trainer.train()
    with pytest.raises(ctr.InputError, match="budget: '6 gigs'"):
        ctr.torch.attach(trainer, "6 gigs")
    with pytest.raises(ctr.InputError, match="unknown cost model 'empirical'"):
        ctr.torch.attach(trainer, "6GiB", costs="empirical")
    with pytest.raises(ctr.InputError, match=r"not GPT2LMHeadModel.*ctr\.torch\.plan"):
        ctr.torch.attach(trainer.model, "6GiB")
    trainer.args._n_gpu = 2
    with pytest.raises(ctr.InputError, match="torchrun"):
        ctr.torch.attach(trainer, "6GiB")
    trainer.is_fsdp_enabled = True
    with pytest.raises(ctr.InputError, match="FSDP"):
        ctr.torch.attach(trainer, "6GiB")


def test_a_native_plan_is_made_anew_for_a_larger_batch(tmp_path):
    data, options = texts([40] * 2 + [48] * 2 + [30] * 2), {"max_steps": 3, "train_sampling_strategy": "sequential"}
    plain = train(tmp_path, data, **options)
    trainer, watching = trainer_for(tmp_path, data, **options)
    watching.attached = ctr.torch.attach(trainer, budget := int(0.8 * max(plain.peaks)), native=True)
    trainer.train()
    assert_same_state(trainer.model, plain.model)
    assert max(watching.gauge.peaks) <= budget
    assert watching.plans[0] is not watching.plans[1] is watching.plans[2]
    assert watching.plans[1].code


def test_a_trainer_that_compiles_gets_a_native_plan_and_says_so(tmp_path):
    data, options = texts([64] * 6), {"max_steps": 3, "torch_compile": True, "torch_compile_backend": "aot_eager"}
    runs = []
    for share in None, 0.8:
        torch.compiler.reset()
        trainer, watching = trainer_for(tmp_path, data, build=llama, **options)
        attached = share and ctr.torch.attach(trainer, budget := int(share * runs[0][1]), costs="analytic")
        with pytest.warns(UserWarning, match="compiles the model") if share else warnings.catch_warnings():
            trainer.train()
        runs.append((trainer.model, max(watching.gauge.peaks[1:])))
    assert "the plan is native" in str(attached.plan)
    assert runs[1][1] <= attached.plan.measured_peak <= budget
    assert attached.plan.schedule.compiled
    assert_same_state(runs[1][0], runs[0][0])

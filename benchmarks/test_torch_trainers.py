"""Fine-tune pretrained distilgpt2 in a Trainer, with and without a budget. It downloads the model.

OMP_NUM_THREADS=1 pytest benchmarks/test_torch_trainers.py -s
"""

import random
import time
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("accelerate")

import peft
import transformers as hf

import ctr.torch
from ctr._base.units import format_bytes, parse_bytes
from tests.ctr.torch.gauge import Gauge
from tests.ctr.torch.training import assert_same_state

NAME = "distilbert/distilgpt2"


class Watching(hf.TrainerCallback):
    """Measures each update, and the time between two, in which any planning falls."""

    def __init__(self):
        self.gauge, self.plans, self.attached = Gauge(), [], None
        self.updating = self.waiting = 0.0

    def _lap(self):
        before, self._now = getattr(self, "_now", 0.0), time.process_time()
        return self._now - before

    def on_epoch_begin(self, *_, **__):
        self._lap()

    on_evaluate = on_save = on_epoch_begin

    def on_step_begin(self, args, state, control, model, optimizer, **_):
        self.waiting += self._lap()
        if self.attached and self.attached.plan not in self.plans:
            self.plans.append(self.attached.plan)
        self.gauge.start(model, [optimizer], [])

    def on_step_end(self, *_, **__):
        self.updating += self._lap()
        self.gauge.stop()
        self._lap()


def fine_tune(folder, lora, budget=None, resume=None):
    hf.set_seed(0)
    tokenizer, model = hf.AutoTokenizer.from_pretrained(NAME), hf.AutoModelForCausalLM.from_pretrained(NAME)
    tokenizer.pad_token = tokenizer.eos_token
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    text, choices = Path(random.__file__).read_text(encoding="utf-8"), random.Random(0)
    rows = [
        tokenizer(text[start : start + 1200], truncation=True, max_length=choices.randrange(64, 257))
        for start in range(0, 34 * 800, 800)
    ]
    often = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "num_train_epochs": 1}
    args = hf.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **often, **sizes)
    collator, watching = hf.DataCollatorForLanguageModeling(tokenizer, mlm=False), Watching()
    trainer = hf.Trainer(model, args, collator, rows[:32], rows[32:], callbacks=[watching])
    if budget:
        watching.attached = ctr.torch.attach(trainer, budget)
    trainer.train(resume_from_checkpoint=resume)
    return model, watching


@pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")
@pytest.mark.parametrize(("lora", "budget"), [(False, "1.9GiB"), (True, "1GiB")], ids=["in full", "with LoRA"])
def test_distilgpt2(lora, budget, tmp_path):
    expected, plain = fine_tune(tmp_path / "plain", lora)
    print("\nplain:", *map(format_bytes, plain.gauge.peaks), f"in {plain.updating:.1f} s")
    for name, resume in (("run", None), ("resumed", tmp_path / "run" / "checkpoint-2")):
        model, run = fine_tune(tmp_path / name, lora, budget, resume)
        print(f"{name}:", *map(format_bytes, run.gauge.peaks), f"in {run.updating:.1f} s")
        print(f"{len(run.plans)} plans in {run.waiting:.1f} s", run.plans[-1], run.plans[-1].memory, sep="\n")
        assert_same_state(model, expected)
        assert max(run.gauge.peaks) <= parse_bytes(budget) < max(plain.gauge.peaks)

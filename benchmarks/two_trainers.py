"""One of two processes that train under DDP, with and without a budget. It takes torchrun's environment."""

import os
import sys

import torch

from tests.ctr.torch import test_hugging_face as hugging_face
from tests.ctr.torch import test_lightning as lightning
from tests.ctr.torch.training import assert_same_state

RANK = int(os.environ["RANK"])


class Gathering(hugging_face.hf.Trainer):
    def compute_loss(self, model, inputs, **kwargs):
        self.tokens = self.accelerator.gather_for_metrics(inputs["attention_mask"].sum()).tolist()
        return super().compute_loss(model, inputs, **kwargs)


def assert_within(budget, run, plain):
    """The buckets are older than each step but the second, which allocates them anew."""
    buckets = sum(parameter.nbytes for parameter in run.model.parameters())
    assert_same_state(run.model, plain.model)
    assert max(peak + buckets * (number != 1) for number, peak in enumerate(run.peaks)) <= budget
    assert max(plain.peaks) + buckets > budget


def check_hugging_face(folder):
    """Only the second process meets a longer batch and plans again, so any communication would leave it waiting."""
    data, budget = hugging_face.texts([64] * 6 + [96] * 2 + [64] * 4), 2_600_000
    options = {"kind": Gathering, "train_sampling_strategy": "sequential", "ddp_backend": "gloo", "max_steps": 3}
    plain, run = (hugging_face.train(folder, data, limit, **options) for limit in (None, budget))
    assert_within(budget, run, plain)
    assert len({id(plan) for plan in run.plans}) == 1 + RANK


def check_lightning(folder):
    def fit(budget):
        data = lightning.batches([512, 512 + 160 * RANK, 512])
        return lightning.fit(folder, lightning.Regressor, data, budget, strategy="ddp", devices=2)

    plain, run = fit(None), fit(budget := 4_500_000)
    assert_within(budget, run, plain)
    assert run.seen == plain.seen


if __name__ == "__main__":
    check_hugging_face(sys.argv[1])
    check_lightning(sys.argv[1])
    torch.distributed.destroy_process_group()

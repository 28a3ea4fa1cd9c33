"""The cost models' errors against real steps.

OMP_NUM_THREADS=1 pytest benchmarks/test_torch_cost_models.py -s --benchmark-disable
"""

from functools import partial

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import ctr.torch
from tests.ctr.torch.models import MODELS

SIZED = {
    "gpt2": {"width": 128, "length": 128},
    "llama": {"width": 128, "length": 128},
    "bert": {"width": 128, "length": 128},
    "vit": {"width": 192},
    "resnet": {"side": 128},
    "t5": {"width": 128, "length": 96},
    "unrolled": {"width": 512, "length": 48},
}


@pytest.mark.parametrize("name", SIZED)
def test_cost_models_against_real_steps(benchmark, name):
    model, inputs = MODELS[name](batch=12, **SIZED[name])

    def step(batch):
        model(**{key: tensor[:batch] for key, tensor in inputs.items()})["loss"].backward()

    run = partial(ctr.torch.validate, model, step, sizes=[2, 3, 4, 5], size=12, tightness=[0.3, 0.6, 0.85])
    validation = benchmark.pedantic(run, rounds=1)
    print(f"\n{name}\n{validation}")
    benchmark.extra_info |= {costs: vars(score) for costs, score in validation.scores.items()}
    assert validation.scores["profile"].peak_error < 0.05
    assert validation.scores["profile"].time_error < 0.1

"""Fake tensors do not show what a kernel allocates for itself. The estimates of that, against real kernels."""

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

import ctr.torch
from tests.ctr.torch.training import peak_of

pytestmark = pytest.mark.slow

SHAPE = (8, 4, 256, 64)
OPERATORS = {
    "softmax": lambda x: x.softmax(-1),
    "transposed softmax": lambda x: x.mT.log_softmax(-1),
    "transposed layer norm": lambda x: F.layer_norm(x.mT, SHAPE[2:3]),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x),
    "mean squared error": lambda x: F.mse_loss(x, x.detach()),
    "Huber loss": lambda x: F.huber_loss(x, x.detach()),
    "binary cross entropy": lambda x: F.binary_cross_entropy_with_logits(x, x.detach()),
    "logsumexp": lambda x: x.logsumexp(-1),
    "roll": lambda x: x.roll((1, 1), (2, 3)),
    "mean of columns": lambda x: x.mean((0, 1, 2)),
    "product with a mask": lambda x: x * (x > 0),
    "maximum": lambda x: x.amax(-1),
    "choice of two types": lambda x: torch.where(x > 0, x, x.double()),
}


class Applied(nn.Module):
    def __init__(self, operator, dtype, device=None):
        super().__init__()
        self.operator, self.x = operator, nn.Parameter(torch.ones(SHAPE, dtype=dtype, device=device))

    def forward(self):
        return self.operator(self.x)

    def step(self):
        result = self()
        result.backward(torch.ones_like(result))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPERATORS)
def test_a_peak_on_the_meta_device_covers_the_kernels_own_memory(name, dtype):
    meta, real = Applied(OPERATORS[name], dtype, "meta"), Applied(OPERATORS[name], dtype)
    plan = ctr.torch.plan(meta, meta.step, "1GiB", native=True, progress=False)
    assert 0.99 * peak_of(real, real.step) <= plan.plain_peak <= 1.25 * peak_of(real, real.step)

"""Steps as people write them: the least budget is no more than checkpointing every block by hand needs."""

import gc
import warnings
import weakref

import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.nn.functional import softplus
from torch.utils.checkpoint import checkpoint

import ctr.torch
from tests.ctr.torch.blocks import WIDTH, follow, seed, stack
from tests.ctr.torch.training import assert_same_state, checkpoint_by_hand, counting_replays, peak_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")]


def blocks(count):
    def block():
        return nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 128), nn.GELU(), nn.Linear(128, WIDTH))

    return nn.Sequential(*(block() for _ in range(count)))


def build():
    seed(0)
    model = nn.ModuleDict({"g": blocks(5), "d": blocks(4), "head": nn.Linear(WIDTH, 256)})
    model.optimizers = [torch.optim.Adam(model[part].parameters()) for part in "gd"]
    return model, torch.randn(512, WIDTH)


def gan(model, x):
    generator, discriminator = model.optimizers
    discriminator.zero_grad()
    softplus(-model.d(x)).mean().backward()
    fake = model.g(torch.randn_like(x))
    softplus(model.d(fake.detach())).mean().backward()
    discriminator.step()
    generator.zero_grad()
    softplus(-model.d(fake)).mean().backward()
    generator.step()


def gan_that_freezes_each_half(model, x):
    for optimizer, trained in zip(model.optimizers, "gd", strict=True):
        for part in "gd":
            model[part].requires_grad_(part == trained)
        softplus(model.d(model.g(x))).mean().backward()
        optimizer.step()
        model.zero_grad()


def retained(model, x):
    y = model.g(x)
    y.square().mean().backward(retain_graph=True)
    y.abs().mean().backward()


def weighted_by_gradients(model, x):
    y, last = model.g(x), model.g[-1][-1].weight
    near, adversarial = (y - x).abs().mean(), model.d(y).mean()
    norms = [torch.autograd.grad(loss, last, retain_graph=True)[0].norm() for loss in (near, adversarial)]
    (near + (norms[0] / norms[1]).detach() * adversarial).backward()


def head_in_chunks(model, x):
    y = model.g(x)
    cut = y.detach().requires_grad_()
    for chunk in cut.chunk(4):
        model.head(chunk).logsumexp(-1).mean().backward()
    y.backward(cut.grad)


def two_graphs_in_the_order_they_were_made(model, x):
    first, second = model.g(x).square().mean(), model.d(x).square().mean()
    first.backward()
    second.backward()


def with_hooks(hooks):
    def step(model, x):
        with hooks():
            y = model.g(x)
        y.square().mean().backward()

    return step


def quantised(tensor):
    scale = tensor.abs().max() / 127 if tensor.numel() else 1.0
    return (tensor / scale).to(torch.int8), scale


def left_on(reentrant):
    def step(model, x):
        x = x.detach().requires_grad_()
        for block in model.g:
            x = checkpoint(type(block).forward.__get__(block), x, use_reentrant=reentrant)
        model.d(x).square().mean().backward()

    return step


STEPS = {
    "a GAN": gan,
    "a GAN that freezes each half": gan_that_freezes_each_half,
    "retain_graph": retained,
    "autograd.grad for a loss weight": weighted_by_gradients,
    "a head in chunks": head_in_chunks,
    "two graphs, first in, first out": two_graphs_in_the_order_they_were_made,
    "hooks that halve": with_hooks(lambda: saved_tensors_hooks(torch.Tensor.bfloat16, torch.Tensor.float)),
    "hooks that quantise": with_hooks(lambda: saved_tensors_hooks(quantised, lambda pair: pair[0] * pair[1])),
    "save_on_cpu": with_hooks(save_on_cpu),
    "checkpointing left on": left_on(reentrant=False),
    "reentrant checkpointing left on": left_on(reentrant=True),
}


def train(model, x, step):
    seed(1)
    for _ in range(3):
        step(model, x)
        if step is not gan:
            model.zero_grad(set_to_none=True)


@pytest.mark.parametrize("name", STEPS)
def test_the_least_budget_is_no_more_than_by_hand(name):
    step, (plain, x), (by_hand, _) = STEPS[name], build(), build()
    checkpoint_by_hand([*by_hand.g, *by_hand.d])
    theirs = x.nbytes + peak_of(by_hand, lambda: train(by_hand, x, step))
    plain_peak = x.nbytes + peak_of(plain, lambda: train(plain, x, step))
    step(plain, x)
    for budget in (theirs, (theirs + plain_peak) // 2):
        model, _ = build()
        ctr.torch.plan(model, lambda: step(model, x), budget).apply(model)  # noqa: B023
        assert x.nbytes + peak_of(model, lambda: train(model, x, step)) <= budget  # noqa: B023
        step(model, x)
        assert_same_state(model, plain)


def test_a_weight_that_a_hook_computes_is_counted_once():
    def make():
        model, step = stack()
        with warnings.catch_warnings(action="ignore"):
            for block in (*model.blocks, *model.others):
                nn.utils.weight_norm(block.up)
        return model, step

    model, step = make()
    plan = ctr.torch.plan(model, step, "min")
    plan.apply(model)
    peak = peak_of(model, lambda: [(model.zero_grad(), step()) for _ in range(3)])
    assert peak + 256 * WIDTH * 4 == plan.budget


@pytest.mark.parametrize("budget", [None, 0])
def test_a_graph_that_is_let_go_of_frees_all_without_the_collector(budget):
    warnings.simplefilter("ignore", ctr.torch.BudgetWarning)
    model, _ = stack()
    follow(model, ["model", "model.blocks.0", "model.others.1"], {"model": 1}, budget)
    storages = []
    for module in model.modules():
        module.register_forward_hook(lambda module, args, y: storages.append(weakref.ref(y.untyped_storage())))
    gc.disable()
    try:
        for backward in (False, True, False, True):
            loss = model(torch.randn(8, WIDTH)).sum()
            if backward:
                loss.backward(retain_graph=True)
            del loss
            assert not any(storage() is not None for storage in storages)
    finally:
        gc.enable()


def test_a_long_chain_is_replayed_and_freed_without_recursion():
    class Chain(nn.Linear):
        def forward(self, x):
            x = super().forward(x)
            for _ in range(20_000):
                x = x.sin()
            return x

    model = Chain(2, 2)
    follow(model, ["model"])
    with counting_replays() as replays:
        model(torch.ones(2)).sum().backward()
    assert replays == [20_000]


def test_torch_func_takes_a_planned_model_as_it_is():
    (model, step), (reference, _), x = stack(), stack(), torch.randn(4, WIDTH)
    ctr.torch.plan(model, step, "min").apply(model)
    slopes = [torch.func.grad(lambda x, each=each: each(x).sum())(x) for each in (model, reference)]
    assert torch.equal(*slopes)

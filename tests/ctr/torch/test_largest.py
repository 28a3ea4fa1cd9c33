"""The largest size that fits is the one that trying each would find."""

from functools import partial

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import ctr
import ctr.torch
from tests.ctr.torch.blocks import WIDTH, Normalised, stack
from tests.ctr.torch.models import gpt2
from tests.ctr.torch.training import assert_same_state, step_peak

pytestmark = pytest.mark.slow

largest = partial(ctr.torch.largest, progress=False)


def rows(model):
    return lambda size: model(torch.randn(size, WIDTH)).square().mean().backward()


def test_the_largest_batch_trains_within_the_budget_and_the_next_is_refused(capsys):
    model, untouched, budget = stack(Normalised, depth=2)[0], stack(Normalised, depth=2)[0], 4 * 2**20
    step, optimizer = rows(model), torch.optim.AdamW(model.parameters())
    found = ctr.torch.largest(model, step, "4MiB", optimizer=optimizer)
    assert_same_state(model, untouched)
    assert not optimizer.state
    assert len(found.trials) == len(capsys.readouterr().err.splitlines()) <= 12
    assert max(trial.least for trial in found.trials) < 2 * budget
    assert f"next        {found.size + 1} needs" in str(found)
    with pytest.raises(ctr.torch.BudgetError):
        ctr.torch.plan(model, partial(step, found.size + 1), budget, optimizer=optimizer)

    found.plan.apply(model)
    for _ in range(2):
        peak = step_peak(model, lambda: (step(found.size), optimizer.step()), optimizer=optimizer)
        optimizer.zero_grad()
    assert 0.99 * budget < peak <= budget


def test_the_longest_sequence_is_the_one_that_trying_each_finds():
    model, lengths = gpt2(layers=2, width=16)[0], range(32, 200, 32)

    def step(length):
        tokens = torch.ones(1, length, dtype=torch.long)
        model(tokens, labels=tokens).loss.backward()

    least = [ctr.torch.plan(model, partial(step, n), "min", progress=False).budget for n in lengths[2:5]]
    assert least == sorted(least)
    assert largest(model, step, least[1], sizes=lengths).size == lengths[3]
    assert largest(model, step, least[1] - 1, sizes=list(lengths)).size == lengths[2]


@pytest.mark.parametrize(
    ("error", "told"), [(IndexError("no such position"), "raises IndexError"), (torch.OutOfMemoryError(), "runs out")]
)
def test_a_size_at_which_the_step_fails_is_a_limit_that_is_named(error, told):
    model = nn.Linear(WIDTH, 1)

    def step(size):
        if size > 11:
            raise error
        rows(model)(size)

    found = largest(model, step, "8KiB")
    assert found.size == 11
    assert f"12 {told}" in str(found)


@pytest.mark.cpu_only
def test_the_ends_of_the_sizes():
    model = nn.Linear(WIDTH, WIDTH)
    one = ctr.torch.plan(model, partial(rows(model), 1), "min", progress=False).budget
    assert largest(model, rows(model), one).size == 1
    assert "none was among" in str(found := largest(model, rows(model), "1GiB", sizes=[1, 5, 9]))
    assert found.size == 9
    with pytest.raises(ctr.torch.BudgetError) as refusal:
        largest(model, rows(model), one - 1)
    assert refusal.value.least == one


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": "min"}, "grows with the size"),
        ({"budget": "50%"}, "grows with the size"),
        pytest.param({"budget": "auto"}, "needs a CUDA device", marks=pytest.mark.cpu_only),
        ({"costs": "empirical"}, "unknown cost model"),
        *(({"sizes": sizes}, "rising series") for sizes in ([], [4, 2], range(5), range(9, 1, -1), [1.5], 64, "12")),
        ({}, "needs no more at size"),
    ],
)
def test_what_has_no_answer_is_refused(options, message):
    model = nn.Linear(WIDTH, 1)
    with pytest.raises(ctr.InputError, match=message):
        largest(model, lambda size: rows(model)(4), **{"budget": "1GiB"} | options)


def test_a_fault_of_the_step_is_raised():
    with pytest.raises(ZeroDivisionError):
        largest(nn.Linear(1, 1), lambda size: 1 / 0, "1GiB")

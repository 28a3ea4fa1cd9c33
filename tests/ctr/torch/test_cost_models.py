"""The empirical model, the validation run, and the timing of candidates. How well times agree is a benchmark."""

from types import SimpleNamespace

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import numpy as np
import torch

import ctr
import ctr.torch
from ctr.torch.planning.empirical import Extrapolation
from ctr.torch.planning.modelling import StepModel
from ctr.torch.planning.validation import Run, Score, Validation
from tests.ctr.torch.blocks import WIDTH, stack
from tests.ctr.torch.models import gpt2, unrolled
from tests.ctr.torch.training import peak_of

pytestmark = pytest.mark.slow


def sized_gpt2(dimension):
    model, seen = gpt2(layers=2)[0], set()

    def step(size):
        seen.add(size)
        tokens = torch.randint(128, (size, 32) if dimension == "batch" else (2, size))
        model(tokens, labels=tokens).loss.backward()

    return model, step, seen


@pytest.mark.parametrize(
    ("dimension", "sizes", "size"), [("batch", [2, 3, 4, 6], 24), ("length", [16, 24, 32, 48], 256)]
)
def test_sizes_are_extrapolated_to_a_size_that_is_never_run(dimension, sizes, size):
    model, step, seen = sized_gpt2(dimension)
    predicted = ctr.torch.profile(model, step, costs="empirical", sizes=sizes, size=size)
    assert seen == set(sizes)
    measured = ctr.torch.profile(model, lambda: step(size), costs="analytic")
    assert (predicted.ids, predicted.tape, predicted.checkpoint) == (measured.ids, measured.tape, measured.checkpoint)
    for tightness in (0, 0.5, 1):
        assert ctr.bound_at(predicted, tightness) == pytest.approx(ctr.bound_at(measured, tightness), rel=0.02)


def test_an_empirical_plan_is_confirmed_at_its_own_size():
    model, step, _ = sized_gpt2("length")
    plan = ctr.torch.plan(model, step, "60%", costs="empirical", sizes=[16, 24, 32, 48], size=192)
    plan.apply(model)
    assert 0.99 * plan.measured_peak < peak_of(model, lambda: step(192)) <= plan.budget


def test_a_loop_that_grows_with_the_size_is_refused():
    model, inputs = unrolled()

    def step(length):
        model(**{name: tokens[:, :length] for name, tokens in inputs.items()})["loss"].backward()

    with pytest.raises(ctr.InputError, match="other calls"):
        ctr.torch.profile(model, step, costs="empirical", sizes=[2, 3, 4, 5], size=20)


def test_times_are_extrapolated_as_the_work_grows():
    def at(n):
        seconds = np.array([1e-4 + 1e-5 * n, 3e-4 + 3e-5 * n, 2e-4 + 1e-6 * n**2])
        work = SimpleNamespace(seconds=seconds, flops=np.array([n, 3 * n, n * n]) * 1e6)
        return SimpleNamespace(names=["Linear", "Linear", "Attention"], replay=work)

    sizes = [8, 16, 24, 32]
    assert Extrapolation(sizes, 256).seconds([at(n) for n in sizes]) == pytest.approx(at(256).replay.seconds, rel=0.02)


def test_scores_count_only_pairs_that_differ_by_more_than_the_noise():
    def run(seconds, good, bad):
        return Run((), seconds, 100, {"good": good, "bad": bad}, {"good": 101, "bad": 150})

    fast, slow, unclear = run((0.99, 1, 1.01), 1.1, 3), run((1.99, 2, 2.01), 2.2, 1), run((1, 1.5, 2), 1.65, 1.5)
    validation = Validation([fast, slow, unclear], [(fast, slow), (fast, unclear)])
    assert validation.scores["good"] == Score(pytest.approx(0.1), pytest.approx(0.01), wrong_winners=0, decided_pairs=1)
    assert validation.scores["bad"] == Score(0.5, 0.5, wrong_winners=1, decided_pairs=1)
    assert "1 of 1" in str(validation)


def test_a_validation_runs_every_scheme_against_all_three_models():
    model, step, _ = sized_gpt2("batch")
    validation = ctr.torch.validate(model, step, sizes=[2, 3, 4, 6], size=16, tightness=[0.3, 0.7], repeats=3)
    assert list(validation.scores) == ["analytic", "profile", "empirical"]
    assert len(validation.pairs) >= 2
    assert all(len(run.seconds) == 3 for run in validation.runs)
    assert all(score.peak_error < 0.05 for score in validation.scores.values())


def test_the_fastest_candidate_is_kept(monkeypatch):
    timed = {}
    monkeypatch.setattr(StepModel, "time_scheme", lambda _, scheme: timed.setdefault(scheme, 1 / (1 + len(timed))))
    model, step = stack(depth=6)
    plan = ctr.torch.plan(model, step, "60%", candidates=3)
    assert len(timed) == 3
    assert plan.schedule.schemes[0] == list(timed)[-1]
    plan.apply(model)
    assert peak_of(model, step) + 256 * WIDTH * 4 <= plan.budget

"""Choices among single operators: simulated as they run, and never worse than whole calls and stretches."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

import numpy as np
import torch

import ctr.torch
from ctr.torch.measure.rehearsal import Rehearsal
from ctr.torch.planning.choosing import Chooser
from ctr.torch.planning.modelling import measure
from ctr.torch.planning.operators import OperatorSearch, State
from tests.ctr.torch import models
from tests.ctr.torch.training import assert_same_state, flops_of, peak_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::ctr.torch.BudgetWarning")]


def peak(model, step):
    model.zero_grad()
    torch.manual_seed(1)
    return step.batch_bytes + peak_of(model, step)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
@pytest.mark.parametrize(("name", "shape"), models.MOST_EXTRA_FLOPS)
@pytest.mark.cpu_only
def test_extra_flops_at_the_peak_of_checkpointing_every_block(name, shape):
    reference, step = models.build(name, **models.SHAPES[shape])
    plain = flops_of(step)
    reference.gradient_checkpointing_enable()
    budget = peak(reference, step)

    model, step = models.build(name, **models.SHAPES[shape])
    ctr.torch.plan(model, step, budget, costs="analytic").apply(model)
    assert flops_of(step) / plain - 1 <= models.MOST_EXTRA_FLOPS[name, shape]
    assert peak(model, step) <= budget
    assert_same_state(model, reference)


@pytest.mark.parametrize("name", ["gpt2", "llama", "resnet", "t5"])
def test_random_choices_have_their_simulated_peaks(name):
    model, step = models.build(name)
    dice = np.random.default_rng(0)
    with Rehearsal(model, step, None) as rehearsal:
        modelled = measure(rehearsal, step, "analytic")
        survey = modelled.survey
        search = OperatorSearch(survey.graph, modelled.search().leanest().scheme, ())
        for share in (0.3, 0.6, 1):
            modes = np.zeros(len(survey.graph.names), dtype=np.int8)
            modes[search.switches.operators] = dice.integers(3, size=len(search.switches.operators))
            flags = np.concatenate([modes, dice.random(len(search.spans)) < share]).astype(np.int8)
            state = State(flags, search.regions.is_selective)
            confirmation = modelled.confirm(search.scheme(state), accumulating=False)
            measured = confirmation.peak
            # Replays that run one after another for the same tensor are simulated as if at once, on the safe side.
            assert 0.98 * measured <= survey.footprint.resident + search.peak(state) <= 1.1 * measured, (
                confirmation.memory
            )


def test_the_plan_tells_the_proof_from_the_operators_gain(monkeypatch, tmp_path):
    plain = flops_of(models.build("bert")[1])

    def extra_under_plan():
        model, step = models.build("bert")
        plan = ctr.torch.plan(model, step, "60%", costs="analytic")
        plan.save(tmp_path / "plan.json")
        assert ctr.torch.Plan.load(tmp_path / "plan.json") == plan
        plan.apply(model)
        return plan, flops_of(step) - plain

    plan, extra = extra_under_plan()
    monkeypatch.setattr(Chooser, "refine", lambda *_: None)
    exact, exact_extra = extra_under_plan()
    assert extra < exact_extra
    assert plan.operator_gain.share == pytest.approx(1 - extra / exact_extra, abs=0.15)
    assert plan.proof == exact.proof
    assert plan.proof.gap < 0.01
    assert "among whole calls and stretches" in str(plan)
    assert "not proven" in str(plan)
    assert exact.operator_gain is None
    assert "not proven" not in str(exact)

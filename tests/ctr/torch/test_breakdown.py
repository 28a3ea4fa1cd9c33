"""What fills the peak, against sizes worked out by hand."""

import pickle

import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import ctr.torch
from ctr.torch.measure.recording import Recorder
from tests.ctr.torch.blocks import WIDTH, Normalised, Wide, stack
from tests.ctr.torch.gauge import allocated
from tests.ctr.torch.models import build
from tests.ctr.torch.training import step_peak

pytestmark = pytest.mark.slow

LOGITS = "logits and loss"


def bytes_in(module):
    return sum(parameter.nbytes for parameter in module.parameters())


@pytest.mark.cpu_only
def test_the_plain_step_by_kind_and_by_module(tmp_path):
    model, step = stack(batch=1024)
    plan = ctr.torch.plan(model, step, "100%", optimizer=torch.optim.SGD(model.parameters(), momentum=0.9))
    memory, narrow = plan.memory, 4 * 1024 * WIDTH
    assert memory.peak == plan.measured_peak == sum(memory.by_module.values())
    assert memory.by_kind["parameters"] == memory.by_kind["optimizer state"] == bytes_in(model)
    assert memory.by_kind["batch and other"] == narrow
    # A block makes its tanh, which is eight times as wide, and its result, which the next block saves.
    assert memory.shares["model.blocks.1"] == {"activations": 9 * narrow}
    assert memory.by_module["model.blocks.*"] == 3 * 9 * narrow
    assert memory.by_module["model.blocks.*.up"] == 3 * 2 * bytes_in(model.blocks[0].up)
    assert memory.moment == "in the backward pass of model.others.2"
    assert memory.remedy is None
    plan.save(tmp_path / "plan.json")
    assert ctr.torch.Plan.load(tmp_path / "plan.json").memory == memory


@pytest.mark.parametrize("wrappers", [[], ["0"], ["0", "1"]])
def test_the_parts_of_a_wrapped_model_stay_apart(wrappers):
    parts = ["embed.word", "embed.place", *(f"layers.{i}.{part}" for i in "01" for part in ("mlp.0", "mlp.2", "norm"))]
    prefixes = [f"model.{place}.net" for place in wrappers] or ["model.net"]
    memory = ctr.torch.Breakdown("", {f"{prefix}.{part}": {"parameters": 1} for prefix in prefixes for part in parts})
    found = {group.partition("net.")[2]: size // len(prefixes) for group, size in memory.by_module.items()}
    assert found == {"layers.*.mlp": 4, "layers.*.norm": 2, "embed.word": 1, "embed.place": 1}


def test_a_peak_in_the_optimizer_has_all_gradients():
    model, step = stack(batch=2)
    memory = ctr.torch.plan(model, step, "min", optimizer=torch.optim.Adam(model.parameters(), foreach=True)).memory
    assert "optimizer" in memory.moment
    assert memory.by_kind["gradients"] == allocated(*model.parameters())
    assert memory.by_kind["temporaries"] == pytest.approx(bytes_in(model), rel=0.01)
    assert memory.shares["model.first"]["gradients"] == bytes_in(model.first)


@pytest.mark.cpu_only
def test_gradients_that_accumulate_and_what_is_recomputed():
    model, step = stack(Normalised, batch=1024)  # Its largest blocks are not the last, so they are recomputed.
    memory = ctr.torch.plan(model, step, "min", accumulate=True).memory
    assert memory.by_kind["gradients"] == allocated(*model.parameters())
    assert memory.by_kind["recomputed activations"] >= 8 * 4 * 1024 * WIDTH


@pytest.mark.parametrize(("name", "head"), [("gpt2", "model.lm_head"), ("bert", "model.cls.predictions.decoder")])
def test_the_error_blames_the_logits_of_a_large_vocabulary(name, head):
    model, _ = build(name, layers=1, width=16)
    model.resize_token_embeddings(4000, mean_resizing=False)
    tokens = torch.randint(4000, (4, 32))
    with pytest.raises(ctr.torch.BudgetError, match=r"(?s)by kind +logits and loss.*chunks") as refusal:
        ctr.torch.plan(model, lambda: model(tokens, labels=tokens).loss.backward(), "1MiB")
    memory = pickle.loads(pickle.dumps(refusal.value)).memory
    assert memory.peak == refusal.value.least
    # The logarithms of the probabilities, their gradient, and that of the logits.
    assert memory.shares[head][LOGITS] == pytest.approx(3 * 4 * 128 * 4000, rel=0.01)


@pytest.mark.parametrize("name", ["gpt2", "vit"])
def test_a_small_head_is_not_blamed(name):
    assert ctr.torch.plan(*build(name, layers=2), "100%").memory.remedy is None


@pytest.mark.skipif(not hasattr(nn, "LinearCrossEntropyOptions"), reason="this torch has no chunked loss")
@pytest.mark.parametrize("tied", [False, True], ids=["a module", "a function"])
def test_the_remedy_helps(tied):
    model = nn.ModuleDict({"trunk": nn.Sequential(Wide(), Wide()), "head": nn.Linear(WIDTH, 2000, bias=False)})
    x, labels = torch.randn(512, WIDTH), torch.randint(2000, (512,))

    def whole():
        hidden = model.trunk(x)
        logits = hidden @ model.head.weight.T if tied else model.head(hidden)
        nn.functional.cross_entropy(logits, labels).backward()

    def chunked():
        options = nn.LinearCrossEntropyOptions()
        nn.functional.linear_cross_entropy(model.trunk(x), model.head.weight, labels, options=options).backward()

    before, after = (ctr.torch.plan(model, step, "100%").memory for step in (whole, chunked))
    assert before.peak == step_peak(model, whole, x, labels)
    assert before.by_kind[LOGITS] == pytest.approx(4 * 4 * 512 * 2000, rel=0.01)
    assert before.remedy
    assert after.peak < before.peak / 4
    assert after.remedy is None
    assert after.by_kind.get(LOGITS, 0) < model.head.weight.nbytes


def test_a_device_that_runs_out_is_told_what_filled_it(monkeypatch):
    """It has room for the logits and their logarithms, but not for a gradient beside them."""
    model = nn.Sequential(Wide(), nn.Linear(WIDTH, 2000))
    x, labels, confirming = torch.randn(512, WIDTH), torch.randint(2000, (512,)), []
    begin = Recorder.begin_round
    monkeypatch.setattr(Recorder, "begin_round", lambda *args: confirming.append(begin(*args)))

    def step():
        loss = nn.functional.cross_entropy(model(x), labels)
        if confirming:
            raise torch.OutOfMemoryError("CUDA out of memory")
        loss.backward()

    with pytest.raises(
        ctr.torch.BudgetError, match=r"(?s)fits the device.*before the device runs out.*chunks"
    ) as error:
        ctr.torch.plan(model, step, "1GiB")
    assert error.value.memory.shares["model.1"][LOGITS] == pytest.approx(2 * 4 * 512 * 2000, rel=0.01)

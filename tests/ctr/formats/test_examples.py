import pytest

import ctr
from ctr.sweep import Sweep
from tests.support import ROOT, instance


def test_an_example_loads_by_name_unless_a_file_has_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpt2").mkdir()
    assert ctr.load("gpt2") == instance("gpt2")
    ctr.save(instance("sequence"), "thesis")
    assert ctr.load("thesis") == instance("sequence")


def test_a_missing_file_is_never_taken_for_an_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("thesis.json", "./thesis", "instances/thesis.json"):
        with pytest.raises(ctr.InputError, match="No such file"):
            ctr.load(name)
    with pytest.raises(ctr.InputError, match=r"resnet50: it is neither a file nor one of the examples.* resnet-50"):
        ctr.load("resnet50")


def test_the_manual_names_every_example():
    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert [file.stem for file in (ROOT / "instances").glob("*.json") if f"`{file.stem}`" not in manual] == []


def test_a_sweep_takes_examples_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Sweep.from_dict({"trees": ["gpt2"], "tightness": 0.5}).trees == {"gpt2": ROOT / "instances" / "gpt2.json"}
    assert "gpt2.json" in Sweep.load("baselines").trees

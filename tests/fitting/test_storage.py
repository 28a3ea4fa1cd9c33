import json
import math
from pathlib import Path

import numpy as np
import pytest

import fitting
from tests.fitting.series import SIZES, noisy

SAMPLE = Path(__file__).with_name("model-1.json")


@pytest.mark.parametrize("options", [{}, {"family": "exp", "ranges": {"c0": (-math.inf, math.inf)}}])
def test_a_saved_model_predicts_the_same(tmp_path, options):
    times = noisy(SIZES**2) * np.where(SIZES == 50, 3, 1)
    model = fitting.fit(SIZES, times, timed_out=SIZES > 90, **options)
    model.save(tmp_path / "model.json")
    loaded = fitting.load(tmp_path / "model.json")
    assert np.array_equal(loaded.interval([5, 500]), model.interval([5, 500]))
    assert loaded.to_dict() == model.to_dict()
    assert loaded.settings == model.settings
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_the_first_format_still_opens():
    model = fitting.load(SAMPLE)
    low, high = model.interval(100)
    assert model.predict(100)[0] == pytest.approx(100)
    assert 50 < low[0] <= high[0] < 200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "fitting-model/2"}, "'fitting-model/2'.*upgrade"),
        ({"format": None}, "not a saved model"),
        ({"runs": {}}, "field 'runs': field 'sizes': it is missing"),
        ({"candidates": []}, "damaged: field 'candidates': the list is empty"),
        ({"history": [[1.5, "x"]]}, "field 'history': 'x' is not a number"),
        ({"histroy": []}, "did you mean 'history'"),
    ],
)
def test_other_documents_are_refused(tmp_path, change, message):
    (tmp_path / "model.json").write_text(json.dumps(json.loads(SAMPLE.read_text()) | change))
    with pytest.raises(fitting.InputError, match=f"model.json: .*{message}"):
        fitting.load(tmp_path / "model.json")

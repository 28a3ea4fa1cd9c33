import numpy as np
import pytest
from matplotlib.figure import Figure

import fitting
from fitting.cli import main
from tests.figures import assert_legible, assert_one_column_pdf, drawn_texts

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def models():
    return {
        "fast": fitting.fit([10, 20, 40], [1e-3, 2e-3, 4e-3]),
        "_slow $x$": fitting.fit([100, 200, 400, 9000], [1, 4, 16, 60], timed_out=[0, 0, 0, 1]),
    }


def is_shown(axes, model):
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    sizes, times = model.runs.sizes, model.runs.times
    return left < sizes.min() and sizes.max() < right and bottom < times.min() and times.max() < top


@pytest.mark.parametrize("step", [1, -1])
def test_a_model_hides_nothing_on_used_axes(models, step):
    axes = Figure().add_subplot(xlabel="calls")
    for model in list(models.values())[::step]:
        model.plot(axes)
    assert all(is_shown(axes, model) for model in models.values())
    assert axes.get_xlabel() == "calls"
    formulas = [line for line in axes.lines if line.get_linestyle() == "-" and len(line.get_xdata()) > 100]
    assert len({line.get_color() for line in formulas}) == 2


def test_the_users_own_curve_keeps_its_scales_and_its_key(models):
    axes = Figure().add_subplot()
    axes.plot([0, 5], [-1, 500], label="mine")
    models["fast"].plot(axes, label="_fast")
    assert (axes.get_xscale(), axes.get_yscale()) == ("linear", "linear")
    assert axes.get_ylim()[0] <= -1 < 500 <= axes.get_ylim()[1]
    assert is_shown(axes, models["fast"])
    assert [text.get_text()[-4:] for text in axes.get_legend().get_texts()] == ["mine", "fast"]


def test_one_column_names_every_series_and_marks_time_outs(models):
    stopped = fitting.Series.of([50], [60], [True])
    figure = fitting.draw(
        {**models, "long" * 40: stopped}, width=3.5, title="Sorting", time_label="time (s)", budget=30
    )
    assert_legible(figure)
    words = {text.get_text() for text in drawn_texts(figure)}
    assert {*models, "timed out", "budget", "time (s)", "Sorting"} <= words
    (axes,) = figure.axes
    assert all(is_shown(axes, model) for model in models.values())
    marked = [line for line in axes.lines if line.get_marker() == "^" and len(line.get_xdata())]
    assert np.concatenate([line.get_xydata() for line in marked]).tolist() == [[9000, 60], [50, 60]]
    assert len({line.get_color() for line in marked}) == 2


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs.csv").write_text("n,seconds\n10,1\n20,4\n40,16\n")
    assert main(["runs.csv", "--figure", "a.pdf", "--width", "3.5", "--no-title", "--log", "xy"]) == 0
    assert_one_column_pdf(tmp_path / "a.pdf")
    for options, message in (
        ("--width 3.5", "need --figure"),
        ("--figure a.jpg", "must end in"),
        ("--figure a.pdf --report a.pdf", "two outputs"),
    ):
        assert main(["runs.csv", *options.split()]) == 2
        assert message in capsys.readouterr().err

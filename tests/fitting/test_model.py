import math

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser

import fitting
from tests.fitting.hard_series import JUDGING, hard_case
from tests.fitting.series import SIZES, case, log_error, noisy

SHORT = fitting.Schedule(chains=9, temperatures=3)


@pytest.fixture(scope="module")
def model():
    return fitting.fit(SIZES, noisy(SIZES**2))


def test_intervals_nest_around_the_prediction_and_widen(model):
    sizes = [50, 200, 1000]
    (low, high), (inner_low, inner_high) = model.interval(sizes), model.interval(sizes, 0.5)
    assert (np.diff([low, inner_low, model.predict(sizes), inner_high, high], axis=0) >= 0).all()
    assert (np.diff(high / low) > 0).all()


def test_an_interval_includes_the_doubt_about_the_family():
    sizes = np.arange(40.0, 46)
    times = noisy(sizes**5)
    either, one = (fitting.fit(sizes, times, family).interval(120)[1] for family in ("auto", "pol-log"))
    assert either > 10 * one


def test_a_far_interval_of_a_steep_model_stays_above_the_measurements():
    sizes = np.arange(90.0, 131, 10)
    times = noisy(2 ** (0.001 * sizes**2))
    assert (fitting.fit(sizes, times).interval([300, 2000])[0] > times.max()).all()


def test_an_interval_holds_single_runs_however_often_they_were_repeated():
    low, high = fitting.fit(SIZES, noisy(np.outer(SIZES, np.ones(50)), 0.3)).interval(50)
    assert np.log(high / low)[0] == pytest.approx(2 * 1.645 * 0.3, rel=0.1)


@pytest.mark.slow
def test_predictions_and_intervals_on_noisy_series():
    errors, inside = [], []
    for series in map(case, range(2000, 2120)):
        model = fitting.fit(series.sizes, series.times, schedule=SHORT)
        low, high = model.interval(series.held_sizes)
        inside.extend((low <= series.held_times) & (series.held_times <= high))
        errors.append(log_error(model.predict(series.held_sizes), series.held_times))
    assert 0.85 <= np.mean(inside) <= 0.95
    assert np.median(errors) <= 0.075


@pytest.mark.slow
@pytest.mark.parametrize("kind", JUDGING)
def test_intervals_hold_on_hard_series(kind):
    inside = []
    for series in (hard_case(JUDGING, kind, seed) for seed in range(2000, 2030)):
        low, high = fitting.fit(series.sizes, series.times, schedule=SHORT).interval(series.held_sizes)
        inside.extend((low <= series.held_times) & (series.held_times <= high))
    assert np.mean(inside) >= 0.85


def test_the_largest_size_never_contradicts_the_runs():
    times = noisy(SIZES**2, 0.25, seed=3)
    model = fitting.fit(SIZES, times, "constant")  # No formula could be further off.
    for budget in np.sort(times)[:-1] * 1.001:
        over = SIZES[(times > budget) & ~model.outliers][0]
        assert over - 10 <= model.largest_size(budget) < over
        assert model.largest_size(budget, 0.9) < over


def test_largest_size(model):
    exact = fitting.fit([10, 20, 40], [1, 4, 16])
    assert [exact.largest_size(budget) for budget in (100, 4, 0.25, 1e-9)] == [100, 20, 5, 0]
    safe = model.largest_size(1e6, level=0.9)
    assert safe < model.largest_size(1e6)
    assert model.interval(safe)[1][0] == pytest.approx(1e6)
    flat = fitting.fit([1, 2, 3], [5, 5, 5])
    assert (flat.largest_size(6), flat.largest_size(4)) == (math.inf, 0)


@pytest.mark.parametrize(
    ("family", "shape", "text", "latex"),
    [
        ("constant", {}, "", ""),
        ("pol-log", {"i": 1.5, "j": 2}, " * p^1.5 * log2(p)^2", r" \cdot p^{1.5} \cdot \log_2^{2}(p)"),
        ("pol-pol", {"i": 2, "b": 50, "j": 1}, " * (p^2 + 50 * p)", r" \cdot (p^{2} + 50 \cdot p)"),
        ("plateau", {"i": 2, "s": 2e5}, " * max(0, p^2 - 2e+05^2)", r" \cdot \max(0, p^{2} - (2 \cdot 10^{5})^{2})"),
        ("exp", {"k": 0.5}, " * 2^(0.5 * p)", r" \cdot 2^{0.5 \cdot p}"),
        ("exp-pol", {"k": 1e-5, "i": 2}, " * 2^(1e-05 * p^2)", r" \cdot 2^{1 \cdot 10^{-5} \cdot p^{2}}"),
        ("factorial", {"i": 0, "j": 1}, " * p! * log2(p)", r" \cdot p! \cdot \log_2(p)"),
    ],
)
def test_formulas(family, shape, text, latex):
    curve = fitting.Curve(fitting.FAMILIES[family], 2, math.log(3e-7), shape)
    assert curve.text() == "2 + 3e-07" + text
    assert curve.latex() == r"2 + 3 \cdot 10^{-7}" + latex
    MathTextParser("path").parse(f"${curve.latex()}$")


def test_rich_display_has_the_formula_and_the_runners_up(model):
    assert model.latex() in model._repr_latex_()
    assert all(f"| {entry.family} |" in model._repr_markdown_() for entry in model.candidates)


def test_validation_scores_only_new_sizes_and_refits_on_all():
    model = fitting.fit([10, 20, 40], [1, 4, 16])
    sizes, times = [5, 40, 80, 160, 320], [0.25, 99, 64, 2560, 1e6]
    validation = fitting.validate(model, sizes, times, timed_out=[0, 0, 0, 0, 1])
    assert validation.runs.sizes.tolist() == [80, 160, 320]
    assert (validation.error, validation.coverage, validation.contradicted_bounds) == pytest.approx((0.5, 0.5, 1))
    assert validation.robust.family == "pol-log"
    assert validation.robust.coefficients["i"] > 2.5


def test_bad_queries_are_named(model):
    for query in (lambda: model.predict([0]), lambda: model.interval([5], 90), lambda: model.largest_size(-1)):
        with pytest.raises(fitting.InputError):
            query()

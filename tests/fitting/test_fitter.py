import math

import numpy as np
import pytest
from scipy.special import factorial

import fitting
from tests.fitting.series import SIZES, noisy


@pytest.mark.parametrize(
    ("family", "function", "sizes", "far", "tolerance"),
    [
        ("exp-pol", lambda p: 0.4 + 0.001 * 2 ** (0.01 * p**2), range(20, 26), 250, 0.01),
        ("factorial", lambda p: 20 + 0.13 * factorial(p), range(1, 7), 20, 1e-4),
        ("exp-pol", lambda p: 3 + 0.02 * 2 ** (0.13 * p**1.37), range(12, 19), 100, 1e-3),
        ("exp-pol", lambda p: 2 ** np.sqrt(p), range(140, 150), 400, 1e-3),
        ("exp", lambda p: 5 + 2 ** (0.3 * p), range(10, 16), 100, 1e-4),
        ("pol-log", lambda p: 7 + 2 * p * np.log2(p), [1, 2, 4, 8, 16], 1e6, 1e-6),
        ("pol-log", lambda p: p**2.807, [64, 128, 256, 512], 1e5, 1e-4),
        ("pol-log", lambda p: 2 + 8 * p, [1, 2, 4], 1000, 1e-9),
        ("pol-log", lambda p: 2 + 100 / p, [1, 2, 4, 8, 16], 1000, 1e-6),
        ("pol-pol", lambda p: p**3 + 100 * p**2, range(10, 80, 10), 1e5, 1e-4),
        ("plateau", lambda p: np.maximum(4, p / 1000 - 1), range(1000, 10000, 1000), 1e6, 1e-4),
        ("constant", lambda p: 0 * p + 4, [1, 2, 4, 8], 1e6, 1e-9),
    ],
)
def test_exact_values_give_their_family_and_extrapolate(family, function, sizes, far, tolerance):
    model = fitting.fit(sizes, function(np.array(sizes, dtype=float)))
    assert model.family == family
    assert model.predict([far])[0] == pytest.approx(function(float(far)), rel=tolerance)


def test_the_result_does_not_depend_on_order_or_unit():
    times = noisy(SIZES**2)
    model, other = fitting.fit(SIZES, times), fitting.fit(SIZES[::-1], 1e-9 * times[::-1])
    assert other.predict(500) == pytest.approx(1e-9 * model.predict(500), rel=1e-4)


def test_a_seed_gives_the_same_model_again():
    first, again = (fitting.fit(SIZES, noisy(SIZES**1.7), seed=5) for _ in range(2))
    assert first.to_dict() == again.to_dict()


@pytest.mark.parametrize("seed", range(4))
def test_noisy_sizes_near_100_are_not_taken_for_a_factorial(seed):
    sizes = np.arange(100.0, 106)
    model = fitting.fit(sizes, noisy(sizes**3, 0.05, seed))
    assert {entry.family: entry.probability for entry in model.candidates}["factorial"] < 1e-6
    assert 0.1 < model.predict(150)[0] / 150**3 < 10


def test_runners_up_are_ranked_and_fitted():
    times = noisy(2 ** (SIZES / 8))
    candidates = fitting.fit(SIZES, times).candidates
    probabilities = [entry.probability for entry in candidates]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)
    assert [entry.family for entry in candidates[:2]] == ["exp", "exp-pol"]
    assert candidates[1].curve(SIZES) == pytest.approx(times, rel=0.15)


def test_a_plain_fit_is_best_in_its_own_metric():
    times = noisy(3 + SIZES**2, 0.1)
    names = ["rss", "mape", "relative", "log"]
    scores = {name: fitting.fit(SIZES, times, "pol-log", name).metrics for name in names}
    for name in names:
        assert min(names, key=lambda fitted: scores[fitted][name]) == name


@pytest.mark.parametrize("metric", ["rss", "mape", "r2"])
def test_the_automatic_mode_takes_any_metric(metric):
    assert fitting.fit(SIZES, noisy(SIZES**2), metric=metric).predict(400)[0] == pytest.approx(400**2, rel=0.15)


def test_lin_log_is_the_regression_on_the_logarithm():
    times = noisy(5 + SIZES**2, 0.2)
    slope, intercept = np.polyfit(SIZES, np.log2(times), 1)
    expected = {"c0": 0, "c1": 2**intercept, "k": slope}
    assert fitting.fit(SIZES, times, "lin-log").coefficients == pytest.approx(expected, rel=1e-5)


def test_ranges_hold():
    times = noisy(50 + SIZES**2)
    found = fitting.fit(SIZES, times, "pol-log", ranges={"i": (1, 1.5), "j": (0, 0), "c0": (0, 0)}).coefficients
    assert (found["i"], found["j"], found["c0"]) == (1.5, 0, 0)
    found = fitting.fit(SIZES, 2 ** (SIZES / 10), "exp-pol", ranges={"k": (0.2, 0.3)}).coefficients
    assert found["k"] == pytest.approx(0.2)
    assert fitting.fit(SIZES, SIZES - 5, "pol-log", ranges={"c0": (-math.inf, math.inf)}).text() == "-5 + 1 * p"


def test_huge_growth_does_not_overflow():
    sizes = range(200, 206)
    model = fitting.fit(sizes, [math.factorial(p) / math.factorial(200) for p in sizes])
    assert model.text() == "1.268e-375 * p!"
    assert model.predict([210, 1000]) == pytest.approx([math.perm(210, 10), math.inf])
    assert model.curve.log10(1000)[0] == pytest.approx(math.log10(math.perm(1000, 800)))


def test_repetitions_may_be_rows_or_repeated_sizes():
    times = noisy(np.outer(SIZES**2, np.ones(3)), 0.1)
    assert fitting.fit(SIZES, times).text() == fitting.fit(np.repeat(SIZES, 3), times.ravel()).text()
    assert len(fitting.fit([1, 2, 4], [[1, 1.1], 2, [4, 4.1, 3.9]]).runs) == 6


class SelfPower(fitting.Family):
    name = "self-power"
    parameters = (fitting.Parameter("a", 0, 2),)

    def log_growth(self, p, a):
        return a * p * np.log(p)


class WorstError(fitting.Metric):
    name = "worst"

    def value(self, measured, predicted):
        return np.abs(predicted / measured - 1).max(axis=-1)


def test_a_family_of_ones_own_competes_and_is_saved(tmp_path):
    sizes = np.arange(4.0, 11)
    model = fitting.fit(sizes, 9 + sizes ** (0.7 * sizes), ["auto", SelfPower()])
    assert model.text() == "9 + 1 * self-power(p, a=0.7)"
    model.save(tmp_path / "model.json")
    assert fitting.load(tmp_path / "model.json", [SelfPower()]).predict(20) == model.predict(20)
    with pytest.raises(fitting.InputError, match="'self-power', which is not built in"):
        fitting.load(tmp_path / "model.json")


def test_a_metric_of_ones_own_is_minimised():
    model = fitting.fit([1, 2, 3, 4], [1, 1, 1, 3], "constant", WorstError())
    assert model.predict(9)[0] == pytest.approx(1.5)
    assert model.metrics["worst"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [1, 2, 2]}, "too few sizes.*found 2"),
        ({"sizes": [], "times": []}, "too few sizes.*found 0"),
        ({"timed_out": [False, False, True]}, "too few sizes.*lower bounds"),
        ({"times": [1, -1, 3]}, r"time must be positive and finite, not -1 \(at index 1"),
        ({"times": [0, 2, 3]}, "too few sizes.*upper bounds"),
        ({"times": [0, 2, 3], "timed_out": [1, 0, 0]}, "time limit must be positive"),
        ({"times": [1, math.nan, 3]}, "time must be positive"),
        ({"sizes": [1, "x", 3]}, "size must be a number"),
        ({"times": [1, 2]}, "3 sizes but 2"),
        ({"timed_out": [0, 0, 2]}, "only true and false"),
        ({"family": "cubic"}, "unknown family 'cubic'"),
        ({"metric": "mae"}, "unknown metric 'mae'"),
        ({"seed": -1}, "seed"),
        ({"ranges": {"i": (1, 2)}}, "single family"),
        ({"family": "exp", "ranges": {"j": (1, 2)}}, "no range for 'j'; it has: c0, k"),
        ({"family": "pol-log", "ranges": {"i": (2, 1)}}, "from low to high"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(fitting.InputError, match=message):
        fitting.fit(**{"sizes": [1, 2, 3], "times": [1, 2, 3]} | arguments)


@pytest.mark.parametrize("seed", range(6))
def test_a_flat_series_that_has_only_begun_to_rise_is_not_taken_for_an_exponential(seed):
    sizes, random = np.linspace(20, 52, 13), np.random.default_rng(seed)

    def times(p):
        return np.maximum((p / (49 - 2 * seed)) ** 3, 1)

    model = fitting.fit(sizes, times(sizes) * np.exp(random.normal(0, 0.02, 13)))
    assert not model.curve.family.is_explosive
    assert abs(np.log10(model.predict([150])[0] / times(150))) < 1.5


def test_it_says_when_it_cannot_tell_and_finds_the_exponential_once_there_is_evidence():
    sizes = np.arange(10.0, 31)
    times = (1 + 2 ** (sizes - 22)) * np.exp(np.random.default_rng(0).normal(0, 0.02, len(sizes)))
    early = fitting.fit(sizes[:14], times[:14])
    assert not early.curve.family.is_explosive
    assert any("cannot tell a power from an exponential" in note for note in early.notes)
    assert early.interval([30])[1] >= times[-1]
    assert (fitting.fit(sizes, times).family, fitting.fit(sizes[:14], times[:14], "exp").family) == ("exp", "exp")

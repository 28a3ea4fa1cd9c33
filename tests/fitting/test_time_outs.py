import numpy as np
import pytest

import fitting
from tests.fitting.series import SIZES, noisy


@pytest.mark.parametrize(
    "options", [{}, {"family": "pol-log", "metric": "mape"}, {"family": "pol-log", "metric": "rss"}]
)
def test_a_time_out_is_not_a_measurement(options):
    times = SIZES**2
    model = fitting.fit(SIZES, np.minimum(times, 3000), timed_out=times > 3000, **options)
    assert model.predict(100)[0] == pytest.approx(1e4, rel=1e-3)
    assert model.metrics["mape"] < 1e-4


def test_a_time_out_above_the_trend_raises_the_prediction():
    sizes, times = [10, 20, 30, 40], list(noisy(np.array([1, 2, 3, 4.0]), 0.1))
    assert fitting.fit(sizes, times).predict(120)[0] < 30
    model = fitting.fit([*sizes, 120], [*times, 60], timed_out=[0, 0, 0, 0, 1])
    assert model.predict(120)[0] > 57
    assert model.largest_size(55) < 120


@pytest.mark.parametrize("options", [{}, {"family": "pol-log", "metric": "mape"}])
def test_a_time_of_0_is_an_upper_bound(options):
    sizes, times = [1, 10, 100, 200, 400], [0, 0, 7, 8, 10]
    plain = fitting.fit(sizes[2:], times[2:], **options)
    assert fitting.fit(sizes, times, **options).predict(400)[0] == pytest.approx(plain.predict(400)[0], rel=1e-3)
    # These times fall with the size, so that only the zeros hold the small sizes down.
    falling = [0, 0, 10, 8, 7]
    assert fitting.fit(sizes, falling, **options).predict(1)[0] < 10 < fitting.fit(sizes[2:], falling[2:]).predict(1)[0]


def test_sizes_where_only_the_fast_runs_finished_do_not_bias_the_fit():
    sizes = np.repeat(np.geomspace(10, 800, 12), 30)
    ratios = []
    for seed in range(5):
        times = noisy(sizes**2, 0.7, seed)
        model = fitting.fit(sizes, np.minimum(times, 300**2), timed_out=times > 300**2)
        ratios.append(model.predict(600)[0] / 600**2)
    assert np.median(ratios) == pytest.approx(1, abs=0.15)

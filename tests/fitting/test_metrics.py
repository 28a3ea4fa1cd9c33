import numpy as np
import pytest

from fitting.curves.metrics import evaluate


def test_metrics_follow_the_equations_of_the_paper():
    values = evaluate(np.array([1.0, 2, 4, 9]), np.array([2.0, 2, 2, 7]))
    assert values == pytest.approx(
        {
            "rss": 9,
            "nrss": 3 / 4,
            "anrss": 3 / 16,
            "r2": 1 - 9 / 38,
            "rmse": 1.5,
            "mape": (1 + 1 / 2 + 2 / 9) / 4,
            "relative": (1 + 1 / 4 + 4 / 81) / 4,
            "log": (2 * np.log(2) ** 2 + np.log(7 / 9) ** 2) / 4,
        }
    )


def test_r_squared_is_undefined_for_equal_times():
    assert np.isnan(evaluate(np.full(3, 0.1), np.full(3, 0.2))["r2"])

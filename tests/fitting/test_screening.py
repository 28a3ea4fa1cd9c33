import numpy as np
import pytest

import fitting
from tests.fitting.series import SIZES, noisy


@pytest.mark.parametrize("seed", range(4))
def test_clean_runs_get_no_flags(seed):
    assert fitting.fit(SIZES, noisy(20 + SIZES**1.5, 0.08, seed)).notes == []


def test_an_outlier_is_set_aside_but_a_plain_fit_keeps_it():
    times = noisy(SIZES**2) * np.where(SIZES == 70, 3, 1)
    model, plain = fitting.fit(SIZES, times), fitting.fit(SIZES, times, "pol-log", "rss")
    assert model.notes == ["Outliers at p = 70: set aside."]
    assert model.predict(400)[0] == pytest.approx(400**2, rel=0.1)
    assert plain.notes == ["Outliers at p = 70: kept in this plain fit."]
    assert len(plain.used) == len(SIZES)


def test_one_slow_repetition_is_set_aside_alone():
    times = noisy(np.outer(SIZES, np.ones(4)))
    times[-1, 0] *= 5
    assert np.flatnonzero(fitting.fit(SIZES, times).outliers).tolist() == [36]


def test_a_start_up_is_found_even_beside_an_outlier():
    sizes = 10 * 2.0 ** np.arange(9)
    model = fitting.fit(sizes, noisy(sizes) * np.where(sizes < 30, 0.2, 1) * np.where(sizes == 160, 4, 1))
    assert sizes[model.start_up].tolist() == [10, 20]
    assert sizes[model.outliers].tolist() == [160]
    assert model.predict(1e4)[0] == pytest.approx(1e4, rel=0.1)


def test_the_largest_size_is_never_set_aside():
    model = fitting.fit(SIZES, noisy(SIZES**2, 0.01) * np.where(SIZES == 100, 0.4, 1))
    assert model.last_size_departs
    assert 100 in model.used.sizes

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


@pytest.mark.parametrize("later", [lambda p: 5 * p**2, lambda p: 30 + p, lambda p: p**4 / 3025])
def test_both_regimes_are_predicted_and_survive_saving(later):
    def truth(p):
        return np.where(p > 55, later(p), p**2)

    model = fitting.from_dict(fitting.fit(SIZES, noisy(truth(SIZES), 0.005)).to_dict())
    assert model.holds_from in (50, 60, 70)
    assert model.predict(SIZES) == pytest.approx(truth(SIZES), rel=0.05)
    low, high = model.interval(400)
    assert low < later(400) < high
    assert model.predict(400)[0] == pytest.approx(later(400), rel=0.3)


def test_a_steep_rise_is_not_explained_away_as_an_earlier_regime():
    model = fitting.fit([69, 71, 73, 75, 77], [0.009, 0.088, 0.665, 6.117, 102.3])
    assert model.predict(81)[0] > 3000


def test_a_slow_program_among_the_runs_is_no_outlier():
    sizes = 2.0 ** np.arange(8, 18)
    model = fitting.fit(sizes, np.c_[4e-6 * sizes, 3.5e-6 * sizes, 1.3e-8 * sizes**2] + 0.04)
    assert not model.outliers.any()
    assert "Are they of different programs?" in model.notes[-1]


def test_the_largest_size_is_never_set_aside():
    model = fitting.fit(SIZES, noisy(SIZES**2, 0.01) * np.where(SIZES == 100, 0.4, 1))
    assert model.last_size_departs
    assert 100 in model.used.sizes

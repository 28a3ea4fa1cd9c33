import numpy as np
import pytest
from scipy.optimize import linprog, lsq_linear

from fitting.curves.lines import best_line

RANGES = [(0, np.inf), (-np.inf, np.inf), (0, 0), (0.2, 0.5)]


def problems(bounds):
    random = np.random.default_rng(bounds)
    for _ in range(8):
        count = random.integers(3, 12)
        a, y = random.uniform(0.1, 1, (2, count + bounds))
        signs = np.r_[np.ones(count), random.choice([1, -1], bounds)]  # An upper bound is negated.
        yield signs * a, signs * random.random((4, count + bounds)) ** 3, signs * y, np.arange(count + bounds) >= count


def cost(a, b, y, is_bound, c0, c1, power):
    shortfall = y - c0 * a - c1 * b
    return (np.abs(np.where(is_bound, np.maximum(shortfall, 0), shortfall)) ** power).sum()


@pytest.mark.parametrize("bounds", [0, 3])
@pytest.mark.parametrize("c0_range", RANGES)
def test_least_absolute_error_equals_a_linear_program(bounds, c0_range):
    for a, rows, y, is_bound in problems(bounds):
        for b, c0, c1 in zip(rows, *best_line(a, rows, y, is_bound, 1, c0_range), strict=True):
            identity = np.eye(len(y))
            optimum = linprog(
                np.r_[0, 0, np.ones(len(y)), ~is_bound],
                A_eq=np.c_[a, b, identity, -identity],
                b_eq=y,
                bounds=[c0_range] + [(0, None)] * (1 + 2 * len(y)),
            )
            assert cost(a, b, y, is_bound, c0, c1, 1) == pytest.approx(optimum.fun)


@pytest.mark.parametrize("bounds", [0, 3])
@pytest.mark.parametrize("c0_range", RANGES)
def test_least_squares_equal_a_bounded_solver(bounds, c0_range):
    for a, rows, y, is_bound in problems(bounds):
        for b, c0, c1 in zip(rows, *best_line(a, rows, y, is_bound, 2, c0_range), strict=True):
            slack = -np.eye(len(y))[:, is_bound]
            limits = [c0_range[0], *[0] * (1 + bounds)], [c0_range[1] + 1e-12, *[np.inf] * (1 + bounds)]
            optimum = lsq_linear(np.c_[a, b, slack], y, limits, method="bvls")
            assert cost(a, b, y, is_bound, c0, c1, 2) == pytest.approx(2 * optimum.cost)

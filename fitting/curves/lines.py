"""The exact c0 and c1 for many shapes at once.

Each row of `b` is one problem: minimise the sum of |y - c0 * a - c1 * b|^power. Where `is_bound` is set, y is a lower
bound, and only falling short of it counts. `a` and `y` are positive and `b` is not negative,
except that an upper bound has all three negated.
"""

import numpy as np

from fitting.series import Flags, Floats

_MOST_ROUNDS = 20
_TINY = 1e-300


def best_line(
    a: Floats, b: Floats, y: Floats, is_bound: Flags, power: int, c0_range: tuple[float, float]
) -> tuple[Floats, Floats]:
    """The best c0 within `c0_range` and c1 >= 0."""
    solve, scale = (_absolute_line, _absolute_scale) if power == 1 else (_squares_line, _squares_scale)
    # The cost is convex, so a coefficient that leaves its range is best at the end it left by.
    free_c0, c1 = solve(a, b, y, is_bound)
    c0 = np.minimum(np.maximum(free_c0, c0_range[0]), c0_range[1])
    moved = c0 != free_c0
    if moved.any():
        c1 = np.where(moved, scale(b, y - c0[:, None] * a, is_bound), c1)
    negative = c1 < 0
    if negative.any():
        level = np.clip(scale(a[None], y[None], is_bound), *c0_range)
        return np.where(negative, level, c0), np.where(negative, 0.0, c1)
    return c0, c1


def _dot(x: Floats, y: Floats) -> Floats:
    return np.einsum("...n,...n->...", x, y)


def _still_counted(fitted: Floats, y: Floats, is_bound: Flags) -> Flags:
    # Without the margin, a bound that is met to the last digit would be dropped and taken up again for ever.
    return ~is_bound | (fitted < y + 1e-9 * np.abs(y))


def _squares_scale(b: Floats, y: Floats, is_bound: Flags) -> Floats:
    counted = ~is_bound[None]
    for _ in range(_MOST_ROUNDS):
        factor = _dot(b * counted, y) / (_dot(b * counted, b) + _TINY)
        previous, counted = counted, _still_counted(factor[:, None] * b, y, is_bound)
        if (previous == counted).all():
            break
    return factor


def _squares_line(a: Floats, b: Floats, y: Floats, is_bound: Flags) -> tuple[Floats, Floats]:
    """Least squares over the measurements and the bounds that are missed, until that set is stable."""
    counted = ~is_bound[None]
    for _ in range(_MOST_ROUNDS):
        unit = a * counted / _dot(a * counted, a)[:, None]
        b_along_a, y_along_a = _dot(unit, b), _dot(unit, y)
        rest = (b - b_along_a[:, None] * a) * counted
        length = _dot(rest, rest)
        # If b is a multiple of a to within rounding, c0 alone does the work.
        c1 = _dot(rest, y - y_along_a[:, None] * a) / np.where(length > 1e-24 * b_along_a**2, length, np.inf)
        c0 = y_along_a - c1 * b_along_a
        if not is_bound.any():
            break
        previous, counted = counted, _still_counted(c0[:, None] * a + c1[:, None] * b, y, is_bound)
        if (previous == counted).all():
            break
    return c0, c1


def _weighted_median(b: Floats, y: Floats, is_bound: Flags) -> tuple[Floats, np.ndarray]:
    """The factor x that minimises the sum of |y - x * b|, for b of any sign, and the point it meets exactly."""
    rows = np.arange(len(b))
    ratios = np.divide(y, b, out=np.zeros(b.shape), where=b != 0)
    order = ratios.argsort(axis=1)
    # The cost's slope in x starts negative and jumps up at each ratio; a bound has only one of its two sides.
    descent = np.where(is_bound, np.maximum(b, 0), np.abs(b)).sum(axis=1)
    jumps = np.abs(b) * (2 - is_bound)
    met = order[rows, (jumps[rows[:, None], order].cumsum(axis=1) >= descent[:, None]).argmax(axis=1)]
    return ratios[rows, met], met


def _absolute_scale(b: Floats, y: Floats, is_bound: Flags) -> Floats:
    return _weighted_median(b, y, is_bound)[0]


def _absolute_line(a: Floats, b: Floats, y: Floats, is_bound: Flags) -> tuple[Floats, Floats]:
    """The best line passes through two points: turn it about one to find the next, until it stays (Wesolowsky)."""
    rows = np.arange(len(b))
    pivot = previous = np.full(len(b), np.abs(a).argmax())
    settled = np.zeros(len(b), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        b_pivot, y_pivot = b[rows, pivot] / a[pivot], y[pivot] / a[pivot]
        rest = b - b_pivot[:, None] * a
        rest[np.abs(rest) <= 1e-13 * np.abs(b)] = 0
        c1, met = _weighted_median(rest, y - y_pivot[:, None] * a, is_bound)
        settled |= met == previous
        if settled.all():
            break
        previous, pivot = pivot, np.where(settled, pivot, met)
    return y_pivot - c1 * b_pivot, c1

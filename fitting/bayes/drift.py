"""Drift: what no formula captures, such as the gradual loss of a cache.

The slope on log-log axes equals the formula's at the largest size, and strays from it on both sides. It takes a random
walk, and it also bends steadily, so that a slope which has been rising tends to rise further. A level of drift is the
share by which the slope wanders while the size grows by a factor of e.
"""

import numpy as np

from fitting.bayes.points import Points
from fitting.series import Floats

LEVELS = np.array([0.0, 0.025, 0.075, 0.25])
PRIOR = np.array([0.2, 0.35, 0.35, 0.1])
_KNOTS = 5
"""The walk is cut into this many straight parts over the measured range, which is about one for every two sizes."""
_BEND = 1.5
"""The steady bend, as a multiple of the walk."""


def effects(points: Points, sizes: Floats, growth: Floats | float = 0.0) -> Floats:
    """(..., sizes, coefficients): what a unit of drift at each knot, and of the bend, does to the log times.

    `growth` is how far the formula's log time has moved since the nearest measured size, and may have rows.
    """
    below = np.log(points.sizes[-1] / np.clip(sizes, points.sizes[0], points.sizes[-1]))
    knots = points.span * (np.arange(_KNOTS) + 0.5) / _KNOTS
    walk = np.sqrt(points.span / _KNOTS) * np.maximum(np.log(points.sizes[-1] / sizes)[:, None] - knots, 0)
    distance = np.maximum(np.log(sizes / points.sizes[-1]), 0)
    # No slope bends for ever: beyond the measurements, it settles within a factor of e^2 in size.
    bend = _BEND * (points.slope * below**2 / 2 + np.maximum(growth, distance) * distance / (2 + distance))
    walk = np.broadcast_to(points.slope * walk, (*bend.shape, _KNOTS))
    return np.concatenate([walk, bend[..., None]], axis=-1)


def outside(points: Points, sizes: Floats, growth: Floats) -> Floats:
    """What a unit of the walk beyond the measured range does. The runs have no bearing on it."""
    distance = np.abs(np.log(sizes / np.clip(sizes, points.sizes[0], points.sizes[-1])))
    # A random walk's integral grows as sqrt(distance^3 / 3). The slope does so at first, but does not stray for ever.
    return np.maximum(growth, distance) * np.sqrt(distance / (3 + 3 * distance))

"""Changes of regime: a size at which the time jumps or its slope turns, as when a start-up ends or memory runs short.

A formula describes the last regime. Below a change at the size s, the log time is

    the formula's + jump + turn * x + curvature * x^2,    with x = ln(s / p)

A change that only the largest size shows may also be a single odd run, after which the earlier regime goes on.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from fitting.bayes import drift
from fitting.bayes.linear import LinearModels
from fitting.bayes.points import Points
from fitting.curves.family import Belief
from fitting.series import Floats

LEAST_SIZES = 5
"""A trend needs this many sizes before anything can be said to depart from it."""
_STEP_SHARE, _TURN_SHARE, _BREAK_SHARE, _ODD_RUN_SHARE = 0.07, 0.1, 0.02, 0.004
"""Of all series, before any measurement. A step only jumps, a turn hardly does, and a break is a change of method."""
_JUMP = Belief(1, -0.5, 0.7)
"""Three jumps in four make the larger sizes slower."""
_BREAK = Belief(1, 0.0, 2.5)
"""Another method may well be a hundred times quicker or slower."""
_CURVATURE = 0.1
"""As a share of the spread of the turn."""
_MOST_TRIED = 3
"""Each change costs as much time as all the forms without one, so only the likeliest are worked out."""
_LEAST_ODDS = 0.1
"""Against no change, by the rough weights. Most series need no change at all, and are then fitted quickly."""
_NOISES = np.geomspace(0.002, 1, 12)


class Change(NamedTuple):
    probability: float
    size: float = 0.0
    jump: Belief = Belief(1, 0.0)
    turn: Belief = Belief(1, 0.0)
    lasts: bool = True

    @property
    def beliefs(self) -> tuple[Belief, Belief, Belief]:
        """Where the slope turns, the earlier sizes get a curvature of their own, so as not to choose the formula."""
        return self.jump, self.turn, Belief(1, 0.0, _CURVATURE * self.turn.spread)

    @property
    def turns(self) -> bool:
        """If so, the earlier times say nothing about the formula's fixed cost."""
        return self.turn.spread > 0


def likely_changes(points: Points) -> list[Change]:
    """No change, and then the few that a smooth curve of any shape has most need of."""
    changes = [Change(1 - _STEP_SHARE - _TURN_SHARE - _BREAK_SHARE)]
    if len(points.sizes) < LEAST_SIZES:
        return changes
    places, gaps = np.sqrt(points.sizes[:-1]) * np.sqrt(points.sizes[1:]), np.diff(np.log(points.sizes))
    # A turn may undo the whole slope of a cubic, but not that of an exponential.
    scale = min(points.slope, np.sqrt(3 * points.slope))
    turn = Belief(1, 0.5 * scale, scale)  # More often than not, the earlier regime is the flatter one.
    for place, gap in zip(places, gaps, strict=True):
        changes.append(Change(_STEP_SHARE / len(places), place, _JUMP))
        # A turn may lie anywhere between two sizes, and from their middle that looks like a small jump.
        changes.append(Change(_TURN_SHARE / len(places), place, Belief(1, 0.0, 0.1 + gap * turn.spread / 3), turn))
        if place < points.sizes[-3]:  # Nothing before a break bears on the formula, which takes three sizes.
            changes.append(Change(_BREAK_SHARE / len(places), place, _BREAK, Belief(1, 0.0, 2 * scale)))
    scores = _rough_log_weights(points, changes)
    ranked = 1 + np.argsort(-scores[1:], kind="stable")[:_MOST_TRIED]
    likely = [changes[row] for row in ranked if scores[row] > scores[0] + np.log(_LEAST_ODDS)]
    if any(change.size == places[-1] for change in likely):
        likely.append(Change(_ODD_RUN_SHARE, places[-1], _BREAK, lasts=False))
    return [changes[0], *likely]


def effects(places: Floats, lasts: np.ndarray, largest: float, sizes: Floats) -> Floats:
    """(changes, sizes, 3): what a unit of jump, of turn and of curvature adds to the log times."""
    is_earlier = (sizes < places[:, None]) | (~lasts[:, None] & (sizes > largest))
    x = np.log(np.maximum(places[:, None] / sizes, 1))
    return np.stack([is_earlier, x, x**2], axis=-1)


def _rough_log_weights(points: Points, changes: list[Change]) -> Floats:
    """With a power law and the strongest drift in place of the families."""
    x = np.log(points.sizes / points.sizes[-1])
    level, slope = np.full(len(x), 3.0), 2 * points.slope * x  # Both are left all but free.
    smooth = np.c_[level, slope, drift.LEVELS[-1] * drift.effects(points, points.sizes)]
    own = effects(np.array([change.size for change in changes]), np.ones(len(changes), dtype=bool), 0, points.sizes)
    own = own * np.array([[belief.spread for belief in change.beliefs] for change in changes])[:, None]
    designs = np.concatenate([np.broadcast_to(smooth, (len(changes), *smooth.shape)), own], axis=-1)
    targets = np.tile((points.log_times - points.log_times[-1]) * points.weights, (len(changes), 1))
    models = LinearModels(designs * points.weights[:, None], targets, _NOISES**2 + points.variance_of_mean)
    return logsumexp(models.log_evidence(), axis=1) + np.log([change.probability for change in changes])

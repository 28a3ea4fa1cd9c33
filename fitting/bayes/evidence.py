"""How well each hypothesis explains the measurements.

A hypothesis is a form, a level of drift and a level of noise. It says of the typical run at each size that

    ln time = ln(c0 + c1 g(p)) + a change of regime + drift + noise.

`forms` lists the first two terms, `regimes` and `drift` describe theirs, and the noise is normal and independent.
Once a form is linearised at its best fit, the hypothesis is one of the models in `linear`:

    y    what the form's prior mean leaves of each point's log time
    X    the form's slopes in its own coefficients, each scaled by its prior spread, and then the effects of the drift
    v    the noise's variance

Each row is scaled by its point's weight. A hypothesis weighs its prior probability times its evidence p(y).
"""

import numpy as np
from scipy.special import logsumexp

from fitting.bayes import drift
from fitting.bayes.forms import Forms
from fitting.bayes.linear import LinearModels
from fitting.bayes.points import Points
from fitting.curves.family import Family
from fitting.series import Floats

# Most timings scatter by a few percent, those of randomised algorithms by tens. Counts and computed values hardly do.
LEAST_TIMING_NOISE = 0.002
_TIMING_NOISES = np.geomspace(LEAST_TIMING_NOISE, 3, 24)
_TIMING_PRIOR = sum(
    share / spread * np.exp(-0.5 * (np.log(_TIMING_NOISES / usual) / spread) ** 2)
    for share, usual, spread in [(0.8, 0.03, 1.2), (0.2, 0.3, 0.9)]
)
_EXACT_NOISES = np.geomspace(1e-11, LEAST_TIMING_NOISE / 1.5, len(_TIMING_NOISES))
_EXACT_SHARE = 0.05

# ln of the most steps that a measured run can have taken
_MOST_STEPS = np.log(1e18)
# The pairs of a form and a drift that judge an outlier. The others weigh next to nothing.
_MOST_LEFT_OUT = 300
# The forms with a change of regime that are worked out, beside all those without one
_MOST_CHANGED = 120


class Evidence:
    """`log_weights` has the axes (form, drift, noise). Coefficients are the form's deviations, then the drift's."""

    def __init__(self, families: tuple[Family, ...], points: Points) -> None:
        self.points = points
        self.forms, self._is_exact = forms, is_exact = _fit_forms(families, points)
        self.noises = np.where(is_exact[:, None], _EXACT_NOISES, _TIMING_NOISES)

        predicted, slopes = forms.linearised(points.sizes)
        slopes = np.clip(slopes, -1e4, 1e4)
        misses = np.clip(points.log_times - predicted, -1e3, 1e3) + (slopes @ forms.deviations[..., None])[..., 0]
        drifts = drift.LEVELS[:, None, None] * drift.effects(points, points.sizes)
        designs = np.concatenate([slopes.repeat(len(drifts), axis=0), np.tile(drifts, (len(forms), 1, 1))], axis=-1)
        self._models = LinearModels(
            designs * points.weights[:, None],
            (misses * points.weights).repeat(len(drifts), axis=0),
            (self.noises**2 + points.variance_of_mean).repeat(len(drifts), axis=0),
        )
        log_evidence = self._models.log_evidence().reshape(len(forms), len(drifts), -1)
        noise_prior = np.where(
            is_exact[:, None],
            _EXACT_SHARE / len(_EXACT_NOISES),
            (1 - _EXACT_SHARE) * _TIMING_PRIOR / np.sum(_TIMING_PRIOR),
        )
        log_prior = (forms.log_prior + _log_plausibility(forms))[:, None] + np.log(noise_prior)
        self.log_weights = log_prior[:, None, :] + np.log(drift.PRIOR)[:, None] + log_evidence

    def coefficients(self, form: np.ndarray, level: np.ndarray, noise: np.ndarray) -> tuple[Floats, Floats]:
        """The posterior means of the listed hypotheses, and square roots of their covariances."""
        return self._models.posterior(form * len(drift.LEVELS) + level, noise)

    def left_out(self) -> tuple[Floats, Floats]:
        """For each point, given only the others: the log density of its log time, and by how much it is higher."""
        log_weights = np.where(self._is_exact[:, None, None], -np.inf, self.log_weights)
        log_weights = log_weights.reshape(-1, log_weights.shape[-1])
        likeliest = np.argsort(-log_weights.max(axis=1))[:_MOST_LEFT_OUT]
        log_density, excess = self._models.left_out(likeliest)
        without = log_weights[likeliest][..., None] - log_density
        total = logsumexp(without, axis=(0, 1))
        mean_excess = (np.exp(without - total) * excess).sum(axis=(0, 1)) / self.points.weights
        return logsumexp(self.log_weights) - total, mean_excess


def _fit_forms(families: tuple[Family, ...], points: Points) -> tuple[Forms, np.ndarray]:
    """Every form fitted as to timings, then the closest ones once more as to exact values, and which are the latter."""
    forms, errors = Forms.of(families, points).fitted(points, least_noise=0.01, steps=10)
    # The forms with a change are many, and all but the best of them would only take time.
    misfit = len(points.sizes) * np.log(errors**2 + 0.01**2) + np.square(forms.deviations).sum(axis=1)
    order = np.argsort(misfit / 2 - forms.log_prior, kind="stable")
    kept = order[(forms.change_size[order] == 0) | (np.cumsum(forms.change_size[order] > 0) <= _MOST_CHANGED)]
    forms, errors = forms.take(kept), errors[kept]
    close = np.flatnonzero(errors < 0.01)
    if not close.size:
        return forms, np.zeros(len(forms), dtype=bool)
    exact, errors = forms.take(close).fitted(points, least_noise=_EXACT_NOISES[0], steps=15)
    both = forms + exact.take(np.flatnonzero(errors < LEAST_TIMING_NOISE))
    return both, np.arange(len(both)) >= len(forms)


def _log_plausibility(forms: Forms) -> Floats:
    """g(p) counts steps, and no machine has taken 100! of them. Only an all but exact fit outweighs this."""
    steps = forms.log_growth(forms.values, np.array([forms.size]))[:, 0]
    return -np.clip((steps - _MOST_STEPS) / 5, 0, 20)

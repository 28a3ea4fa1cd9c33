"""How well each hypothesis explains the measurements.

A hypothesis is a form, a level of drift and a level of noise. It says that

    ln time = the form's ln time + drift + noise.

Drift stands for what no formula captures, such as caches and lower-order terms: the slope on log-log axes takes a
random walk away from the formula's, on both sides of the largest size measured. Once the form is linearised at its best
fit, every hypothesis is a Gaussian linear model, whose evidence and posterior have a closed form:

    y = X b + e,    b ~ N(0, I),    e ~ N(0, v I)

y is what the form's prior mean leaves of each point's log time. The columns of X are the form's slopes in its own
coefficients, each scaled by its prior spread, and the drift's effect at each knot. v is the noise's variance, and each
row is scaled by its point's weight. With X = U S V' and a = U' y, over n points and k columns:

    -2 ln evidence = sum(a^2 / (S^2 + v) + ln(S^2 + v)) + |y - U a|^2 / v + (n - k) ln v + a constant
    b given y ~ N(V S a / (S^2 + v),  V v / (S^2 + v) V')

So one decomposition for each form and drift serves every level of noise. In the code U, S and V' are `_left`,
`_singular` and `_right`; a is `_along`, and y - U a is `_across`. A hypothesis weighs its prior times its evidence.
"""

import numpy as np
from scipy.special import logsumexp

from fitting.family import Family
from fitting.forms import Forms
from fitting.points import Points
from fitting.series import Floats

# By what fraction the slope wanders while the size grows by a factor of e, and how often each level is met
DRIFTS = np.array([0.0, 0.025, 0.075, 0.25])
_DRIFT_PRIOR = np.array([0.3, 0.3, 0.28, 0.12])
# The random walk is cut into this many straight parts over the measured range, which is about one for every two sizes.
_KNOTS = 5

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


def drift_basis(points: Points, sizes: Floats) -> Floats:
    """(sizes, knots): the effect of a unit of drift at each knot, on the sizes below that knot."""
    span = np.log(points.sizes[-1] / points.sizes[0])
    slope = max(1.0, abs(points.log_times[-1] - points.log_times[0]) / span)
    knots = span * (np.arange(_KNOTS) + 0.5) / _KNOTS
    return slope * np.sqrt(span / _KNOTS) * np.maximum(np.log(points.sizes[-1] / sizes)[:, None] - knots, 0)


class Evidence:
    """Arrays have the axes (form, drift, noise). Coefficients are the form's deviations, then the drift's knots."""

    def __init__(self, families: tuple[Family, ...], points: Points) -> None:
        self.points = points
        self.forms, is_exact = _fit_forms(families, points)
        self.noises = np.where(is_exact[:, None], _EXACT_NOISES, _TIMING_NOISES)
        self._variances = (self.noises**2 + points.run_variance / points.runs_per_size)[:, None, :]

        predicted, slopes = self.forms.linearised(points.sizes)
        slopes = np.clip(slopes, -1e4, 1e4)
        misses = np.clip(points.log_times - predicted, -1e3, 1e3) + (slopes @ self.forms.deviations[..., None])[..., 0]
        count, own = len(points.sizes), slopes.shape[-1]
        # Rows of zeros give the decomposition a vector for every coefficient, even when there are fewer points.
        design = np.zeros((len(self.forms), len(DRIFTS), max(count, own + _KNOTS), own + _KNOTS))
        design[:, :, :count, :own] = (slopes * points.weights[:, None])[:, None]
        design[:, :, :count, own:] = DRIFTS[:, None, None] * drift_basis(points, points.sizes) * points.weights[:, None]
        target = np.zeros((len(self.forms), 1, design.shape[2]))
        target[:, 0, :count] = misses * points.weights

        self._left, self._singular, self._right = np.linalg.svd(design, full_matrices=False)
        self._along = (target[..., None, :] @ self._left)[..., 0, :]
        self._across = target - (self._left @ self._along[..., None])[..., 0]
        totals = self._singular[:, :, None, :] ** 2 + self._variances[..., None]
        misfit = (self._along[:, :, None, :] ** 2 / totals + np.log(totals)).sum(axis=-1)
        misfit += np.square(self._across).sum(axis=-1)[..., None] / self._variances
        misfit += (count - own - _KNOTS) * np.log(self._variances)
        misfit += np.log(2 * np.pi / points.weights**2).sum()

        noise_prior = np.where(
            is_exact[:, None],
            _EXACT_SHARE / len(_EXACT_NOISES),
            (1 - _EXACT_SHARE) * _TIMING_PRIOR / np.sum(_TIMING_PRIOR),
        )
        log_prior = (self.forms.log_prior + _log_plausibility(self.forms))[:, None] + np.log(noise_prior)
        self.log_weights = log_prior[:, None, :] + np.log(_DRIFT_PRIOR)[:, None] - misfit / 2
        self._is_exact = is_exact

    @property
    def log_total(self) -> float:
        """The log density of the points' log times, over all the hypotheses."""
        return logsumexp(self.log_weights)

    def coefficients(self, form: np.ndarray, drift: np.ndarray, noise: np.ndarray) -> tuple[Floats, Floats]:
        """The posterior means of the listed hypotheses, and square roots of their covariances."""
        singular, variance = self._singular[form, drift], self._variances[form, 0, noise][:, None]
        basis = self._right[form, drift].transpose(0, 2, 1)
        totals = singular**2 + variance
        means = (basis @ (singular * self._along[form, drift] / totals)[..., None])[..., 0]
        return means, basis * np.sqrt(variance / totals)[:, None, :]

    def left_out(self) -> tuple[Floats, Floats]:
        """For each point, given only the others: the log density of its log time, and by how much it is higher."""
        log_weights = np.where(self._is_exact[:, None, None], -np.inf, self.log_weights)
        likeliest = np.argsort(-log_weights.max(axis=2), axis=None)[:200]
        form, drift = np.unravel_index(likeliest, log_weights.shape[:2])
        count = len(self.points.sizes)
        left = self._left[form, drift, :count].transpose(0, 2, 1)
        variances = self._variances[form, 0][..., None]
        unexplained = variances / (self._singular[form, drift][:, None, :] ** 2 + variances)
        residuals = self._across[form, drift, None, :count] + (unexplained * self._along[form, drift, None]) @ left
        freedom = np.maximum(1 - (1 - unexplained) @ left**2, 1e-12)
        log_density = -0.5 * (residuals**2 / (variances * freedom) + np.log(2 * np.pi * variances / freedom))
        without = log_weights[form, drift][..., None] - log_density
        total = logsumexp(without, axis=(0, 1))
        excess = (np.exp(without - total) * residuals / freedom).sum(axis=(0, 1)) / self.points.weights
        return self.log_total - total, excess


def _fit_forms(families: tuple[Family, ...], points: Points) -> tuple[Forms, np.ndarray]:
    """Every form fitted as to timings, then the closest ones once more as to exact values, and which are the latter."""
    data = (
        np.r_[points.sizes, points.bound_sizes],
        np.r_[points.log_times, points.log_bounds],
        np.r_[points.weights, np.ones(len(points.bound_sizes))],
        np.arange(len(points.sizes) + len(points.bound_sizes)) >= len(points.sizes),
    )
    forms, errors = Forms.of(families, points.sizes, points.log_times).fitted(*data, least_noise=0.01, steps=10)
    close = np.flatnonzero(errors < 0.01)
    if not close.size:
        return forms, np.zeros(len(forms), dtype=bool)
    exact, errors = forms.take(close).fitted(*data, least_noise=_EXACT_NOISES[0], steps=15)
    both = forms + exact.take(np.flatnonzero(errors < LEAST_TIMING_NOISE))
    return both, np.arange(len(both)) >= len(forms)


def _log_plausibility(forms: Forms) -> Floats:
    """g(p) counts steps, and no machine has taken 100! of them. Only an all but exact fit outweighs this."""
    steps = forms.log_growth(forms.believed + forms.spreads * forms.deviations, np.array([forms.size]))[:, 0]
    return -np.clip((steps - _MOST_STEPS) / 5, 0, 20)

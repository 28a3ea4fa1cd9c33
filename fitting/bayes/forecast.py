"""What all the hypotheses together, each weighted by its evidence, say about a run at any size.

Under one hypothesis (see `evidence`), the log time of a run at size p is normal:

    mean     = the form's log time at p + x(p) . m
    variance = |x(p) R|^2 + noise^2 + the variance between runs

m and R R' are the posterior mean and covariance of the coefficients. x(p) holds the form's slopes, the drift's
effects, and one more term for the drift beyond the measured range, which grows with the distance from that range.
The forecast is the mixture of these distributions by the hypotheses' weights; its quantiles are found by bisection.

A run that timed out says only that the time is above a bound, and one timed as 0 that it is below one. It multiplies
each weight by the probability of that, and moves m and R to the moments of the distribution cut off there.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, softmax

from fitting.bayes import drift
from fitting.bayes.evidence import LEAST_TIMING_NOISE, Evidence
from fitting.bayes.points import Points, normal_hazard
from fitting.curves.family import Family
from fitting.curves.search import Hint
from fitting.series import Floats, Series

# The likeliest hypotheses that are worked out, and the even draws from them by weight that stand for the mixture.
# With 300 draws, the 5 % tail of an interval still rests on 15.
_KEPT = 2000
_SAMPLED = 300
# This keeps the arrays of hypotheses x sizes x coefficients to a few megabytes.
_SIZES_AT_ONCE = 256
# Drift that sets in only beyond the measurements, such as the next cache level, leaves no trace in them.
_UNSEEN_DRIFT = 0.11
# Beyond this growth in ln time, doubt about the rate is a factor on the growth rather than a term added to it.
_LINEAR_GROWTH = 8.0
# In ln time. Flat times differ by less than the first, and a rise shows how it goes on only beyond the second.
_FLAT, _TELLING_RISE = np.log(1.3), np.log(10)
# A smaller rise tells too, if it is this many times the noise.
_CLEAR_OF_NOISE = 200
LEAST_MISS = 0.15
"""In ln time. Less than this is not worth a flag, however clean the other runs are."""


class Forecast:
    """A mixture of normal distributions of the log time. It depends on the runs and the families alone."""

    def __init__(self, families: tuple[Family, ...], series: Series) -> None:
        self.points = points = Points.of(series)
        self.evidence = evidence = Evidence(families, points)
        # A bound can overturn the ranking, so more hypotheses stay until the first few have been heard.
        kept = np.argsort(-evidence.log_weights, axis=None)[: _KEPT * (10 if len(points.bounds.sizes) else 1)]
        self._form, level, noise = np.unravel_index(kept, evidence.log_weights.shape)
        self._drift, self._noise = drift.LEVELS[level], evidence.noises[self._form, noise]
        self._log_weights = evidence.log_weights.ravel()[kept]
        # One more coefficient, on which the finished runs have no bearing: the drift outside their range
        means, roots = evidence.coefficients(self._form, level, noise)
        self._means, self._roots = np.pad(means, ((0, 0), (0, 1))), np.pad(roots, ((0, 0), (0, 1), (0, 1)))
        self._roots[:, -1, -1] = 1
        for bound in zip(*points.bounds, strict=True):
            self._observe_bound(*bound)
            self._keep(np.argsort(-self._log_weights)[: max(_KEPT, len(self._form) // 3)])

        weights = softmax(self._log_weights)
        self._form_weights = np.bincount(self._form, weights, minlength=len(evidence.forms))
        drawn = np.searchsorted(weights.cumsum(), (np.arange(_SAMPLED) + 0.5) / _SAMPLED)
        rows, counts = np.unique(drawn, return_counts=True)
        self._keep(rows)
        self._log_weights = np.log(counts / _SAMPLED)

    @property
    def noise(self) -> float:
        """The likely scatter of the typical log time at one size."""
        own = np.exp(np.exp(self._log_weights) @ np.log(self._noise))
        return float(np.sqrt(own**2 + self.points.variance_of_mean))

    @property
    def has_only_begun_to_rise(self) -> bool:
        """Whether the times are flat at first, and then rise too little to tell an exponential from a power."""
        points = self.points
        first, highest = (
            points.log_times[:3],
            np.r_[points.log_times, points.bounds.log_times[points.bounds.sides > 0]].max(),
        )
        return bool(np.ptp(first) < _FLAT and highest - first.mean() < min(_TELLING_RISE, _CLEAR_OF_NOISE * self.noise))

    def ranking(self) -> list[tuple[float, Family]]:
        """Each family with its probability, the most probable first."""
        forms = self.evidence.forms
        shares = np.bincount(forms.family_index, self._form_weights, minlength=len(forms.families))
        return [(min(float(shares[index]), 1), forms.families[index]) for index in np.argsort(-shares, kind="stable")]

    def change(self) -> float:
        """The size at which the regime changes, or 0 if it more likely does not, or by little."""
        forms = self.evidence.forms
        is_marked = np.abs(forms.change_effects(self.points.sizes)[0]).max(axis=1) > LEAST_MISS
        weights = self._form_weights * is_marked
        places, index = np.unique(forms.change_size, return_inverse=True)
        return float(places[np.bincount(index, weights).argmax()]) if weights.sum() > 0.5 else 0.0

    def hints(self, family: Family) -> list[Hint]:
        """The family's likeliest forms, best first."""
        forms = self.evidence.forms
        rows = self._likeliest_forms(forms.families.index(family))[:8]
        return [Hint(*forms.point(row)) for row in rows]

    def log_quantile(self, sizes: Floats, probability: float) -> Floats:
        """The log time that a run at each of `sizes` stays below with this probability."""
        parts = np.array_split(sizes, len(sizes) // _SIZES_AT_ONCE + 1)
        with np.errstate(all="ignore"):
            return np.concatenate([self._log_quantile(part, probability) for part in parts])

    def _log_quantile(self, sizes: Floats, probability: float) -> Floats:
        fitted, means, loads = self._predict(sizes)
        points = self.points
        noise = self._noise**2 + points.run_variance
        last = points.log_times[-1]
        growth = np.where(sizes > points.sizes[-1], fitted, means) - last
        scale = np.hypot(_LINEAR_GROWTH, growth)
        spreads = np.sqrt(np.square(loads).sum(axis=-1) + noise[:, None]) / scale
        means = np.arcsinh(growth / _LINEAR_GROWTH) + (means - last - growth) / scale
        each = means + ndtri(probability) * spreads
        low, high, weights = each.min(axis=0), each.max(axis=0), np.exp(self._log_weights)
        for _ in range(44):  # This narrows the bracket to 1e-13 of its width.
            middle = (low + high) / 2
            below = weights @ ndtr((middle - means) / spreads) < probability
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return last + _LINEAR_GROWTH * np.sinh((low + high) / 2)

    def _likeliest_forms(self, family_index: int) -> np.ndarray:
        rows = np.flatnonzero(self.evidence.forms.family_index == family_index)
        return rows[np.lexsort((-self.evidence.log_weights[rows].max(axis=(1, 2)), -self._form_weights[rows]))]

    def _predict(self, sizes: Floats) -> tuple[Floats, Floats, Floats]:
        """For each hypothesis: its form's log times, its mean ones, and their loads on its independent unknowns."""
        points = self.points
        distinct, index = np.unique(self._form, return_inverse=True)
        forms = self.evidence.forms.take(distinct)
        predicted, slopes = forms.linearised(np.r_[sizes, points.sizes[[0, -1]]])
        nearest_end = np.where(sizes < points.sizes[0], predicted[:, -2:-1], predicted[:, -1:])
        predicted, slopes = predicted[:, :-2], slopes[:, :-2]

        growth = np.abs(predicted - nearest_end)
        noise = self._noise**2 + points.run_variance
        unseen = _UNSEEN_DRIFT * np.minimum(1, np.sqrt(noise) / LEAST_TIMING_NOISE)
        effects = np.concatenate(
            [
                slopes[index],
                self._drift[:, None, None] * drift.effects(points, sizes, growth)[index],
                (np.hypot(self._drift, unseen)[:, None] * drift.outside(points, sizes, growth)[index])[..., None],
            ],
            axis=-1,
        )
        origin = predicted - (slopes @ forms.deviations[..., None])[..., 0]
        means = origin[index] + (effects @ self._means[..., None])[..., 0]
        return predicted[index], means, effects @ self._roots

    def _observe_bound(self, size: float, log_time: float, run_variance: float, side: float) -> None:
        """Learn on which side of a bound the time lies: cut each normal distribution there, and match its moments."""
        _, means, loads = self._predict(np.array([size]))
        loads = side * loads[:, 0]
        explained = np.square(loads).sum(axis=1)
        variance = explained + self._noise**2 + run_variance
        margin = np.clip(side * (means[:, 0] - log_time) / np.sqrt(variance), -1e3, 1e3)
        hazard = normal_hazard(margin)
        shift = (self._roots @ loads[..., None])[..., 0]
        narrowing = np.clip(hazard * (hazard + margin), 0, 1) / variance
        root_narrowing = narrowing / (1 + np.sqrt(np.maximum(1 - narrowing * explained, 0)))
        self._log_weights = self._log_weights + log_ndtr(margin)
        self._means += shift * (hazard / np.sqrt(variance))[:, None]
        self._roots -= (root_narrowing[:, None] * shift)[:, :, None] * loads[:, None, :]

    def _keep(self, rows: np.ndarray) -> None:
        self._form, self._drift, self._noise = self._form[rows], self._drift[rows], self._noise[rows]
        self._log_weights, self._means, self._roots = self._log_weights[rows], self._means[rows], self._roots[rows]

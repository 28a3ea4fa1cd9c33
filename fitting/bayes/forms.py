"""Forms: the simple hypotheses that a family's prior is made of.

A form takes one `Belief` for each parameter and one for c0, and one change of regime or none, as in "p^2, no
logarithm, a small c0, a jump at p = 700". Its coefficients are written as deviations from the believed values, in units
of their spreads: the level, c0, the change's three, then the parameters.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from fitting.bayes import regimes
from fitting.bayes.points import Points
from fitting.curves.family import Belief, Family
from fitting.series import Flags, Floats

_NO_OFFSET = -1e4
# ln(c0 / the shortest time): no fixed cost to speak of, a small one, or one that dominates the small sizes.
_OFFSETS = (Belief(35, _NO_OFFSET), Belief(35, -2.0, 1.1), Belief(30, -0.35, 0.4))
# ln(c1 * g / the time) at the largest size
_LEVEL = Belief(1, 0.0, 1.2)
_STEP = 1e-6
"""Of the difference quotients."""
_CHANGE, _PARAMETERS = slice(2, 5), 5
"""Where these start among the coefficients."""


@dataclass(frozen=True)
class Forms:
    """A table with one form a row. `size` is the largest size measured."""

    families: tuple[Family, ...]
    size: float
    family_index: np.ndarray
    change_size: Floats
    change_lasts: Flags
    log_prior: Floats
    believed: Floats
    spreads: Floats
    deviations: Floats

    @classmethod
    def of(cls, families: tuple[Family, ...], points: Points) -> "Forms":
        width, tables = max(len(family.parameters) for family in families), []
        for change, (index, family) in product(regimes.likely_changes(points), enumerate(families)):
            if family.is_explosive and change.turns and change.size > points.sizes[-3]:
                continue
            axes: list[tuple[Belief, ...]] = [(_LEVEL,), _OFFSETS if family.has_offset else _OFFSETS[:1]]
            axes += [(belief,) for belief in change.beliefs] + [parameter.beliefs for parameter in family.parameters]
            axes += [(Belief(1, 0),)] * (width - len(family.parameters))
            weights, believed, spreads = np.array(list(product(*axes)), dtype=float).transpose(2, 0, 1)
            believed[:, :2] += points.log_times[-1], points.log_times[points.sizes > change.size * change.turns].min()
            shares = weights.prod(axis=1) / weights.prod(axis=1).sum()
            labels = (np.full(len(shares), label) for label in (index, change.size, change.lasts))
            log_prior = np.log(change.probability * family.weight * shares)
            tables.append((*labels, log_prior, believed, spreads, np.zeros(believed.shape)))
        return cls(families, float(points.sizes[-1]), *map(np.concatenate, zip(*tables, strict=True)))

    def __len__(self) -> int:
        return len(self.log_prior)

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        labels = self.family_index, self.change_size, self.change_lasts
        return *labels, self.log_prior, self.believed, self.spreads, self.deviations

    def take(self, rows: np.ndarray) -> "Forms":
        return Forms(self.families, self.size, *(column[rows] for column in self._columns))

    def __add__(self, other: "Forms") -> "Forms":
        return Forms(self.families, self.size, *map(np.concatenate, zip(self._columns, other._columns, strict=True)))

    @property
    def values(self) -> Floats:
        return self.believed + self.spreads * self.deviations

    def point(self, row: int) -> tuple[Floats, Flags]:
        """Where the form lies along its family's parameters, and which of these values it holds fixed."""
        axes = slice(_PARAMETERS, _PARAMETERS + len(self.families[self.family_index[row]].parameters))
        return self.values[row, axes], self.spreads[row, axes] == 0

    def change_effects(self, sizes: Floats) -> tuple[Floats, Floats]:
        """What each form's change adds to the log times, and the derivatives of that by its deviations."""
        units = regimes.effects(self.change_size, self.change_lasts, self.size, sizes)
        return (units @ self.values[:, _CHANGE, None])[..., 0], units * self.spreads[:, None, _CHANGE]

    def log_growth(self, values: Floats, sizes: Floats) -> Floats:
        """ln g of each form, for coefficients `values` of shape (..., forms, coefficients)."""
        result = np.empty((*values.shape[:-1], len(sizes)))
        for index, family in enumerate(self.families):
            rows = self.family_index == index
            if rows.any():
                points = values[..., rows, _PARAMETERS : _PARAMETERS + len(family.parameters)]
                result[..., rows, :] = family.log_growth_at(points, self.size, sizes)
        return np.where(np.isnan(result), 1e100, np.clip(result, -1e100, 1e100))

    def linearised(self, sizes: Floats) -> tuple[Floats, Floats]:
        """The log times (forms, sizes), and their derivatives by the deviations (forms, sizes, coefficients)."""
        count = self.believed.shape[1]
        nudges = _STEP * np.eye(count)[_PARAMETERS - 1 :, None, :]
        nudges[0] = 0
        values = self.believed + self.spreads * (self.deviations + nudges)
        growth = self.log_growth(values, np.append(sizes, self.size))
        terms = values[0, :, :1] + growth[..., :-1] - growth[..., -1:]
        log_c0 = np.where(self.believed[:, 1:2] < _NO_OFFSET / 2, -np.inf, values[0, :, 1:2])
        log_times = np.logaddexp(log_c0, terms[0])
        share = np.exp(terms[0] - log_times)
        changed, by_change = self.change_effects(sizes)
        slopes = [share * self.spreads[:, :1], (1 - share) * self.spreads[:, 1:2], *by_change.transpose(2, 0, 1)]
        return log_times + changed, np.stack([*slopes, *(share * (terms[1:] - terms[0]) / _STEP)], axis=-1)

    def fitted(self, points: Points, least_noise: float, steps: int) -> tuple["Forms", Floats]:
        """Each form at its most probable coefficients, by Gauss-Newton, and its root-mean-square error there."""
        count = len(points.sizes)
        sizes, log_times = np.r_[points.sizes, points.bounds.sizes], np.r_[points.log_times, points.bounds.log_times]
        weights = np.r_[points.weights, np.ones(len(points.bounds.sizes))]
        sides = np.r_[np.zeros(count), points.bounds.sides]
        current, best = self, self.deviations.copy()
        best_score, best_error = np.full(len(self), np.inf), np.full(len(self), np.inf)
        identity = np.eye(best.shape[1])
        for _ in range(steps):
            predicted, slopes = current.linearised(sizes)
            counted = weights * (sides * (predicted - log_times) <= 0)  # A bound that is met costs nothing.
            errors = np.clip(log_times - predicted, -1e3, 1e3) * counted
            slopes = np.clip(slopes, -1e4, 1e4) * counted[..., None]
            squares = np.square(errors).sum(axis=1) / count
            variance = squares + least_noise**2
            score = count * np.log(variance) + np.square(current.deviations).sum(axis=1)
            better = score < best_score
            best[better], best_score[better] = current.deviations[better], score[better]
            best_error[better] = np.sqrt(squares[better])

            transposed = slopes.transpose(0, 2, 1)
            normal = transposed @ slopes
            # The second term keeps the system regular when there are more coefficients than points.
            normal += variance[:, None, None] * identity + 1e-15 * normal * identity
            pull = transposed @ errors[..., None] - (variance[:, None] * current.deviations)[..., None]
            step = np.linalg.solve(normal, pull)[..., 0]
            longest = np.abs(step).max(axis=1, keepdims=True)
            if longest.max() < 1e-11:
                break
            current = replace(current, deviations=current.deviations + step / np.maximum(longest, 1))
        return replace(self, deviations=best), best_error

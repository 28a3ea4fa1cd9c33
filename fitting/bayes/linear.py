"""Many Gaussian linear models at once, each at many levels of noise.

    y = X b + e,    b ~ N(0, I),    e ~ N(0, v I)

With X = U S V' and a = U' y, over n points and k columns:

    -2 ln p(y) = sum(a^2 / (S^2 + v) + ln(S^2 + v)) + |y - U a|^2 / v + (n - k) ln v + n ln 2 pi
    b given y  ~ N(V S a / (S^2 + v),  V v / (S^2 + v) V')

So one decomposition serves every v. In the code U, S and V' are `_left`, `_singular` and `_right`; a is `_along`, and
y - U a is `_across`.
"""

import numpy as np

from fitting.series import Floats


class LinearModels:
    """The axes are (models, n, k) for `designs`, (models, n) for `targets`, and (models, levels) for `variances`."""

    def __init__(self, designs: Floats, targets: Floats, variances: Floats) -> None:
        self._count, columns = designs.shape[1:]
        # Rows of zeros give the decomposition a vector for every coefficient, even when there are fewer points.
        rows = (0, max(columns - self._count, 0))
        designs, targets = np.pad(designs, ((0, 0), rows, (0, 0))), np.pad(targets, ((0, 0), rows))
        self._left, self._singular, self._right = np.linalg.svd(designs, full_matrices=False)
        self._along = (targets[:, None] @ self._left)[:, 0]
        self._across = targets - (self._left @ self._along[..., None])[..., 0]
        self._variances = np.broadcast_to(variances, (len(designs), variances.shape[-1]))

    def log_evidence(self) -> Floats:
        """ln p(y), by model and level."""
        totals = self._singular[:, None] ** 2 + self._variances[..., None]
        misfit = (self._along[:, None] ** 2 / totals + np.log(totals)).sum(axis=-1)
        misfit += np.square(self._across).sum(axis=-1)[:, None] / self._variances
        misfit += (self._count - totals.shape[-1]) * np.log(self._variances)
        return -(misfit + self._count * np.log(2 * np.pi)) / 2

    def posterior(self, model: np.ndarray, level: np.ndarray) -> tuple[Floats, Floats]:
        """For each pair of a model and a level: the mean of b, and a square root of its covariance."""
        singular, variance = self._singular[model], self._variances[model, level][:, None]
        basis = self._right[model].transpose(0, 2, 1)
        totals = singular**2 + variance
        means = (basis @ (singular * self._along[model] / totals)[..., None])[..., 0]
        return means, basis * np.sqrt(variance / totals)[:, None, :]

    def left_out(self, models: np.ndarray) -> tuple[Floats, Floats]:
        """By model, level and point, given only the other points: its log density, and by how much it is higher."""
        left = self._left[models, : self._count].transpose(0, 2, 1)
        variances = self._variances[models][..., None]
        unexplained = variances / (self._singular[models, None] ** 2 + variances)
        residuals = self._across[models, None, : self._count] + (unexplained * self._along[models, None]) @ left
        freedom = np.maximum(1 - (1 - unexplained) @ left**2, 1e-12)  # one less the leverage
        log_density = -0.5 * (residuals**2 / (variances * freedom) + np.log(2 * np.pi * variances / freedom))
        return log_density, residuals / freedom

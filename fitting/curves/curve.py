"""One formula, with all its coefficients."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fitting.curves.family import Family
from fitting.curves.notation import from_logarithm, latex_number, latex_product, number, product
from fitting.series import Floats, positive


@dataclass(frozen=True)
class Curve:
    """c0 + c1 * g(p). c1 is kept as its natural logarithm, since c1 and g(p) may each lie outside a float's range."""

    family: Family
    c0: float
    log_c1: float
    shape: dict[str, float]

    def __call__(self, sizes: ArrayLike) -> Floats:
        """The times at `sizes`; infinite beyond the range of a float."""
        with np.errstate(over="ignore"):
            return self.c0 + np.exp(self._log_term(sizes))

    def log10(self, sizes: ArrayLike) -> Floats:
        """The decimal logarithm of the times, which stays finite where the times overflow."""
        term = self._log_term(sizes)
        with np.errstate(all="ignore"):
            return np.where(term > 700, term, np.log(self.c0 + np.exp(term))) / np.log(10)

    def _log_term(self, sizes: ArrayLike) -> Floats:
        checked = positive(sizes, "size")
        if self.log_c1 == -np.inf:
            return np.full(checked.shape, -np.inf)
        with np.errstate(over="ignore"):
            return self.log_c1 + self.family.log_growth(checked, **self.shape)

    @property
    def coefficients(self) -> dict[str, float]:
        with np.errstate(over="ignore"):
            return {"c0": self.c0, "c1": float(np.exp(self.log_c1)), **self.shape}

    def text(self) -> str:
        if self.log_c1 == -np.inf:
            return number(self.c0)
        term = product(from_logarithm(self.log_c1), self.family.text(self.shape))
        return f"{number(self.c0)} + {term}" if self.c0 else term

    def latex(self) -> str:
        if self.log_c1 == -np.inf:
            return latex_number(number(self.c0))
        term = latex_product(latex_number(from_logarithm(self.log_c1)), self.family.latex(self.shape))
        return f"{latex_number(number(self.c0))} + {term}" if self.c0 else term

"""The built-in families, and what is believed of each before any measurement."""

from collections.abc import Iterable
from math import log

import numpy as np
from scipy.special import gammaln

from ctr._base.errors import InputError
from fitting.curves.family import Belief, Family, Parameter
from fitting.curves.notation import latex_number, latex_power, latex_product, number, power, product
from fitting.series import Floats


def _log_of_log2(p: Floats) -> Floats:
    # Finite at p <= 1, so that log2(p)^0 is 1 there and every positive power is as good as 0.
    return np.log(np.maximum(np.log2(p), 1e-300))


class Constant(Family):
    """A runtime that does not depend on the size: pol-log with i = j = 0."""

    name = "constant"
    weight = 0.08
    has_offset = False

    def log_growth(self, p: Floats) -> Floats:
        return np.zeros_like(p)

    def text(self, shape: dict[str, float]) -> str:
        return ""

    latex = text


class PolLog(Family):
    """c0 + c1 * p^i * log2(p)^j"""

    name = "pol-log"
    weight = 0.6
    # Half the weight is on the degrees of textbook algorithms. Negative ones are strong scaling.
    _DEGREES = (
        *(Belief(weight, i) for weight, i in [(2, -1), (4, 0), (2, 0.5), (17, 1), (3, 1.5), (12, 2), (8, 3), (2, 4)]),
        *(Belief(3, -0.6, 0.4), Belief(22, 1.1, 0.5), Belief(22, 2.5, 0.8), Belief(3, 4.5, 1.3)),
    )
    _LOG_POWERS = (Belief(70, 0), Belief(20, 1), Belief(3, 2), Belief(7, 1, 1))
    parameters: tuple[Parameter, ...] = (Parameter("i", -3, 12, _DEGREES), Parameter("j", -2, 4, _LOG_POWERS))

    def log_growth(self, p: Floats, i: Floats, j: Floats) -> Floats:
        return i * np.log(p) + j * _log_of_log2(p)

    def text(self, shape: dict[str, float]) -> str:
        return product(power("p", shape["i"]), power("log2(p)", shape["j"]))

    def latex(self, shape: dict[str, float]) -> str:
        logarithm = latex_power(r"\log_2", shape["j"])
        return latex_product(latex_power("p", shape["i"]), logarithm and f"{logarithm}(p)")


class Factorial(PolLog):
    """c0 + c1 * p! * p^i * log2(p)^j"""

    name = "factorial"
    is_explosive = True
    weight = 0.05
    parameters = (
        Parameter("i", -4, 4, (Belief(35, 0), Belief(15, 1), Belief(15, -1), Belief(35, 0, 1.2))),
        Parameter("j", -2, 4, (Belief(85, 0), Belief(15, 0, 1))),
    )

    def log_growth(self, p: Floats, i: Floats, j: Floats) -> Floats:
        return gammaln(p + 1) + super().log_growth(p, i, j)

    def text(self, shape: dict[str, float]) -> str:
        return product("p!", super().text(shape))

    def latex(self, shape: dict[str, float]) -> str:
        return latex_product("p!", super().latex(shape))


class PolPol(Family):
    """c0 + c1 * (p^i + b * p^j) with j < i: a second term, which the first overtakes sooner or later."""

    name = "pol-pol"
    weight = 0.15
    # ln(b p^j / p^i) at the largest size: the second term has long faded, is fading, or still leads.
    _BALANCES = (Belief(25, -4.0, 1.3), Belief(45, -1.3, 0.9), Belief(30, 0.8, 0.9))
    _DEGREES = (Belief(40, 2), Belief(30, 3), Belief(5, 4), Belief(25, 2.2, 0.8))
    parameters = (
        Parameter("balance", -20, 6, _BALANCES),
        Parameter("i", 0, 8, _DEGREES),
        Parameter("gap", 0.2, 4, (Belief(70, 1), Belief(30, 1.4, 0.5))),
    )

    def log_growth(self, p: Floats, i: Floats, b: Floats, j: Floats) -> Floats:
        return np.logaddexp(i * np.log(p), np.log(b) + j * np.log(p))

    def shape(self, point: Floats, size: float) -> dict[str, Floats]:
        balance, i, gap = np.moveaxis(point, -1, 0)
        return {"i": i, "b": np.exp(balance) * size**gap, "j": i - gap}

    def point(self, shape: dict[str, Floats], size: float) -> Floats:
        gap = shape["i"] - shape["j"]
        return np.stack([np.log(shape["b"]) - gap * log(size), shape["i"], gap], axis=-1)

    def text(self, shape: dict[str, float]) -> str:
        return f"({power('p', shape['i']) or 1} + {product(number(shape['b']), power('p', shape['j']))})"

    def latex(self, shape: dict[str, float]) -> str:
        second = latex_product(latex_number(number(shape["b"])), latex_power("p", shape["j"]))
        return f"({latex_power('p', shape['i']) or 1} + {second})"


class Plateau(Family):
    """c0 + c1 * max(0, p^i - s^i): flat up to the size s, as long as a latency or an idle core hides the work."""

    name = "plateau"
    weight = 0.1
    # ln(s / the largest size)
    _ENDS = tuple(Belief(1, -distance, distance / 3) for distance in (0.15, 0.35, 0.8, 1.8, 4))
    parameters = (
        Parameter("end", -15, -1e-3, _ENDS),
        Parameter("i", 0.3, 6, (Belief(55, 1), Belief(20, 2), Belief(25, 1.7, 0.7))),
    )

    def log_growth(self, p: Floats, i: Floats, s: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return i * np.log(p) + np.log(np.maximum(1 - np.minimum(s / p, 1) ** i, 0))

    def shape(self, point: Floats, size: float) -> dict[str, Floats]:
        return {"i": point[..., 1], "s": size * np.exp(np.minimum(point[..., 0], -1e-3))}

    def point(self, shape: dict[str, Floats], size: float) -> Floats:
        return np.stack([np.log(shape["s"] / size), shape["i"]], axis=-1)

    def text(self, shape: dict[str, float]) -> str:
        return f"max(0, {power('p', shape['i'])} - {power(number(shape['s'], 5), shape['i'])})"

    def latex(self, shape: dict[str, float]) -> str:
        end = latex_number(number(shape["s"], 5))
        end = latex_power(f"({end})" if "^" in end else end, shape["i"])
        return rf"\max(0, {latex_power('p', shape['i'])} - {end})"


# Exponentials are searched by their steepness: the logarithm of the degree of the polynomial that grows as fast at the
# largest size measured. It does not depend on the unit of p, and holding it moves k along with i. An exponential
# algorithm is measured until it becomes slow, by when it is far steeper than a polynomial of a usual degree.
_STEEPNESS = Parameter(
    "steepness", log(1e-3), log(5e3), (Belief(8, log(3.5), 0.6), Belief(52, log(11), 0.45), Belief(40, log(26), 0.5))
)


class ExpPol(Family):
    """c0 + c1 * 2^(k * p^i)"""

    name = "exp-pol"
    is_explosive = True
    weight = 0.13
    _POWERS = (Belief(12, 0.5), Belief(13, 2), Belief(20, 0.65, 0.17), Belief(35, 1.25, 0.25), Belief(20, 2, 0.45))
    parameters: tuple[Parameter, ...] = (_STEEPNESS, Parameter("i", 0.1, 5, _POWERS))

    def log_growth(self, p: Floats, k: Floats, i: Floats | float = 1.0) -> Floats:
        return log(2) * k * p**i

    def shape(self, point: Floats, size: float) -> dict[str, Floats]:
        i = point[..., 1]
        return {"k": np.exp(point[..., 0]) / (log(2) * i * size**i), "i": i}

    def point(self, shape: dict[str, Floats], size: float) -> Floats:
        i = shape["i"]
        return np.stack([np.log(shape["k"] * log(2) * i * size**i), i], axis=-1)

    def text(self, shape: dict[str, float]) -> str:
        return f"2^({product(number(shape['k'], 6), power('p', shape.get('i', 1)))})"

    def latex(self, shape: dict[str, float]) -> str:
        return f"2^{{{latex_product(latex_number(number(shape['k'], 6)), latex_power('p', shape.get('i', 1)))}}}"


class Exp(ExpPol):
    """c0 + c1 * 2^(k * p)"""

    name = "exp"
    weight = 0.14
    parameters = (_STEEPNESS,)

    def shape(self, point: Floats, size: float) -> dict[str, Floats]:
        return {"k": np.exp(point[..., 0]) / (log(2) * size)}

    def point(self, shape: dict[str, Floats], size: float) -> Floats:
        return np.log(shape["k"] * log(2) * size)[..., None]


class LinLog(Exp):
    """c1 * 2^(k * p), the customary straight line through the logarithms of the times. It may also fall."""

    name = "lin-log"
    has_offset = False
    parameters = (Parameter("slope", -200, 2000, (Belief(1, 0, 100),)),)

    def shape(self, point: Floats, size: float) -> dict[str, Floats]:
        return {"k": point[..., 0] / (log(2) * size)}

    def point(self, shape: dict[str, Floats], size: float) -> Floats:
        return (shape["k"] * log(2) * size)[..., None]


AUTOMATIC: tuple[Family, ...] = (Constant(), PolLog(), PolPol(), Plateau(), Exp(), ExpPol(), Factorial())
FAMILIES: dict[str, Family] = {family.name: family for family in (*AUTOMATIC, LinLog())}


def find_families(wanted: str | Family | Iterable[str | Family]) -> tuple[Family, ...]:
    """The families that a name, "auto", an instance or a list of these stands for."""
    found: list[Family] = []
    for entry in wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]:
        if isinstance(entry, Family):
            found.append(entry)
        elif entry == "auto":
            found.extend(AUTOMATIC)
        elif entry in FAMILIES:
            found.append(FAMILIES[entry])
        else:
            raise InputError(f"unknown family {entry!r}: give auto, {', '.join(FAMILIES)} or an instance of Family")
    if not found:
        raise InputError("the list of families is empty")
    return tuple({family.name: family for family in found}.values())

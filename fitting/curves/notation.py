"""Numbers and powers as formulas show them."""

import math

DIGITS = 4


def number(value: float, digits: int = DIGITS) -> str:
    return f"{value:.{digits}g}"


def from_logarithm(log_value: float) -> str:
    """exp(log_value), which may lie outside the range of a float."""
    if abs(log_value) < 700 or math.isinf(log_value):
        return number(math.exp(log_value))
    exponent, fraction = divmod(log_value / math.log(10), 1)
    return f"{number(10**fraction)}e{exponent:+.0f}"


def latex_number(text: str) -> str:
    mantissa, _, exponent = text.partition("e")
    return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else mantissa


def power(base: str, exponent: float, template: str = "{}^{}") -> str:
    """`base` to the `exponent`; empty where that is 1."""
    shown = number(round(exponent, 6) + 0.0, DIGITS + 1)
    return {"0": "", "1": base}.get(shown, template.format(base, shown))


def latex_power(base: str, exponent: float) -> str:
    return power(base, exponent, "{}^{{{}}}")


def product(*factors: str, sign: str = " * ") -> str:
    return sign.join(factor for factor in factors if factor)


def latex_product(*factors: str) -> str:
    return product(*factors, sign=r" \cdot ")

"""How well predictions match measurements."""

from collections.abc import Iterable

import numpy as np

from ctr._base.errors import InputError
from fitting.series import Floats


class Metric:
    """A subclass sets `name` and defines `value`.

    If the metric rises and falls with the sum of |error|^power, for a `power` of 1 or 2 and errors that are `relative`
    or not, saying so lets c0 and c1 be solved exactly. Otherwise they are fitted numerically at the end.
    """

    name: str
    power: int | None = None
    relative: bool = True

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        """The metric over the last axis. `predicted` may have one row for each of many models."""
        raise NotImplementedError

    def cost(self, measured: Floats, predicted: Floats) -> Floats:
        """What a fit minimises: never negative, and 0 for a perfect match."""
        return self.value(measured, predicted)


class RSS(Metric):
    name = "rss"
    power = 2
    relative = False

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        return np.square(measured - predicted).sum(axis=-1)


class NRSS(RSS):
    name = "nrss"

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        return np.sqrt(super().value(measured / measured.mean(), predicted / measured.mean()))


class ANRSS(NRSS):
    name = "anrss"

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        return super().value(measured, predicted) / len(measured)


class RMSE(RSS):
    name = "rmse"

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        return np.sqrt(super().value(measured, predicted) / len(measured))


class RSquared(RSS):
    """Not a number if all the times are equal."""

    name = "r2"

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        spread = super().value(measured, measured.mean())
        return 1 - super().value(measured, predicted) / (spread if np.ptp(measured) else np.nan)

    def cost(self, measured: Floats, predicted: Floats) -> Floats:
        return super().value(measured, predicted)


class MAPE(Metric):
    """A fraction: 0.05 is 5 %."""

    name = "mape"
    power = 1

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        return np.abs(predicted / measured - 1).mean(axis=-1)


class SquaredRelativeError(Metric):
    name = "relative"
    power = 2

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        return np.square(predicted / measured - 1).mean(axis=-1)


class SquaredLogError(Metric):
    name = "log"

    def value(self, measured: Floats, predicted: Floats) -> Floats:
        return np.square(np.log(predicted / measured)).mean(axis=-1)


METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (RSS(), NRSS(), ANRSS(), RSquared(), RMSE(), MAPE(), SquaredRelativeError(), SquaredLogError())
}


def find_metric(wanted: str | Metric) -> Metric:
    if isinstance(wanted, Metric):
        return wanted
    if str(wanted).lower() not in METRICS:
        raise InputError(f"unknown metric {wanted!r}: give {', '.join(METRICS)} or an instance of Metric")
    return METRICS[wanted.lower()]


def evaluate(measured: Floats, predicted: Floats, extra: Iterable[Metric] = ()) -> dict[str, float]:
    """Every built-in metric and the `extra` ones, by name."""
    with np.errstate(all="ignore"):
        return {metric.name: float(metric.value(measured, predicted)) for metric in (*METRICS.values(), *extra)}

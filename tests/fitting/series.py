"""Noisy runtime series with held-out sizes. Most lie in none of the families, as with real programs."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

KINDS = {"polynomial": 0.62, "flat": 0.05, "exponential": 0.25, "factorial": 0.08}
SIZES = np.arange(10.0, 101, 10)


def noisy(times, scatter=0.03, seed=0):
    return times * np.exp(scatter * np.random.default_rng(seed).normal(size=np.shape(times)))


class Case(NamedTuple):
    kind: str
    sizes: np.ndarray
    times: np.ndarray
    held_sizes: np.ndarray
    held_times: np.ndarray


def case(seed):
    random = np.random.default_rng(seed)
    kind = random.choice(list(KINDS), p=list(KINDS.values()))
    count = random.integers(5, 14)
    make = {"polynomial": _polynomial, "flat": _flat, "exponential": _exponential, "factorial": _factorial}[kind]
    sizes, count, times = make(random, count)
    if random.random() < 0.6:  # a fixed cost
        times = times + times[0] * log_uniform(random, 0.02, 3)
    scatter = log_uniform(random, 0.005, 0.3 if kind == "exponential" else 0.12)
    times = times * np.exp(scatter * random.standard_t(6, len(times)))
    if random.random() < 0.1:  # a run that shared the machine
        times[random.integers(count - 1)] *= random.uniform(1.5, 4)
    return Case(str(kind), sizes[:count], times[:count], sizes[count:], times[count:])


def log_uniform(random, low, high):
    return np.exp(random.uniform(np.log(low), np.log(high)))


def polynomial_sizes(random, count):
    first = log_uniform(random, 4, 2000)
    if random.random() < 0.5:
        sizes = first * min(2, 500 ** (1 / count)) ** np.arange(count)
        return np.r_[sizes, sizes[-1] * np.geomspace(1, random.uniform(4, 16), 5)[1:]]
    sizes = np.linspace(first, first * log_uniform(random, 1.8, 15), count)
    return np.r_[sizes, sizes[-1] * np.linspace(1, random.uniform(2, 6), 5)[1:]]


def _polynomial(random, count):
    p = polynomial_sizes(random, count)
    degree, logs = [(1, 0), (1, 0), (1, 1), (1, 1), (2, 0), (2, 0), (3, 0), (2, 1), (1.5, 0), (0.5, 0), (1, 2)][
        random.integers(11)
    ]
    if random.random() < 0.3:
        degree, logs = random.uniform(0.7, 4.2), 0
    times = p**degree * np.log2(p) ** logs
    if random.random() < 0.5 and degree > 1:  # a lower-order term
        times *= 1 + log_uniform(random, 0.1 * p[0], 0.5 * p[count - 1]) / p
    for _ in range(random.choice(3, p=[0.5, 0.35, 0.15])):  # the data outgrows a cache, perhaps only when held out
        edge = log_uniform(random, p[0], p[-1])
        times *= log_uniform(random, 1.05, 2) ** expit(np.log(p / edge) / random.uniform(0.1, 0.5))
    return p, count, 1e-3 * times / times[0]


def _flat(random, count):
    p = polynomial_sizes(random, count)
    return p, count, np.log2(p) ** random.integers(2)


def _exponential(random, count):
    first, step = random.integers(8, 90), random.integers(1, 4)
    p = first + step * np.r_[np.arange(count), count - 1 + np.arange(1, 5) * max(1, count // 4)].astype(float)
    exponent = [p, p, p, p * np.log(p), np.sqrt(p), p**2, p ** random.uniform(0.5, 2)][random.integers(7)]
    growth = np.log(log_uniform(random, 8, 1e4))
    log_times = growth * (exponent - exponent[0]) / (exponent[count - 1] - exponent[0])
    return p, count, 1e-2 * np.exp(log_times) * (p / first) ** random.choice([0, 0, 1, 2])


def _factorial(random, count):
    count = min(count, 8)
    p = random.integers(3, 7) + np.arange(count + 4.0)
    return (
        p,
        count,
        1e-7 * np.exp(gammaln(p + 1)) * p ** random.choice([-1, 0, 0, 1, 2]) * (1 + random.random() * 3 / p),
    )


def log_error(predicted, measured):
    """The mean of |log10(predicted / measured)|."""
    return float(np.abs(np.log10(predicted / measured)).mean())

"""Series with a change of regime, a second term, or a slope that keeps bending.

Each kind has formulas of two sorts. The priors were tuned on `TUNING` with seeds below 2000. `JUDGING` has other
formulas, for seeds from 2000 up. Whoever tunes on these must write new ones.
"""

import numpy as np
from scipy.special import expit

from tests.fitting.series import Case, log_uniform, polynomial_sizes


def hard_case(formulas, kind, seed):
    """Each formula takes the sizes, a size well inside the training range, and the generator."""
    random = np.random.default_rng(seed)
    count = random.integers(7, 15)
    p = polynomial_sizes(random, count)
    inside = np.exp(np.interp(random.uniform(1.5, count - 3), np.arange(count), np.log(p[:count])))
    times = formulas[kind][seed % len(formulas[kind])](p, inside, random)
    times = times * np.exp(log_uniform(random, 0.003, 0.08) * random.standard_t(6, len(p)))
    return Case(kind, p[:count], times[:count], p[count:], times[count:])


TUNING = {
    "change of regime": [
        lambda p, s, r: np.maximum(p / s, 1),
        lambda p, s, r: 1 + log_uniform(r, 0.3, 5) * np.maximum(p / s - 1, 0),
        lambda p, s, r: p / s * np.maximum(p / s, 1),
        lambda p, s, r: p ** r.integers(1, 4) * np.where(p > s, log_uniform(r, 1.3, 8), 1),
        lambda p, s, r: p**2 / np.maximum(p / s, 1) ** r.uniform(0.5, 1),
        lambda p, s, r: (s + p) * np.where(p > s, log_uniform(r, 1.3, 8), 1),
    ],
    "second term": [
        lambda p, s, r: p**3 + log_uniform(r, 0.3, 10) * s * p**2,
        lambda p, s, r: p**2 + log_uniform(r, 0.3, 10) * s * p,
        lambda p, s, r: p**3 + (log_uniform(r, 0.5, 4) * s) ** 2 * p,
        lambda p, s, r: p * np.log2(p) + log_uniform(r, 1, 30) * p + r.random() * s,
    ],
    "bending slope": [
        lambda p, s, r: (p / s) ** (r.uniform(1.5, 3) + r.uniform(0.01, 0.1) * np.log(p / s)),
        lambda p, s, r: (p / s) ** (r.uniform(1.5, 3) - r.uniform(0.01, 0.1) * np.log(p / s)),
        lambda p, s, r: p ** r.integers(1, 4) * log_uniform(r, 1.5, 5) ** expit(np.log(p / s / 3)),
    ],
}

JUDGING = {
    "change of regime": [
        lambda p, s, r: np.maximum((p / s) ** r.choice([1.5, 2, 3]), 1),
        lambda p, s, r: np.maximum(p * np.log2(p) / (s * np.log2(s)), 1),
        lambda p, s, r: np.where(p > s, r.uniform(0.7, 2) * p / s, 1),
        lambda p, s, r: p + log_uniform(r, 1, 10) * np.maximum(p - s, 0),
        lambda p, s, r: np.where(p > s, p * np.log2(p) / np.log2(s), p**2 / s),
        lambda p, s, r: (p / s) ** 2 * np.where(p > s, r.uniform(0.15, 0.7), 1) + r.random() * (p[0] / s) ** 2,
        lambda p, s, r: (1 + (p / s) ** 6) ** (1 / 6),
    ],
    "second term": [
        lambda p, s, r: p**4 + log_uniform(r, 0.3, 10) * s * p**3,
        lambda p, s, r: p**2 + log_uniform(r, 0.3, 10) * s * p * np.log2(p) / np.log2(s),
        lambda p, s, r: p**1.5 + np.sqrt(log_uniform(r, 0.3, 10) * s) * p,
        lambda p, s, r: np.polyval(r.lognormal(0, 1, 4), p / s),
        lambda p, s, r: p**2.807 + (log_uniform(r, 0.3, 10) * s) ** 0.807 * p**2,
        lambda p, s, r: p / s + log_uniform(r, 0.2, 5) * s / p,
    ],
    "bending slope": [
        lambda p, s, r: p ** r.integers(1, 4) * np.exp(r.uniform(0.05, 0.4) * (p / s) ** 0.3),
        lambda p, s, r: p ** r.integers(1, 4) * np.log(np.e + p / s) ** r.uniform(0.5, 2),
        lambda p, s, r: p ** r.integers(2, 4) / (1 + (p / s) ** r.uniform(0.3, 0.7)),
        lambda p, s, r: p ** r.integers(1, 4) * (1 + r.uniform(0.5, 3) * np.arctan(p / s / r.uniform(1, 5))),
    ],
}

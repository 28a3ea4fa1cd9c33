"""Extrapolate surveys at a few small sizes to a size that was never run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, replace
from numbers import Integral

import numpy as np

import fitting
from ctr import InputError
from ctr.torch.footprint import Footprint
from ctr.torch.overhead import Sizes
from ctr.torch.survey import Round, Survey

LEAST_SIZES = 4  # one more than a parabola needs, to tell whether it holds


def check_sizes(sizes: Sequence[int] | None, size: int | None) -> tuple[list[int], int]:
    if sizes is None or size is None:
        raise InputError("empirical costs need `sizes` to measure and the `size` to plan for, and a step(size)")
    if not all(isinstance(value, Integral) and value > 0 for value in (*sizes, size)):
        raise InputError("sizes must be positive whole numbers")
    if len(set(sizes)) < LEAST_SIZES:
        raise InputError(f"empirical costs need at least {LEAST_SIZES} different sizes, not {len(set(sizes))}")
    return sorted(set(sizes)), size


class Extrapolation:
    def __init__(self, sizes: Sequence[int], size: int) -> None:
        self.sizes, self.size = np.array(sizes, dtype=float), size

    def _through_last(self, points: int, rows: np.ndarray, size: float) -> np.ndarray:
        """Each column's polynomial through the largest sizes, at another size."""
        x = self.sizes[-points:]
        weights = [np.prod([(size - b) / (a - b) for b in x if b != a]) for a in x]
        return np.array(weights) @ rows[-points:]

    def counts(self, measured: Sequence[object]) -> np.ndarray:
        """Bytes and FLOPs have no noise, and are polynomials in the size: lines, or parabolas for attention.

        Where no parabola holds at all sizes, a kernel has changed its ways, and the last two sizes speak.
        """
        rows = np.array(measured, dtype=float)
        is_parabola = np.all(
            [np.abs(self._through_last(3, rows, x) - y) < 0.5 for x, y in zip(self.sizes, rows, strict=True)], 0
        )
        values = np.where(is_parabola, self._through_last(3, rows, self.size), self._through_last(2, rows, self.size))
        return np.rint(values).astype(np.int64)

    def amounts(self, measured: Sequence[object]) -> np.ndarray:
        return np.maximum(self.counts(measured), 0)

    def seconds(self, rounds: Sequence[Round]) -> np.ndarray:
        """Times are noisy, so the calls of one class share a fitted curve, and each keeps its part of the total."""
        rows, members = np.array([entry.seconds for entry in rounds]) + 1e-9, defaultdict(list)
        for call, name in enumerate(rounds[0].names):
            members[name].append(call)
        seconds = np.empty(rows.shape[1])
        for calls in members.values():
            times = rows[:, calls]
            curve = fitting.fit(self.sizes, times.sum(1), "pol-log", ranges=self._exponents(rounds, calls))
            seconds[calls] = curve.predict([self.size])[0] * times.sum(0) / times.sum()
        return seconds

    def _exponents(self, rounds: Sequence[Round], calls: list[int]) -> dict[str, tuple[float, float]]:
        """Time grows about as the work does. Left free, the exponent would follow the noise."""
        flops = [entry.flops[calls].sum() for entry in rounds]
        growth = np.log((self.amounts(flops) + 1) / (flops[-1] + 1)) / np.log(self.size / self.sizes[-1] + 1e-9)
        exponent = float(np.clip(growth, 1, 2))
        return {"i": (exponent, exponent), "j": (0, 0)}

    def call_sizes(self, measured: Sequence[Sizes]) -> Sizes:
        return replace(
            measured[-1],
            tape=self.amounts([sizes.tape for sizes in measured]),
            checkpoint=self.amounts([sizes.checkpoint for sizes in measured]),
            result=self.amounts([sizes.result for sizes in measured]),
            demands=self.counts([sizes.demands for sizes in measured]),
        )

    def round(self, rounds: Sequence[Round]) -> Round:
        accumulating = [entry.sizes_accumulating for entry in rounds if entry.sizes_accumulating]
        return replace(
            rounds[-1],
            sizes=self.call_sizes([entry.sizes for entry in rounds]),
            sizes_accumulating=self.call_sizes(accumulating) if accumulating else None,
            seconds=self.seconds(rounds),
            flops=self.amounts([entry.flops for entry in rounds]).astype(float),
        )

    def survey(self, surveys: Sequence[Survey]) -> Survey:
        shapes = [[(entry.ids, entry.sizes.demand_segments.tolist()) for entry in survey.rounds] for survey in surveys]
        for size, shape in zip(self.sizes, shapes, strict=True):
            if shape != shapes[-1]:
                raise InputError(
                    f"the step makes other calls or saves other tensors at size {size:g} than at {self.sizes[-1]:g}, "
                    "so it cannot be extrapolated; use profile costs, or larger sizes"
                )
        rounds = [self.round(rounds) for rounds in zip(*(survey.rounds for survey in surveys), strict=True)]
        footprint = Footprint(*self.amounts([astuple(survey.footprint) for survey in surveys]).tolist())
        return replace(
            surveys[-1],
            rounds=rounds,
            unsafe={call: reason for survey in surveys for call, reason in survey.unsafe.items()},
            footprint=footprint,
            plain_peak=footprint.resident + max(entry.sizes.plain_peak() for entry in rounds),
            plain_peak_accumulating=footprint.resident
            + footprint.gradients
            + max((entry.sizes_accumulating or entry.sizes).plain_peak() for entry in rounds),
        )

"""Extrapolate surveys at a few small sizes to a size that was never run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, replace
from numbers import Integral

import numpy as np

from ctr import InputError
from ctr._base.extras import require_own
from ctr.torch.footprint import Footprint
from ctr.torch.measure.overhead import PassSizes
from ctr.torch.measure.passes import Pass, Work
from ctr.torch.measure.survey import Survey

LEAST_SIZES = 4  # one more than a parabola needs, to tell whether it holds
_ROUNDED_BLOCKS = 4
"""In one figure, at most: kernels' own blocks, whose sizes no tensor shows."""


def check_sizes(sizes: Sequence[int] | None, size: int | None) -> tuple[list[int], int]:
    if sizes is None or size is None:
        raise InputError("empirical costs need `sizes` to measure and the `size` to plan for, and a step(size)")
    if not all(isinstance(value, Integral) and value > 0 for value in (*sizes, size)):
        raise InputError("sizes must be positive whole numbers")
    if len(set(sizes)) < LEAST_SIZES:
        raise InputError(f"empirical costs need at least {LEAST_SIZES} different sizes, not {len(set(sizes))}")
    return sorted(set(sizes)), size


class Extrapolation:
    def __init__(self, sizes: Sequence[int], size: int, rounding: int = 0) -> None:
        """`rounding` is how many bytes the allocator may add to a block."""
        self.sizes, self.size, self.rounding = np.array(sizes, dtype=float), size, rounding

    def counts(self, measured: Sequence[object]) -> np.ndarray:
        """Bytes and FLOPs have no noise, and are polynomials in the size: lines, or parabolas for attention.

        Where no parabola holds at all sizes, a kernel has changed its ways, and the last two sizes speak. Where the
        allocator rounds, the simpler curve that holds up to that is fitted to all sizes.
        """
        rows = np.array(measured, dtype=float)
        values = rows[-1] + (rows[-1] - rows[-2]) * (self.size - self.sizes[-1]) / (self.sizes[-1] - self.sizes[-2])
        tolerance = 0.5 + _ROUNDED_BLOCKS * self.rounding
        for degree in (2, 1):
            powers = np.vander(np.append(self.sizes, self.size) / self.sizes[-1], degree + 1)
            fitted = powers @ np.linalg.lstsq(powers[:-1], rows, rcond=None)[0]
            values = np.where(
                (np.abs(fitted[:-1] - rows) < tolerance + 1e-12 * np.abs(rows)).all(0), fitted[-1], values
            )
        return np.rint(values).astype(np.int64)

    def amounts(self, measured: Sequence[object]) -> np.ndarray:
        return np.maximum(self.counts(measured), 0)

    def seconds(self, passes: Sequence[Pass]) -> np.ndarray:
        """Times are noisy, so the calls of one class share a fitted curve, and each keeps its part of the total."""
        require_own("fitting")
        import fitting

        rows, members = np.array([entry.replay.seconds for entry in passes]) + 1e-9, defaultdict(list)
        for call, name in enumerate(passes[0].names):
            members[name].append(call)
        seconds = np.empty(rows.shape[1])
        for calls in members.values():
            times = rows[:, calls]
            curve = fitting.fit(self.sizes, times.sum(1), "pol-log", ranges=self._exponents(passes, calls))
            seconds[calls] = curve.predict([self.size])[0] * times.sum(0) / times.sum()
        return seconds

    def _exponents(self, passes: Sequence[Pass], calls: list[int]) -> dict[str, tuple[float, float]]:
        """Time grows about as the work does. Left free, the exponent would follow the noise."""
        flops = [entry.replay.flops[calls].sum() for entry in passes]
        growth = np.log((self.amounts(flops) + 1) / (flops[-1] + 1)) / np.log(self.size / self.sizes[-1] + 1e-9)
        exponent = float(np.clip(growth, 1, 2))
        return {"i": (exponent, exponent), "j": (0, 0)}

    def call_sizes(self, measured: Sequence[PassSizes]) -> PassSizes:
        return replace(
            measured[-1],
            tape=self.amounts([sizes.tape for sizes in measured]),
            checkpoint=self.amounts([sizes.checkpoint for sizes in measured]),
            result=self.amounts([sizes.result for sizes in measured]),
            state=self.amounts([sizes.state for sizes in measured]),
            demands=self.counts([sizes.demands for sizes in measured]),
        )

    def backward_pass(self, passes: Sequence[Pass]) -> Pass:
        accumulating = [entry.sizes_accumulating for entry in passes if entry.sizes_accumulating]
        largest, seconds = passes[-1], self.seconds(passes)
        growth = (seconds / (largest.replay.seconds + 1e-9))[largest.parents]  # The way on is the caller's own work.
        flops = [
            self.amounts(rows).astype(float)
            for rows in zip(*((p.replay.flops, p.onward.flops) for p in passes), strict=True)
        ]
        return replace(
            largest,
            sizes=self.call_sizes([entry.sizes for entry in passes]),
            sizes_accumulating=self.call_sizes(accumulating) if accumulating else None,
            replay=Work(seconds, flops[0], largest.replay.operators),
            onward=Work(growth * largest.onward.seconds, flops[1], largest.onward.operators),
        )

    def survey(self, surveys: Sequence[Survey]) -> Survey:
        shapes = [[(entry.ids, entry.sizes.demand_segments.tolist()) for entry in survey.passes] for survey in surveys]
        for size, shape in zip(self.sizes, shapes, strict=True):
            if shape != shapes[-1]:
                raise InputError(
                    f"the step makes other calls or saves other tensors at size {size:g} than at {self.sizes[-1]:g}, "
                    "so it cannot be extrapolated; use profile costs, or larger sizes"
                )
        passes = [self.backward_pass(passes) for passes in zip(*(survey.passes for survey in surveys), strict=True)]
        footprint = Footprint(*self.amounts([astuple(survey.footprint) for survey in surveys]).tolist())
        outputs, draw = self.amounts([(survey.several_outputs, survey.largest_draw) for survey in surveys]).tolist()
        return replace(
            surveys[-1],
            passes=passes,
            unsafe={call: reason for survey in surveys for call, reason in survey.unsafe.items()},
            footprint=footprint,
            split_peaks={},
            several_outputs=outputs,
            largest_draw=draw,
            plain_peak=footprint.resident + max(entry.sizes.plain_peak() for entry in passes),
            plain_peak_accumulating=footprint.resident
            + footprint.gradients
            + max((entry.sizes_accumulating or entry.sizes).plain_peak() for entry in passes),
        )

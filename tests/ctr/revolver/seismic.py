"""An acoustic gradient in Devito, for the tests and the benchmark."""

import numpy as np
from devito import (
    CheckpointOperator,
    DevitoCheckpoint,
    Eq,
    Function,
    Grid,
    Inc,
    Operator,
    SparseTimeFunction,
    TimeFunction,
    configuration,
    solve,
)

configuration["log-level"] = "ERROR"


class Counted(CheckpointOperator):
    steps = 0

    def apply(self, t_start, t_end):
        self.steps += t_end - t_start
        super().apply(t_start, t_end)


class Shot:
    """`imaging` says what the gradient reads of the forward field: one level, all three, or a scratch field."""

    def __init__(self, steps, width=40, order=4, imaging="one"):
        self.steps, grid = steps, Grid((width, width), (10.0 * (width - 1),) * 2)
        self.u, self.v = u, v = [TimeFunction(name=name, grid=grid, time_order=2, space_order=order) for name in "uv"]
        slowness, scratch, self.result = (Function(name=name, grid=grid) for name in ("m", "scratch", "gradient"))
        slowness.data[:] = 0.3
        middle, line = [[5.0 * width, 5.0 * width]], np.linspace([20, 30], [10 * width - 30, 30], 8)
        source, traces, residual = (
            SparseTimeFunction(name=name, grid=grid, nt=steps + 2, npoint=len(points), coordinates=points)
            for name, points in [("source", middle), ("traces", line), ("residual", line)]
        )
        for points, period in (source, 7), (residual, 9):
            points.data[:] = np.outer(np.sin(np.arange(steps + 2) / period), np.ones(points.npoint_global))
        wave, adjoint = (slowness * field.dt2 - field.laplace for field in (u, v))
        onward = [Eq(u.forward, solve(wave, u.forward)), source.inject(u.forward, source), traces.interpolate(u)]
        image = {"one": u * v.dt2, "three": u.dt2 * v, "scratch": scratch * v}[imaging]
        back = [Eq(v.backward, solve(adjoint, v.backward)), residual.inject(v.backward, residual)]
        back.append(Inc(self.result, -image))
        self.kernels = Operator(onward + [Eq(scratch, u.dx)] * (imaging == "scratch")), Operator(back)

    def gradient(self, revolver, snapshots, reverse=CheckpointOperator, **options):
        """Return the gradient and the number of forward steps."""
        for field in self.u, self.v, self.result:
            field.data_with_halo[:] = 0
        forward = Counted(self.kernels[0], dt=1.0)
        operators = forward, reverse(self.kernels[1], dt=1.0)
        driver = revolver(DevitoCheckpoint([self.u]), *operators, snapshots, self.steps, **options)
        driver.apply_forward()
        driver.apply_reverse()
        return np.array(self.result.data), forward.steps

"""`jax.lax.scan` with a gradient that keeps within a budget.

    carry, ys = ctr.jax.scan(step, init, xs, budget="2GiB")

`loop` traces the step, and `operations` tells JAX, through one `primitive`, how to transform the loop. For a gradient,
`step` linearises it, `graph` finds what is worth taping, `planning` asks the solvers, `table` compresses their scheme,
and `machine` follows the table with a `stack` of buffers.
"""

from ctr._base.extras import require

require("jax", extra="jax")

from ctr.jax.interface import explain, scan  # noqa: E402
from ctr.jax.planning import ScanPlan  # noqa: E402

__all__ = ["ScanPlan", "explain", "scan"]

"""A stand-in for `pyrevolve.Revolver`.

`driver` is the class, `simulation` follows its scheme, and `stacks` holds the snapshots and tapes. `disk` prices the
disk, and `devito` finds what Devito's operators read.
"""

from ctr.revolver.driver import Revolver

__all__ = ["Revolver"]

"""The solvers: one algorithm a folder, whose `__init__.py` declares what it can do. Each loads on first use."""

from ctr.solvers.catalog import BASELINES, NAMES, SOLVERS, abilities, check_options, solvers_for
from ctr.solvers.progress import DIRECT, Progress
from ctr.solvers.versions import version

__all__ = [
    "BASELINES",
    "DIRECT",
    "NAMES",
    "SOLVERS",
    "Progress",
    "abilities",
    "check_options",
    "solvers_for",
    "version",
]

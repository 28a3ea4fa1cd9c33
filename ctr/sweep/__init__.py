"""Solve every combination of some trees, bounds and solvers, keep the results in SQLite, and read them back.

run_sweep(Sweep.load("forks.toml"), "forks.sqlite")
table = load_table("forks.sqlite")
"""

from ctr.sweep.export import export
from ctr.sweep.results import load_dataset, load_table
from ctr.sweep.run import Summary, run_sweep
from ctr.sweep.settings import Sweep

__all__ = ["Summary", "Sweep", "export", "load_dataset", "load_table", "run_sweep"]

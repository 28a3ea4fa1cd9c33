"""Pictures of trees, reversals and frontiers, as matplotlib figures that pyplot knows nothing of."""

from ctr._base.figures import save
from ctr.plot.budget_chart import budgets
from ctr.plot.call_tree import tree
from ctr.plot.memory_chart import memory
from ctr.plot.page import report
from ctr.plot.run_modes import reversal
from ctr.plot.text_listing import listing
from ctr.plot.trade_off import frontier

__all__ = ["budgets", "frontier", "listing", "memory", "report", "reversal", "save", "tree"]

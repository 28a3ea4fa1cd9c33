"""Fit a PyTorch training step into a memory budget.

plan = ctr.torch.plan(model, step, budget="6GiB", optimizer=optimizer)
plan.apply(model)
"""

from ctr.extras import require

require("torch", extra="torch")

from ctr.torch.planning import BudgetError, plan, profile  # noqa: E402
from ctr.torch.plans import Plan  # noqa: E402
from ctr.torch.validation import Validation, validate  # noqa: E402

__all__ = ["BudgetError", "Plan", "Validation", "plan", "profile", "validate"]

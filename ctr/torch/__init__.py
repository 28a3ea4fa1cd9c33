"""Fit a PyTorch training step into a memory budget.

plan = ctr.torch.plan(model, step, budget="6GiB", optimizer=optimizer)
plan.apply(model)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctr._base.extras import require

require("torch", extra="torch")

from ctr.torch.plans import BudgetError, Plan  # noqa: E402
from ctr.torch.runtime.frames import ReplayError  # noqa: E402
from ctr.torch.runtime.guard import BudgetWarning  # noqa: E402

if TYPE_CHECKING:
    from ctr.torch.planning.planner import plan, profile
    from ctr.torch.planning.validation import Validation, validate

__all__ = ["BudgetError", "BudgetWarning", "Plan", "ReplayError", "Validation", "plan", "profile", "validate"]

_PLANNING = {"plan": "planner", "profile": "planner", "validate": "validation", "Validation": "validation"}


def __getattr__(name: str) -> Any:
    """A program that only applies a saved plan loads nothing that measures or solves."""
    if name not in _PLANNING:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"ctr.torch.planning.{_PLANNING[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

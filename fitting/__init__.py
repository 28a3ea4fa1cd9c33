"""Model a program's runtime against the size of its input, and predict larger sizes.

>>> model = fit([10, 20, 40, 80], [0.5, 2, 8, 32])
>>> model.text()
'0.005 * p^2'
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctr._base.errors import InputError as InputError
from ctr._base.figures import save as save_figure

if TYPE_CHECKING:
    from fitting.analysis import Analysis as Analysis
    from fitting.annealer import Schedule as Schedule
    from fitting.curve import Curve as Curve
    from fitting.families import FAMILIES as FAMILIES
    from fitting.family import Belief as Belief
    from fitting.family import Family as Family
    from fitting.family import Parameter as Parameter
    from fitting.figures import draw as draw
    from fitting.fitter import fit as fit
    from fitting.metrics import METRICS as METRICS
    from fitting.metrics import Metric as Metric
    from fitting.model import Model as Model
    from fitting.model import from_dict as from_dict
    from fitting.model import load as load
    from fitting.readers import read as read
    from fitting.report import write_report as write_report
    from fitting.series import Series as Series
    from fitting.validation import Validation as Validation
    from fitting.validation import validate as validate

# Names are imported on first use, so that `python -m fitting --help` needs neither NumPy nor SciPy.
_HOMES = {
    "FAMILIES": "families",
    "METRICS": "metrics",
    "Analysis": "analysis",
    "Belief": "family",
    "Curve": "curve",
    "Family": "family",
    "Metric": "metrics",
    "Model": "model",
    "Parameter": "family",
    "Schedule": "annealer",
    "Series": "series",
    "Validation": "validation",
    "draw": "figures",
    "fit": "fitter",
    "from_dict": "model",
    "load": "model",
    "read": "readers",
    "validate": "validation",
    "write_report": "report",
}
__all__ = ["InputError", "save_figure", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fitting' has no attribute {name!r}")
    return getattr(import_module(f"fitting.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

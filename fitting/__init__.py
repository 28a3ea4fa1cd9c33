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
    from fitting.curves.annealer import Schedule as Schedule
    from fitting.curves.curve import Curve as Curve
    from fitting.curves.families import FAMILIES as FAMILIES
    from fitting.curves.family import Belief as Belief
    from fitting.curves.family import Family as Family
    from fitting.curves.family import Parameter as Parameter
    from fitting.curves.metrics import METRICS as METRICS
    from fitting.curves.metrics import Metric as Metric
    from fitting.fitter import fit as fit
    from fitting.model import Model as Model
    from fitting.model import from_dict as from_dict
    from fitting.model import load as load
    from fitting.readers import read as read
    from fitting.series import Series as Series
    from fitting.showing.analysis import Analysis as Analysis
    from fitting.showing.figures import draw as draw
    from fitting.showing.report import write_report as write_report
    from fitting.validation import Validation as Validation
    from fitting.validation import validate as validate

# Names are imported on first use, so that `python -m fitting --help` needs neither NumPy nor SciPy.
_HOMES = {
    "FAMILIES": "curves.families",
    "METRICS": "curves.metrics",
    "Analysis": "showing.analysis",
    "Belief": "curves.family",
    "Curve": "curves.curve",
    "Family": "curves.family",
    "Metric": "curves.metrics",
    "Model": "model",
    "Parameter": "curves.family",
    "Schedule": "curves.annealer",
    "Series": "series",
    "Validation": "validation",
    "draw": "showing.figures",
    "fit": "fitter",
    "from_dict": "model",
    "load": "model",
    "read": "readers",
    "validate": "validation",
    "write_report": "showing.report",
}
__all__ = ["InputError", "save_figure", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fitting' has no attribute {name!r}")
    return getattr(import_module(f"fitting.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Call tree reversal: the cheapest way to run an adjoint within a memory bound, with proof."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctr._base import notebook

if TYPE_CHECKING:
    from ctr._base.errors import InputError as InputError
    from ctr.api.replaying import actions as actions
    from ctr.api.replaying import replay as replay
    from ctr.api.replaying import unroll as unroll
    from ctr.api.solution import Solution as Solution
    from ctr.api.solving import bound_at as bound_at
    from ctr.api.solving import integer_program as integer_program
    from ctr.api.solving import least_memory as least_memory
    from ctr.api.solving import solve as solve
    from ctr.api.tradeoff import Frontier as Frontier
    from ctr.api.tradeoff import Point as Point
    from ctr.api.tradeoff import frontier as frontier
    from ctr.api.tree import Tree as Tree
    from ctr.api.tree import load as load
    from ctr.api.tree import save as save
    from ctr.formats.files import load_scheme as load_scheme
    from ctr.formats.files import save_scheme as save_scheme
    from ctr.model.replay.actions import Action as Action
    from ctr.model.replay.machine import Replay as Replay
    from ctr.model.scheme.stored import Scheme as Scheme
    from ctr.revolver import Revolver as Revolver
    from ctr.simulation.limit import limit_tape as limit_tape
    from ctr.simulation.steps import checkpoint_schedule as checkpoint_schedule
    from ctr.solvers import Progress as Progress

# Names are imported on first use, so that `--help` and the packages that share `ctr._base` need no NumPy.
_NAMES = {
    "_base.errors": ("InputError",),
    "model.replay.actions": ("Action",),
    "model.replay.machine": ("Replay",),
    "model.scheme.stored": ("Scheme",),
    "formats.files": ("load_scheme", "save_scheme"),
    "solvers": ("Progress",),
    "api.replaying": ("actions", "replay", "unroll"),
    "api.solution": ("Solution",),
    "api.solving": ("bound_at", "integer_program", "least_memory", "solve"),
    "api.tradeoff": ("Frontier", "Point", "frontier"),
    "api.tree": ("Tree", "load", "save"),
    "revolver": ("Revolver",),
    "simulation.limit": ("limit_tape",),
    "simulation.steps": ("checkpoint_schedule",),
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
_MODULES = ("export", "jax", "plot", "scaling", "solvers", "sweep", "torch")
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"ctr.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'ctr' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"ctr.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})


def _as_html(shown: Any) -> str:
    from ctr.plot.display import as_html

    return as_html(shown)


notebook.render = _as_html

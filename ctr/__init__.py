"""Call tree reversal: the cheapest way to run an adjoint within a memory bound, with proof."""

import importlib
from types import ModuleType

from ctr.errors import InputError
from ctr.formats.files import load, load_scheme, save, save_scheme
from ctr.reversal import Action, Replay, actions, replay
from ctr.scheme import Scheme
from ctr.solution import Progress, Solution
from ctr.solving import bound_at, integer_program, least_memory, solve
from ctr.tradeoff import Frontier, Point, frontier
from ctr.tree import Tree

__all__ = [
    "Action",
    "Frontier",
    "InputError",
    "Point",
    "Progress",
    "Replay",
    "Scheme",
    "Solution",
    "Tree",
    "actions",
    "bound_at",
    "frontier",
    "integer_program",
    "least_memory",
    "load",
    "load_scheme",
    "replay",
    "save",
    "save_scheme",
    "solve",
]

_LOADED_ON_USE = ("export", "plot", "scaling", "sweep", "torch")
"""They bring in large libraries, which a plain solve does not need."""


def __getattr__(name: str) -> ModuleType:
    if name not in _LOADED_ON_USE:
        raise AttributeError(f"module 'ctr' has no attribute {name!r}")
    return importlib.import_module(f"ctr.{name}")

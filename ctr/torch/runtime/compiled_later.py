"""Keep the budget of a native plan that was made for the eager step, in a model that is compiled afterwards.

Such a model follows a leaner scheme, or is refused if there is none. The room that a compiler needs is only an
estimate, so the first compiled step is measured too.
"""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn

from ctr._base.errors import InputError
from ctr._base.units import format_bytes
from ctr.torch import compat
from ctr.torch.runtime.first_step import Measurement
from ctr.torch.runtime.identity import is_compiled_module
from ctr.torch.runtime.schedule import Limits, OnceCompiled, site_of

_VERSIONS = 64
"""Blocks that are compiled one by one take a version for each way in which their parts are checkpointed."""
_REFUSAL = "this plan was made for the eager step, and {}. Compile the model first, and plan with a step that calls it."

_transitions = weakref.WeakValueDictionary[int, "Transition"]()
"""By their tokens, since the compiler hands only constants to a function that it runs while tracing."""


class NoRoomToCompileError(InputError, AssertionError):
    """The compiler hides most kinds of error in one of its own, but lets an AssertionError through."""


def no_room(way: str) -> str:
    return _REFUSAL.format(f"its budget leaves too little room for a model that is compiled {way}")


@compat.run_while_tracing
def prepare_compiler(refusal: str, token: int = 0) -> None:
    """Planning has seen that no effect outlasts a joint call."""
    if refusal:
        raise NoRoomToCompileError(refusal)
    compat.allow_effects_in_checkpoints()
    compat.allow_versions(_VERSIONS)
    if token:
        compat.wrap_compiled_graph(lambda graph: partial(_run_graph, token, graph))


def _run_graph(token: int, graph: Callable[..., Any], *args: Any) -> Any:
    """The compiler's cache must not keep the model alive."""
    transition = _transitions.get(token)
    return graph(*args) if transition is None else transition.measured(graph, args, {})


class Mode:
    """Which of its two schemes a model follows. All its wrappers share this."""

    def __init__(self) -> None:
        self.is_compiled = False


class Transition:
    """It makes the step's first call. Once the model has been compiled, it changes the mode for good."""

    def __init__(
        self, modules: dict[str, nn.Module], called: Iterable[str], scheme: OnceCompiled, limits: Limits
    ) -> None:
        self.mode, self._model, self._limits, self._is_measured = Mode(), modules["model"], limits, False
        self._refusal_of_blocks = "" if scheme.fits_in_blocks else no_room("block by block")
        self._refusal_of_whole = "" if scheme.fits_as_a_whole else no_room("as a whole")
        splits = [split for path in called if site_of((split := path.rpartition("."))[0]) == split[0]]
        self._places = [(modules[parent], name) for parent, _, name in splits if parent]
        """Of the blocks that the step calls, and of the modules outside them."""
        self._compiled_before = [split[2] for split in splits if is_compiled_module(modules["".join(split)])]
        """The plan's own wrappers may hide these."""
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._token = id(self)
        _transitions[self._token] = self

    def call(self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if torch.is_grad_enabled() and torch.compiler.is_compiling():
            prepare_compiler(self._refusal_of_whole, self._token)
            self.mode.is_compiled = True
        elif torch.is_grad_enabled() and not self._is_measured and (names := self._compiled_names()):
            if refusal := self._refusal_of_blocks if all(map(str.isdigit, names)) else self._refusal_of_whole:
                raise NoRoomToCompileError(refusal)
            self.mode.is_compiled = True
            return self.measured(forward, args, kwargs)
        return forward(*args, **kwargs)

    def _compiled_names(self) -> list[str]:
        now = [name for parent, name in self._places if is_compiled_module(getattr(parent, name))]
        return self._compiled_before + now

    def measured(self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """It waits for a step that begins without gradients, since the budget need not be for any other."""
        is_due = not self._is_measured and Measurement.can_begin(self._model)
        if not is_due or any(parameter.grad is not None for parameter in self._model.parameters()):
            return forward(*args, **kwargs)
        measurement, result = Measurement(self._model, (args, kwargs), self._conclude), None
        try:
            result = forward(*args, **kwargs)
            return result
        finally:
            measurement.note_result(result)

    def _conclude(self, peak: int) -> None:
        if (peak := peak + self._limits.optimizer_state) > (budget := self._limits.budget):
            needed = f"the compiled step has needed {format_bytes(peak)}, where its budget is {format_bytes(budget)}"
            self._refusal_of_blocks = self._refusal_of_whole = _REFUSAL.format(needed)
            raise NoRoomToCompileError(self._refusal_of_whole)
        self._is_measured = True

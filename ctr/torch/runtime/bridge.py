"""Follow the step's own code after a call of the model: until the next such call, or the next backward pass.

No `with` of ours encloses that code, and the step's own contexts may end in it. So our mode and our hooks go underneath
all others, and are taken out from there. In a loop over a cell the mode is the log, and elsewhere a lookout.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from ctr.torch import compat
from ctr.torch.runtime.functions import watching_functions
from ctr.torch.runtime.lookout import Lookout
from ctr.torch.runtime.tape import Tape

_MOST_OPERATORS = 10_000
"""After so many without a call, a loop has ended early, and no backward pass has followed."""

_bridges: dict[int, _Bridge] = {}
"""By thread."""
_lock = threading.RLock()
_patch = ExitStack()


class _Bridge:
    loop: _Loop | None = None

    def __init__(self, mode: compat.Mode, *contexts: AbstractContextManager[Any]) -> None:
        self.mode = mode
        with ExitStack() as stack:
            for context in (compat.underneath_modes(mode), compat.compiling_under_modes(), *contexts):
                stack.enter_context(context)
            self.supports = stack.pop_all()
        with _lock:
            if not _bridges:
                _patch.enter_context(compat.around_backward(_before_backward))
            _bridges[threading.get_ident()] = self


class _Loop:
    def __init__(self, tape: Tape, owner: object, finish: Callable[[Tape], None]) -> None:
        self.tape, self.owner, self.finish, self.operators = tape, owner, finish, 0

    def count(self, *operator: Any) -> None:
        # Some libraries call autograd's engine past the usual function.
        self.operators = self.operators + 1 if compat.backward_pass() < 0 else _MOST_OPERATORS
        if self.operators == _MOST_OPERATORS:  # A mode cannot take itself out, but it can stop noting anything.
            self.finish(self.tape)
            self.tape.log.is_paused = True


def keep_logging(tape: Tape, owner: object, finish: Callable[[Tape], None]) -> None:
    """`lift` gives the tape back to its owner, or else has it finished."""
    tape.suspend_log()
    loop = _Loop(tape, owner, finish)
    _Bridge(tape.log, compat.underneath_later_hooks(*tape.own_hooks()), watching_functions(tape.log)).loop = loop
    tape.log.before_operator = loop.count


def look_out(lookout: Lookout, tape: Tape) -> None:
    """It also ends with the tape's graph, since no backward pass can follow then."""
    _Bridge(lookout).supports.callback(weakref.finalize(tape, _abandon, lookout).detach)


def _abandon(lookout: Lookout) -> None:
    lookout.is_over = True
    bridge = _bridges.get(threading.get_ident())
    if bridge is not None and bridge.mode is lookout and compat.outermost_mode() is lookout:
        lift()


def lift(owner: object = None) -> Tape | None:
    """Take out this thread's bridge, if it has one. Return the tape of the owner's loop."""
    if (thread := threading.get_ident()) not in _bridges:
        return None
    with _lock:
        bridge = _bridges.pop(thread)
        if not _bridges:
            _patch.close()
    bridge.supports.close()
    if (loop := bridge.loop) is not None and loop.operators < _MOST_OPERATORS:
        if loop.owner is owner:
            return loop.tape
        loop.finish(loop.tape)
    return None


def _before_backward(engine: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    lift()
    return engine(*args, **kwargs)

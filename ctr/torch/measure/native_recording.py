"""Run a native scheme, and take down which call is at work at each moment, to tell whose the memory is."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, cast

from torch import nn

from ctr.torch import compat
from ctr.torch.measure.allocator import Meter
from ctr.torch.measure.native_tracing import CHANGED
from ctr.torch.measure.recording import Doing, MeteredPhase
from ctr.torch.measure.transcripts import Transcript
from ctr.torch.runtime import native
from ctr.torch.runtime.intercept.router import Router
from ctr.torch.runtime.intercept.wrappers import ForwardWrapper
from ctr.torch.runtime.objects import bytes_of, tensors_in
from ctr.torch.runtime.replay.frames import ReplayError
from ctr.torch.runtime.schedule import StepSchedule

_OWNER = "ctr.owner"
"""In a node's metadata, the innermost call that returned its result."""


class NativeRecorder(Router):
    """Its wrappers lie inside the plan's checkpoints, and so see the second runs too."""

    enters_compiled = True

    def __init__(self, model: nn.Module, schedule: StepSchedule, meter: Meter, doubtful: Collection[str] = ()) -> None:
        """The two runs of each `doubtful` module, which is called once, must run the same operators."""
        super().__init__(model, schedule)
        self._doubtful, self._transcripts = doubtful, dict[str, Transcript]()
        self.meter = meter
        self.phases: list[MeteredPhase] = []
        self._running: list[str] = []
        self._reversing, self._pass = "", -1

    def resume(self, state: dict[str, Any]) -> None:
        """A copy of the model that the step makes is not recorded."""

    def intercept(self) -> None:
        native.remove(self.modules["model"])  # A step that calls `train` comes here again.
        super().intercept()
        native.apply(self.modules["model"], self.schedule)

    @property
    def is_in_call(self) -> bool:
        return bool(self._running)

    def _begin_phase(self, doing: Doing, path: str = "", given: int | None = None) -> None:
        with self.meter.pause():
            self.phases.append(MeteredPhase(doing, path, self.meter.pauses - 1, 0, 0, given))

    def _reverse(self, path: str, *gradients: object) -> None:
        if self._pass != compat.backward_pass():
            self._pass = compat.backward_pass()
            compat.after_backward(partial(self._begin_phase, Doing.OTHER))
        self._reversing = path
        self._begin_phase(Doing.BACKWARD, path)

    @contextmanager
    def _comparing(self, path: str) -> Iterator[None]:
        transcript = Transcript()
        try:
            with transcript:
                yield
        finally:
            if not transcript.begins(self._transcripts.setdefault(path, transcript)):
                raise ReplayError(path, CHANGED)

    def call(self, wrapper: ForwardWrapper, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        is_again = compat.backward_pass() >= 0 and compat.is_checkpoint_recomputing()
        doing, given = Doing.REPLAY if is_again else Doing.FORWARD, tensors_in((args, kwargs))
        caller = self._running[-1] if self._running else ""
        self._begin_phase(doing, wrapper.path, None if is_again else bytes_of(given))
        self._running.append(wrapper.path)
        try:
            with self._comparing(wrapper.path) if wrapper.path in self._doubtful else nullcontext():
                result = wrapper.original(*args, **kwargs)
        finally:
            self._running.pop()
            if caller:
                self._begin_phase(doing, caller)
            else:
                self._begin_phase(*((Doing.BACKWARD, self._reversing) if is_again else (Doing.OUTSIDE,)))
        for tensor in () if is_again else tensors_in(result):
            if (node := cast(Any, tensor.grad_fn)) is not None and node.metadata.setdefault(
                _OWNER, wrapper.path
            ) == wrapper.path:
                node.register_prehook(partial(self._reverse, wrapper.path))
        return result


class CompiledRecorder(NativeRecorder):
    """It leaves the model, with its plan, as the compiler has seen it, and so knows only where the step begins."""

    def intercept(self) -> None:
        self._begin_phase(Doing.FORWARD, "model")

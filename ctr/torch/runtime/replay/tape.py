"""What one outermost call saves for the backward pass, and the calls inside it. The step's own loop has one tape."""

from __future__ import annotations

import weakref
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from ctr.torch import compat
from ctr.torch.runtime import composites
from ctr.torch.runtime.ledger import Ledger
from ctr.torch.runtime.replay import frames
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.replay.folding import Folder, Routines
from ctr.torch.runtime.replay.functions import watching_functions
from ctr.torch.runtime.replay.log import Log
from ctr.torch.runtime.replay.packing import closed, opened
from ctr.torch.runtime.replay.selective import Selector
from ctr.torch.runtime.replay.stretches import Opening
from ctr.torch.runtime.replay.values import Data, Hold, Value, detached, is_weight, shared, witness_of

_MOST_CALLEES_OF_A_BLOCK = 12


class BackwardGuard(Protocol):
    """What a tape asks of the guard in the backward pass."""

    def watches(self, tape: Tape) -> bool: ...
    def before_use(self, tape: Tape, position: int | None, recomputed: int = 0) -> None: ...
    def admits(self, tape: Tape, replay: frames.Recomputation, position: int | None) -> bool: ...


class _Packed(NamedTuple):
    """A tensor that went through the step's own hooks."""

    contents: Any
    unpack: Callable[[Any], Tensor]
    position: int | None
    recomputed: int
    """What the step's own checkpoint will have made again by the time that this is used."""


class _InParts(NamedTuple):
    """A saved tensor that is more than plain bytes."""

    recipe: composites.Recipe
    holds: list[Hold]
    witness: Tensor
    """It has no memory, and shares the tensor's version counter."""
    version: int


class Tape:
    """Saved tensors pass through here, and operators through its log, from `start_log` until `stop_log`."""

    def __init__(self, ledger: Ledger, guard: BackwardGuard | None) -> None:
        self.ledger, self.guard = ledger, guard
        self.log = self.new_log()
        self.calls: list[ModuleCall] = []
        self.current: ModuleCall | None = None
        self.stacks: list[ModuleCall] = []
        self.openings: list[Opening] = []
        self.last_borrower: ModuleCall | None = None
        """The latest call whose weights are there for that call alone. No replay around it would find them."""
        self.folder: Folder | None = None
        self.saving = array("q")
        """The operations that saved a tensor."""
        self.on_use: Callable[[], object] | None = None
        """Called at least once in each backward pass that uses a saved tensor."""
        self.is_logging = False
        self.has_own_hooks = self.checkpoints_itself = False
        """Whether the step has saved-tensor hooks, and whether those are a checkpoint's."""
        self._logging = ExitStack()
        self._counted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._own_pack: weakref.ref[Any] | None = None
        self._recomputed = 0
        self._calm_pass: int | None = None
        """A backward pass that the guard does not watch."""
        self._turns, self._turned_to = array("q"), list[ModuleCall]()
        """The operations from which on a call's own code runs, and those calls."""
        self._saved: list[weakref.ref[Hold]] = []
        """Since the last beginning or end of a call."""
        self._segments: list[Sequence[weakref.ref[Hold]]] = [self._saved]
        """What was saved from each beginning or end of a call until the next. A call's first has its frames' inputs."""

    def new_log(self) -> Log:
        return Log(self.ledger)

    def start_log(self) -> None:
        self._logging.enter_context(self.log)
        self._logging.enter_context(compat.compiling_under_modes())
        self._logging.enter_context(watching_functions(self.log))
        self.is_logging = True

    def suspend_log(self) -> None:
        self._logging.close()

    def stop_log(self, escaping: Iterable[Tensor]) -> None:
        self.is_logging = False
        self._logging.close()
        self.log.look_away(escaping)

    # Calls

    def enter(self, call_id: str, path: str) -> ModuleCall:
        call = ModuleCall(call_id, path, self.current, len(self.calls), len(self.log.operations), len(self._segments))
        self.calls.append(call)
        self._turn_to(call)
        return call

    def leave(self, call: ModuleCall) -> None:
        call.stop, call.end, call.last_segment = len(self.log.operations), len(self.calls), len(self._segments) - 1
        call.is_stack |= call.blocks > 1 or call.callees > _MOST_CALLEES_OF_A_BLOCK
        self.stacks += [call] * call.is_stack
        self._turn_to(caller := call.caller)
        if caller is not None:
            caller.weight += call.weight
            caller.callees += 1
            caller.blocks += call.is_block
            caller.is_stack |= call.is_stack or caller.path == "model"

    def _turn_to(self, call: ModuleCall | None) -> None:
        if self.current is not None:
            self.current.allocated += self.log.allocated
        self.current, self.log.allocated = call, 0
        self._segments[-1:] = tuple(self._saved), self._saved
        self._saved.clear()
        self._note_turn(call, len(self.log.operations))

    def _note_turn(self, call: ModuleCall | None, position: int) -> None:
        if call is not None:
            self._turns.append(position)
            self._turned_to.append(call)

    def call_at(self, position: int) -> ModuleCall:
        """The call whose own code ran an operation."""
        return self._turned_to[bisect_right(self._turns, position) - 1]

    def inside(self, call: ModuleCall) -> Sequence[ModuleCall]:
        return self.calls[call.number + (not call.level) : call.end]

    def holds_of(self, call: ModuleCall | None) -> list[Hold]:
        """With those of its callees. A call that is still running has all since it began."""
        first, stop = 0, None
        if call is not None:
            first, stop = call.first_segment, call.last_segment + 1 if call.end > call.number else None
        segments = self._segments[first:stop]
        return [hold for segment in segments for reference in segment if (hold := reference()) is not None]

    def add_hold(self, hold: Hold) -> None:
        self._saved.append(weakref.ref(hold))

    def drop(self, call: ModuleCall, only_for_gain: bool = False, selector: Selector | None = None) -> bool:
        with self.log.paused():
            made = frames.drop(call, self.holds_of(call), self.log, selector, only_for_gain)
        inputs = (hold for frame in made for value, hold in frame.inputs.items() if not value.is_parameter)
        self._segments[call.first_segment] = (*self._segments[call.first_segment], *map(weakref.ref, inputs))
        return bool(made)

    def fold(self, call: ModuleCall, folder: Folder, routines: Routines) -> None:
        """Make one operation of the call that has just ended, and forget its callees."""
        operations, callees = self.log.operations, self.calls[call.number + 1 :]
        if len(folder.operations) != len(operations) - call.start or self.has_own_hooks:
            return
        holds = self.holds_of(call)
        if any(hold.frame is not None or hold.pending is not None or hold.tensor is None for hold in holds):
            return
        if (operation := folder.fold({hold.value for hold in holds if hold.value}, routines)) is None:
            return
        operation.number, operations[call.start :] = call.start, [operation]
        call.stop, call.end, call.last_segment = call.start + 1, call.number + 1, call.first_segment
        call.saved, call.allocated, call.weight = map(shared, (call.saved, call.allocated, call.weight))
        for hold in folder.holds:
            hold.position, hold.spare = call.start, ()
        for callee in callees:
            callee.stop = callee.start  # The guard may still have it as a candidate.
        call.is_stack = False
        while self.stacks and self.stacks[-1].number >= call.number:
            self.stacks.pop()
        del self.calls[call.end :]
        self._segments[call.first_segment :] = tuple(map(weakref.ref, holds)), self._saved
        self.saving[bisect_left(self.saving, call.start) :] = array("q", [call.start])
        turn = bisect_left(self._turns, call.start)
        del self._turns[turn:], self._turned_to[turn:]
        self._note_turn(call, call.start)
        self._note_turn(call.caller, call.stop)

    def keep_inputs(self, call: ModuleCall, pins: dict[Value, Data]) -> None:
        """Let a split call stay able to become joint, if that takes little beside what it would free."""
        holds = self.holds_of(call)
        for hold in holds:
            hold.spare = ()
        unheld = {value: data for value, data in pins.items() if not value.live_holds()}
        if holds and 2 * sum(value.size for value in unheld) <= call.weight:
            first = min(holds, key=lambda hold: hold.tensor is not None and (hold.position or 0))
            first.spare = [Hold(value, data) for value, data in unheld.items()]

    # Saved tensors

    def hooks(self) -> saved_tensors_hooks | None:
        """Ours, in front of any that the step has set since we last looked. Only the innermost pair is called."""
        theirs = compat.saved_tensor_hooks()
        if theirs is None or self.ignores(theirs[0]):
            return saved_tensors_hooks(self._pack, self._unpack)
        owner = getattr(getattr(theirs[0], "func", theirs[0]), "__self__", None)
        if owner is self:
            return None
        if isinstance(owner, Tape):  # Another model's plan, which this one takes over from.
            return saved_tensors_hooks(self._pack, self._unpack)
        self.has_own_hooks = True
        self.checkpoints_itself |= compat.is_checkpoint_hook(theirs[0])
        return saved_tensors_hooks(partial(self._pack_through, *theirs), self._unpack_through)

    def own_hooks(self) -> tuple[Callable[[Tensor], Any], Callable[[Any], Tensor]]:
        return self._pack, self._unpack

    def is_alone(self) -> bool:
        """Whether no saved-tensor hooks of the step's, or of another plan, are in place."""
        theirs = compat.saved_tensor_hooks()
        return theirs is None or self.ignores(theirs[0])

    def ignores(self, pack: Callable[..., Any]) -> bool:
        return False

    @compat.never_compiled
    def _pack(self, tensor: Tensor) -> Hold | _InParts:
        if not compat.is_plain(tensor) and (in_parts := self._hold_parts(tensor)):
            return in_parts
        hold = self.hold(tensor)
        hold.version = compat.version_of(tensor)  # With hooks in place, autograd no longer checks it.
        return hold

    def _hold_parts(self, tensor: Tensor) -> _InParts | None:
        """None unless the log has made one of its parts."""
        if self.log.is_paused or is_weight(tensor):
            return None
        composite = composites.taken_apart(tensor) or composites.unwrapped(tensor, self.log.has_made)
        if composite is None or not any(map(self.log.has_made, composite.parts)):
            return None
        witness = witness_of(tensor, composite.parts)
        return _InParts(composite.recipe, list(map(self.hold, composite.parts)), witness, compat.version_of(tensor))

    @compat.never_compiled
    def _pack_through(self, pack: Callable[[Tensor], Any], unpack: Callable[[Any], Tensor], tensor: Tensor) -> _Packed:
        if compat.is_checkpoint_hook(pack):
            return _Packed(pack(tensor), unpack, self._position(), self._count_recomputed(pack, tensor))
        return _Packed(opened(pack(tensor), self.hold), unpack, self._position(), 0)

    def _count_recomputed(self, pack: Callable[[Tensor], Any], tensor: Tensor) -> int:
        if self._own_pack is None or self._own_pack() is not pack:
            self._own_pack, self._recomputed = weakref.ref(pack), 0
        if compat.is_plain(tensor) and not is_weight(tensor):
            self._recomputed += self._new_bytes(tensor.untyped_storage())
        return self._recomputed

    def hold(self, tensor: Tensor) -> Hold:
        """Keep a saved tensor. A detached one stands for it, since an output would close a cycle with its node."""
        if not compat.is_plain(tensor):
            alias = tensor.detach()
            hold = Hold(None, alias, alias)
        elif is_weight(tensor):
            hold = Hold(None, tensor, tensor)
        else:
            storage = tensor.untyped_storage()
            is_logged = not self.log.is_paused and compat.is_on(storage, self.ledger.device)
            value = self.log.value_of(tensor, storage) if is_logged else None
            is_first = value is not None and not value.holds
            hold = Hold(value, storage, detached(tensor))
            if (call := self.current) is not None:
                call.saved += tensor.nbytes
                call.weight += storage.nbytes() * is_first
            self.add_hold(hold)
        hold.position = self._position()
        if self.folder is not None:
            self.folder.holds.append(hold)
        return hold

    def _new_bytes(self, storage: Data) -> int:
        if storage in self._counted:
            return 0
        self._counted.add(storage)
        return storage.nbytes()

    def _position(self) -> int | None:
        """The operation that is saving. Its inputs are saved before it runs, and its outputs after."""
        if not self.is_logging:
            return None
        operations = self.log.operations
        is_after = operations and self.log.last_node == compat.next_node_number()
        position = operations[-1].number if is_after else len(operations)
        if position not in self.saving[-1:]:
            self.saving.append(position)
        return position

    @compat.never_compiled
    def _unpack(self, hold: Hold | _InParts) -> Tensor:
        if isinstance(hold, _InParts):
            _check_version(hold.witness, hold.version)
            return hold.recipe.assemble(list(map(self._unpack, hold.holds)))
        assert hold.tensor is not None
        if hold.version is not None:
            _check_version(hold.tensor, hold.version)
        if hold.data is not None and self._calm_pass == compat.backward_pass():
            return hold.tensor if hold.view is None else hold.view.on(hold.take())
        if self.on_use is not None:
            self.on_use()
        return self.take(hold)

    @compat.never_compiled
    def _unpack_through(self, packed: _Packed) -> Tensor:
        if packed.recomputed and self.guard is not None:
            self.guard.before_use(self, packed.position, packed.recomputed)
        return packed.unpack(closed(packed.contents, self.take))

    def take(self, hold: Hold) -> Tensor:
        assert hold.tensor is not None
        while True:  # In making room, the guard may drop this very tensor.
            if not hold.refill():
                with self.log.paused():
                    self._restore([hold], hold.position)
            if self.guard is not None and self.guard.watches(self):
                self.guard.before_use(self, hold.position)
            else:
                self._calm_pass = compat.backward_pass()
            if hold.refill():
                break
        return hold.tensor if hold.view is None else hold.view.on(hold.take())

    def _restore(self, holds: list[Hold], position: int | None) -> None:
        """Replay until the holds are filled, the outermost frame first."""
        while missing := [hold for hold in holds if hold.data is None]:
            frame = missing[0].frame
            assert frame is not None
            replay = frames.Recomputation(frame, [hold for hold in missing if hold.frame is frame])
            if inputs := replay.missing_inputs():
                self._restore(inputs, position)
            elif self.guard is None or self.guard.admits(self, replay, position):
                replay.run(self.ledger)


def _check_version(saved: Tensor, expected: int) -> None:
    if (version := compat.version_of(saved)) != expected:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace operation: "
            f"a tensor of {saved.dtype} is at version {version}; expected version {expected} instead"
        )

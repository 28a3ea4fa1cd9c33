"""Tell a step that needs more or less than the planned one from one that does not."""

from torch import nn

from ctr.torch import compat
from ctr.torch.runtime.objects import bytes_of
from ctr.torch.runtime.replay.calls import ModuleCall
from ctr.torch.runtime.schedule import Baseline

SCALARS = 1024
"""Bytes that make no step a larger one, such as the last step's loss."""
CLEARLY_LESS = 0.9
"""Above this share of the planned size, estimating what a step needs takes longer than the replays that it saves."""


class Drift:
    """Compares one round with the baseline, call by call.

    Half of what the planned step left free may go to more tensors being in use, and half to larger ones.
    """

    def __init__(self, baseline: Baseline, budget: int, trainable: int) -> None:
        self.usage = baseline.usage
        free = (budget - baseline.peak) / 2 if self.usage else 0
        self.slack, self._growth = free + SCALARS, 1 + free / max(baseline.peak - baseline.lasting, 1)
        self.weights = max(trainable / max(baseline.trainable, 1), 1)
        """The size of what is trained, relative to the planned one's, if that is more."""
        self.has_grown = self.weights > self._growth
        """Whether a call was larger than planned."""
        self.is_crowded = False
        """Whether more was in use than planned when last looked. That can pass, as the last step's output does."""
        self.is_smaller = False
        """Whether a call was given clearly less than planned."""
        self.has_longer_loop = False
        """Whether a module was called more often than planned."""

    def note_entry(self, call: ModuleCall, module: nn.Module, given: int, in_use: int, keeps_more: bool) -> None:
        """If the round `keeps_more` than its scheme says, what is in use tells only of a loop that is too long."""
        usage = self.usage.get(call.id)
        if usage is None:
            self.has_grown = True
            return
        call.missed_forward, call.missed_backward = usage.missed_forward, usage.missed_backward
        if usage.given and given != usage.given:
            self.is_smaller |= given <= CLEARLY_LESS * usage.given
            # A miss grows with the batch, except as far as copies of the weights or their gradients explain it.
            weights = 2 * bytes_of([tensor for tensor in compat.own_tensors(module) if tensor is not None])
            growth = given / usage.given - 1
            call.missed_forward += int(growth * max(call.missed_forward - weights, min(call.missed_forward, 0)))
            call.missed_backward += int(growth * max(call.missed_backward - weights, min(call.missed_backward, 0)))
        if not self.has_grown:
            self.has_grown = given > self._growth * usage.given
            if self.has_longer_loop or not keeps_more:
                self.is_crowded = in_use > usage.before + self.slack

    def note_exit(self, call: ModuleCall, in_use: int, keeps_more: bool) -> None:
        if not self.has_grown:
            usage = self.usage[call.id]
            self.has_grown = call.saved > self._growth * usage.saved or call.allocated > self._growth * usage.allocated
            if self.has_longer_loop or not keeps_more:
                self.is_crowded = in_use > usage.after + self.slack

"""What the calls of a step cost, and the call tree that says so."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ctr import Tree
from ctr.torch.routing import Router, Schedule, intercept, path_of
from ctr.torch.survey import Round, Survey


def _least_seconds(action: Callable[[], object], device: torch.device, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - began)
    return min(times)


@cache
def flop_rate(device: torch.device) -> float:
    """Operations a second in a square matrix product."""
    side = 2048 if device.type == "cuda" else 256
    matrix = torch.ones(side, side, dtype=torch.float32, device=device)
    return 2 * side**3 / _least_seconds(lambda: matrix @ matrix, device, repeats=5)


class _Sines(nn.Module):
    def forward(self, x: Tensor, saves: int) -> Tensor:
        for _ in range(saves):
            x = x.sin()
        return x


@cache
def checkpoint_seconds(device: torch.device) -> tuple[float, float]:
    """What a joint call costs beyond its arithmetic: once, and for each tensor that it saves."""
    plain, joint = _Sines(), _Sines()
    intercept(joint, Router(Schedule(joint=("model",), joint_accumulating=("model",))), ["model"])
    x = torch.ones(1, device=device, requires_grad=True)

    def extra(saves: int) -> float:
        with_checkpoint = _least_seconds(lambda: joint(x, saves).backward(), device, repeats=8)
        without = _least_seconds(lambda: plain(x, saves).backward(), device, repeats=8)
        return with_checkpoint - without - _least_seconds(lambda: plain(x, saves), device, repeats=8)

    few, many = extra(1), extra(17)
    return max(few, 0.0), max(many - few, 0.0) / 16


@dataclass(frozen=True)
class Costs:
    """A cost model applied to one step: whole units for each call of each round, callees excluded."""

    unit: str
    seconds_per_unit: float
    own: list[np.ndarray]
    per_checkpoint: int = 0
    per_save: float = 0.0

    @staticmethod
    def counted(survey: Survey) -> "Costs":
        return Costs("flop", 1 / flop_rate(survey.device), [entry.flops for entry in survey.rounds])

    @staticmethod
    def timed(survey: Survey) -> "Costs":
        once, per_save = checkpoint_seconds(survey.device)
        return Costs("us", 1e-6, [entry.seconds * 1e6 for entry in survey.rounds], round(once * 1e6), per_save * 1e6)

    def _recomputation(self, entry: Round, own: np.ndarray) -> np.ndarray:
        """What it adds to make each call joint."""
        return _with_callees(entry, own + self.per_save * entry.saves) + self.per_checkpoint

    def seconds(self, survey: Survey, joint: Collection[str] = ()) -> float:
        """The predicted time of a step."""
        total, chosen = 0.0, set(joint)
        for entry, own in zip(survey.rounds, self.own, strict=True):
            total += own.sum() + self._recomputation(entry, own)[[label in chosen for label in entry.ids]].sum()
        return float(total * self.seconds_per_unit)

    def tree(self, survey: Survey, number: int, fixed: Mapping[str, str], accumulating: bool = False) -> Tree:
        """The call tree of one round. Its root is the step, whose first tape segment is all that is resident."""
        entry, own = survey.rounds[number], self.own[number]
        sizes = entry.sizes_accumulating if accumulating and entry.sizes_accumulating else entry.sizes
        calls: list[dict[str, Any]] = [
            {"id": label, "name": name, "tape": [], "overhead": []}
            for label, name in zip(entry.ids, entry.names, strict=True)
        ]
        for owner, tape, overhead in zip(entry.owners, sizes.tape.tolist(), sizes.overhead().tolist(), strict=True):
            calls[owner]["tape"].append(tape)
            calls[owner]["overhead"].append(overhead)
        calls[0]["tape"][0] += survey.footprint.resident + accumulating * survey.footprint.gradients

        # A tree has no cost that only a joint call pays. So each call's total is raised to include its own
        # checkpoint, and its caller's own cost gives way by as much as it can.
        tapes = _with_callees(entry, np.array([sum(call["tape"]) for call in calls]))
        wanted = self._recomputation(entry, own) - self.per_checkpoint * (tapes <= sizes.checkpoint)
        wanted[0] = own.sum()
        callees = [0] * len(calls)
        for number in reversed(range(len(calls))):
            call, parent = calls[number], entry.parents[number]
            call["cost"] = max(round(wanted[number]) - callees[number], 1)
            if number:
                callees[parent] += call["cost"] + callees[number]
                call.update(parent=entry.ids[parent], site=path_of(call["id"]))
                call.update(checkpoint=int(sizes.checkpoint[number]), result=int(sizes.result[number]))
                if call["id"] in fixed:
                    call["fixed"] = fixed[call["id"]]
        return Tree.from_dict({"units": {"memory": "B", "cost": self.unit}, "hold_checkpoints": True, "calls": calls})


def _with_callees(entry: Round, values: np.ndarray) -> np.ndarray:
    totals = values.copy()
    for call in range(len(totals) - 1, 0, -1):
        totals[entry.parents[call]] += totals[call]
    return totals

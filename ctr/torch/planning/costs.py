"""What the calls of a step cost, and the call tree that says so."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ctr import Tree
from ctr.torch.measure.clock import least_seconds
from ctr.torch.measure.survey import Pass, Survey
from ctr.torch.runtime.routing import Router, follow
from ctr.torch.runtime.schedule import Schedule, path_of


@cache
def flop_rate(device: torch.device) -> float:
    """Operations a second in a square matrix product."""
    side = 2048 if device.type == "cuda" else 256
    matrix = torch.ones(side, side, dtype=torch.float32, device=device)
    return 2 * side**3 / least_seconds(lambda: matrix @ matrix, device, repeats=5)


class _Sines(nn.Module):
    def forward(self, x: Tensor, operators: int) -> Tensor:
        for _ in range(operators + 1):
            x = x.sin()
        return x


@cache
def checkpoint_seconds(device: torch.device) -> tuple[float, float]:
    """What a joint call costs beyond its arithmetic: once, and for each operator that it replays."""
    split, joint = _Sines(), _Sines()
    follow(split, Router(split, Schedule({"model": 1})))
    follow(joint, Router(joint, Schedule({"model": 1}, ("model",), ("model",))))
    x = torch.ones(1, device=device, requires_grad=True)

    def extra(operators: int) -> float:
        with_replay = least_seconds(lambda: joint(x, operators).backward(), device, repeats=8)
        return with_replay - least_seconds(lambda: split(x, operators).backward(), device, repeats=8)

    with torch.enable_grad():
        few, many = extra(1), extra(17)
    per_operator = max(many - few, 0.0) / 16
    return max(few - per_operator, 0.0), per_operator


@dataclass(frozen=True)
class Costs:
    """A cost model applied to one step. For each pass: its own cost, and then that of replaying each of its calls."""

    unit: str
    seconds_per_unit: float
    work: list[np.ndarray]
    per_checkpoint: int = 0
    per_operator: float = 0.0

    @staticmethod
    def counted(survey: Survey) -> "Costs":
        return Costs("flop", 1 / flop_rate(survey.device), [entry.flops for entry in survey.passes])

    @staticmethod
    def timed(survey: Survey) -> "Costs":
        once, per_operator = checkpoint_seconds(survey.device)
        work = [entry.seconds * 1e6 for entry in survey.passes]
        return Costs("us", 1e-6, work, round(once * 1e6), per_operator * 1e6)

    def _recomputation(self, entry: Pass, work: np.ndarray) -> np.ndarray:
        """What it adds to make each call joint."""
        return work + self.per_operator * entry.operators + self.per_checkpoint * (entry.operators > 0)

    def seconds(self, survey: Survey, joint: Collection[str] = ()) -> float:
        """The predicted time of a step."""
        total, chosen = 0.0, set(joint)
        for entry, work in zip(survey.passes, self.work, strict=True):
            is_replayed = entry.is_reversed & [label in chosen for label in entry.ids]
            total += work[0] + self._recomputation(entry, work)[is_replayed].sum()
        return float(total * self.seconds_per_unit)

    def tree(self, survey: Survey, number: int, fixed: Mapping[str, str], accumulating: bool = False) -> Tree:
        """The call tree of one pass. Its root is the step, whose first tape segment is all that is resident."""
        entry, work = survey.passes[number], self.work[number]
        sizes = entry.sizes_accumulating if accumulating and entry.sizes_accumulating else entry.sizes
        overheads = sizes.overhead(lingers=any(fixed.get(call) != "joint" for call in entry.lingering))
        calls: list[dict[str, Any]] = [
            {"id": label, "name": name, "tape": [], "overhead": []}
            for label, name in zip(entry.ids, entry.names, strict=True)
        ]
        for owner, tape, overhead in zip(entry.owners, sizes.tape.tolist(), overheads.tolist(), strict=True):
            calls[owner]["tape"].append(tape)
            calls[owner]["overhead"].append(overhead)
        calls[0]["tape"][0] += survey.footprint.resident + accumulating * survey.footprint.gradients

        # A tree has no cost that only a joint call pays. So each call's total is raised to include its own
        # checkpoint, and its caller's own cost gives way by as much as it can.
        wanted = self._recomputation(entry, work)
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

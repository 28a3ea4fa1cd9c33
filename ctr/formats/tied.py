"""Reading a scheme as the decisions of groups: joint or split, and the snapshots of their loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ctr._base.errors import InputError, quoted
from ctr.model.scheme.binomial import ordered_cuts
from ctr.model.scheme.choice import Choice
from ctr.model.scheme.flat import as_parts
from ctr.model.scheme.fold import labelled
from ctr.model.scheme.parts import Binomial, Call, Checkpoint, InSeries, Part, Times, inner_first, placed
from ctr.model.scheme.ranges import Ends
from ctr.model.terms import MAX_UNROLLED
from ctr.model.tied_loops import TiedLoops, TiedRow


@dataclass
class Decisions:
    """It refuses a scheme that `TiedLoops.choice` could not have made."""

    loops: TiedLoops
    joint: dict[int, int] = field(default_factory=dict)
    """Each joint group, with one of its calls."""
    split: dict[int, int] = field(default_factory=dict)
    snapshots: dict[int, int] = field(default_factory=dict)
    """For each group that has loops."""

    def read(self, choice: Choice) -> Decisions:
        loops = self.loops
        spans = _spans(labelled(loops.tree, as_parts(loops.tree, choice)))
        counts, found = _count_joint(spans), defaultdict(list)
        for call in sorted((part for part in spans if isinstance(part, Call)), key=lambda part: part.call):
            for row, parts in self._by_row(call, spans):
                if (snapshots := self._read_row(row, parts, counts)) is not None:
                    found[loops.group[row[0]]].append((row, snapshots))
        for group in sorted(self.joint.keys() & self.split.keys()):
            joint, split = (quoted(loops.tree.ids[modes[group]]) for modes in (self.joint, self.split))
            both = f"call {joint} is joint " + (
                f"and call {split} is split" if joint != split else "in only some copies"
            )
            raise self._not_tied(group, both)
        for group, of_loops in found.items():
            most = self.snapshots[group] = max(snapshots for _, snapshots in of_loops)
            for row, snapshots in of_loops:
                if snapshots != min(most, loops.steps(row) - 1):
                    loop = f"the loop at call {quoted(loops.tree.ids[row[0]])}"
                    raise self._not_tied(group, f"{loop} has {snapshots:,} snapshot(s), and another has {most:,}")
        return self

    def _by_row(self, call: Call, spans: Mapping[Part, Ends]) -> Iterator[tuple[TiedRow, list[Part]]]:
        """The parts that cover each row of the call's callees."""
        pending = [call.inside] if call.inside else []
        for row in self.loops.rows[call.call]:
            parts, covered = [], 0
            while covered < self.loops.steps(row):
                part = pending.pop()
                if isinstance(part, InSeries) and spans[part][0] != spans[part][1]:
                    pending += reversed(part.parts)
                elif spans[part][1] > row[-1]:
                    raise self._not_binomial(spans[part][0])
                else:
                    parts.append(part)
                    covered += part.length
            yield row, parts

    def _read_row(self, row: TiedRow, parts: list[Part], counts: Mapping[Part, int]) -> int | None:
        """Note the modes of its calls. For a loop, return its snapshots."""
        loops, group, steps = self.loops, self.loops.group[row[0]], self.loops.steps(row)
        has_stretches, is_loop = any(part not in counts for part in parts), loops.is_loop(row)
        joint = 0 if has_stretches else sum(counts[part] for part in parts)
        if has_stretches or (is_loop and joint == steps - 1 and not _ends_joint(parts[-1])):
            self.split.setdefault(group, row[0])
            return self._count_snapshots(row, parts) if has_stretches else joint
        for call, part in zip(row if row[1:] else row * len(parts), parts, strict=True):
            if counts[part]:
                self.joint.setdefault(group, call)
            if counts[part] < part.length:
                self.split.setdefault(group, call)
        return 0 if is_loop else None

    def _count_snapshots(self, row: TiedRow, parts: list[Part]) -> int:
        steps = self.loops.steps(row)
        if self.loops.is_loop(row) and isinstance(parts[0], Binomial) and parts[0].times == steps:
            return min(parts[0].snapshots, steps - 1)
        if not self.loops.is_loop(row) or steps > MAX_UNROLLED:
            raise self._not_binomial(row[0])
        pending: list[tuple[Part, int]] = [(InSeries(tuple(parts)), 0)]
        cuts, snapshots, outermost_end = [], 0, 0
        while pending:
            part, start = pending.pop()
            if isinstance(part, Checkpoint):
                cuts.append([start, start + part.length])
                snapshots, outermost_end = snapshots + (start == outermost_end), max(outermost_end, cuts[-1][1])
            pending += () if isinstance(part, Call) else reversed(list(placed(part, start)))
        if not snapshots or cuts != ordered_cuts(steps, snapshots):
            raise self._not_binomial(row[0])
        return snapshots

    def _not_tied(self, group: int, how: str) -> InputError:
        tie, label = self.loops.groups.tie, quoted(self.loops.groups.labels[group])
        return InputError(f"the scheme is not tied by {tie}: of {label}, {how}; solve with --tie {tie}")

    def _not_binomial(self, call: int) -> InputError:
        tie, label = self.loops.groups.tie, quoted(self.loops.tree.ids[call])
        return InputError(
            f"the stretches from call {label} on are not those of a binomial loop over one {tie}, "
            f"and Tapenade has no others; solve with --tie {tie}"
        )


def _spans(root: Part) -> dict[Part, Ends]:
    """Find the first and the last call of each part."""
    spans: dict[Part, Ends] = {}
    for part in inner_first(root):
        inner = part.made_of
        spans[part] = (part.call, part.call) if isinstance(part, Call) else (spans[inner[0]][0], spans[inner[-1]][1])
    return spans


def _count_joint(spans: Mapping[Part, Ends]) -> dict[Part, int]:
    """For each part that puts no stretch around the calls that it covers, how many of them are joint."""
    counts: dict[Part, int] = {}
    for part in spans:
        if isinstance(part, Call):
            counts[part] = 0
        elif isinstance(part, Checkpoint) and part.length == 1:
            counts[part] = 1
        elif isinstance(part, InSeries | Times) and all(inner in counts for inner in part.made_of):
            counts[part] = sum(map(counts.__getitem__, part.made_of)) * (part.times if isinstance(part, Times) else 1)
    return counts


def _ends_joint(part: Part) -> bool:
    while part.length > 1:
        part = part.made_of[-1]
    return isinstance(part, Checkpoint)

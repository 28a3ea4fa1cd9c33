"""Rewrite a schedule for a model that was compiled in blocks, or sharded by FSDP, after it had been planned.

Either way some modules have become *units*, which limit where a checkpoint can lie. No call inside a compiled block
can be seen, so the block takes over their checkpoints. A replay finds only the weights of the sharded module that the
backward pass is in, so such modules take over the checkpoints around them.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from ctr.torch.runtime.replay.selective import numbered
from ctr.torch.runtime.schedule import ModuleScheme, StepSchedule, path_of


def _inside(outer: str, paths: Iterable[str]) -> set[str]:
    return {path for path in paths if path.startswith(f"{outer}.")}


def _calls_of(paths: Collection[str], schedule: StepSchedule) -> list[str]:
    return [numbered(path, n) for path, count in schedule.calls.items() if path in paths for n in range(count)]


class Units(NamedTuple):
    """By their paths."""

    compiled: frozenset[str] = frozenset()
    sharded: frozenset[str] = frozenset()

    def adapt(self, schedule: StepSchedule) -> StepSchedule:
        fresh, accumulating = (
            self._within_shards(self._around_compiled(scheme, schedule), schedule) for scheme in schedule.schemes
        )
        return schedule.following(fresh, None if schedule.accumulating is None else accumulating)

    def hidden_bytes(self, schedule: StepSchedule) -> dict[str, int]:
        """What a call of each compiled block saved in the planned step, with all calls inside it."""
        saved = dict.fromkeys(self.compiled, 0)
        for call, usage in schedule.baseline.usage.items():
            if (block := self._block_of(call)) is not None:
                saved[block] += usage.saved // schedule.calls.get(block, 1)
        return saved

    def _block_of(self, call: str) -> str | None:
        path = path_of(call)
        while path and path not in self.compiled:
            path = path.rpartition(".")[0]
        return path or None

    def _around_compiled(self, scheme: ModuleScheme, schedule: StepSchedule) -> ModuleScheme:
        """A selection names the eager operators, so none holds in a compiled block or around one."""

        def is_hidden(call: str) -> bool:
            return self._block_of(call) not in (None, path_of(call))

        ends = [call for stretch in scheme.stretches for call in stretch]
        blocks = {self._block_of(call) or "" for call in (*scheme.joint, *ends) if is_hidden(call)}
        return ModuleScheme(
            (*(call for call in scheme.joint if not is_hidden(call)), *_calls_of(blocks, schedule)),
            tuple(stretch for stretch in scheme.stretches if not any(map(is_hidden, stretch))),
            {
                call: selection
                for call, selection in scheme.selections.items()
                if not (self._block_of(call) or _inside(path_of(call), self.compiled))
            },
        )

    def _within_shards(self, scheme: ModuleScheme, schedule: StepSchedule) -> ModuleScheme:
        if not self.sharded:
            return scheme
        order = list(schedule.baseline.usage) or _calls_of(schedule.calls, schedule)
        places = {call: place for place, call in enumerate(order)}

        def units_in(first: str, last: str) -> set[str]:
            paths = set(map(path_of, order[places.get(first, 0) : places.get(last, len(order)) + 1]))
            return paths & self.sharded | _inside(path_of(last), self.sharded)

        around = {stretch: units_in(*stretch) for stretch in scheme.stretches}
        units = set[str]().union(*around.values(), *(_inside(path_of(call), self.sharded) for call in scheme.joint))
        joint = (*scheme.joint, *_calls_of(units, schedule))
        return replace(
            scheme,
            joint=tuple(call for call in joint if not _inside(path_of(call), self.sharded)),
            stretches=tuple(stretch for stretch in scheme.stretches if not around[stretch]),
        )

"""Choose and confirm the modules that a native plan puts under PyTorch's `checkpoint`.

That is call tree reversal without stretches, and with all calls of a module tied.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from itertools import filterfalse
from math import inf

import numpy as np
import torch

from ctr.torch.measure.confirming import Confirmation
from ctr.torch.measure.survey import Gradients
from ctr.torch.planning.choosing import Candidate, Chooser
from ctr.torch.planning.costs import StepPrices
from ctr.torch.planning.search import Found, PlanSearch
from ctr.torch.plans import Proof
from ctr.torch.runtime.native import modules_of
from ctr.torch.runtime.schedule import ModuleScheme, OnceCompiled, Selection, block_of, path_of, site_of

_COARSER = 3
"""Each further solve leaves out the modules that free up to this many times as much."""
_CLOSE = 0.002
"""Of a step's time. What a better scheme could save below this is not searched for."""
_NOISE = 0.01
"""Of a step's time. Among schemes that differ by less, that of the fewest checkpoints is the safer choice."""
_MOST_RUNS = 5
_LEAST_GAIN = 0.03
_BYTES_A_DRAW = 16
"""For each number of the largest draw: a block's dropouts, as numbers, masks and results in single precision."""
_COMPILERS_OWN = 0.05
"""Of the memory beyond what is resident. Compiled kernels take up to about this much more, as for other layouts."""
_ATTENTION = tuple(
    f"_scaled_dot_product_{kernel}"
    for kernel in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
)
_POLICIES = (("mm", "addmm", "bmm", "convolution", *_ATTENTION), ("bmm", *_ATTENTION))
"""The operators whose results stay; the first policy keeps more."""


class NativeChooser(Chooser):
    _least_gain = 0
    """A module whose checkpoint frees no more bytes than this stays split."""
    _left_out: frozenset[str] = frozenset()
    """So do these modules, for the time of one solve."""
    is_for_compiler = False
    """Whether the scheme will be compiled, though the step that was surveyed is not."""

    @cached_property
    def _calls(self) -> dict[str, list[str]]:
        """Of each module."""
        calls = defaultdict(list)
        for call in {call: None for entry in self.survey.passes for call in entry.ids[1:]}:
            calls[path_of(call)].append(call)
        return calls

    @cached_property
    def tie(self) -> str | None:  # type: ignore[override]
        kept = self.kept_split()
        free = ([path_of(call) for call in entry.ids if call not in kept] for entry in self.survey.passes)
        return "site" if any(len(set(paths)) < len(paths) for paths in free) else None

    @cached_property
    def _gains(self) -> dict[str, int]:
        """The most that a checkpoint frees in any call of each module."""
        gains: dict[str, int] = defaultdict(int)
        for entry in self.survey.passes:
            tapes = np.bincount(entry.owners, entry.sizes.tape, len(entry.ids)).astype(np.int64)
            for place in range(len(entry.ids) - 1, 0, -1):
                tapes[entry.parents[place]] += tapes[place]
                path = path_of(entry.ids[place])
                gains[path] = max(gains[path], int(tapes[place] - entry.sizes.checkpoint[place]))
        return gains

    def kept_split(self) -> Collection[str]:
        barred = {
            *self._left_out,
            *map(path_of, self.unsafe),
            *(path for path, gain in self._gains.items() if gain <= self._least_gain),
        }
        return {call: None for path, calls in self._calls.items() if path in barred for call in calls}

    def starts(self) -> list[tuple[str, ...]]:
        kept = self.kept_split()
        return list({tuple(call for call in start if call not in kept): None for start in super().starts()})

    def tied(self, scheme: ModuleScheme) -> ModuleScheme:
        paths = set(map(path_of, scheme.joint))
        return ModuleScheme(tuple(call for path, calls in self._calls.items() if path in paths for call in calls))

    @cached_property
    def _callers(self) -> dict[str, set[str]]:
        """The modules within whose calls each module is called."""
        callers: dict[str, set[str]] = defaultdict(set)
        for entry in self.survey.passes:
            for call, parent in zip(entry.ids[1:], entry.parents[1:], strict=True):
                caller = path_of(entry.ids[parent])
                callers[path_of(call)] |= {caller, *callers[caller]}
        return callers

    def _nesting(self, scheme: ModuleScheme) -> set[str]:
        """The joint modules that call other joint ones."""
        joint = set(map(path_of, scheme.joint))
        return {caller for path in joint for caller in self._callers[path] & joint - {path}}

    def solve(
        self, bound: int, costs: StepPrices, start: Collection[str] = (), gap: float | None = None
    ) -> Candidate | None:
        """The compiler ignores a checkpoint inside another. So either the outer modules stay split, or all in them."""
        choice = super().solve(bound, costs, start, gap)
        if choice is None or not (self.survey.is_compiled or self.is_for_compiler):
            return choice
        before = self._left_out
        if not (nesting := self._nesting(choice.scheme)):
            return choice
        sites = {site_of(path) for path in nesting if not self._callers[path] & nesting - {path}}
        outer = {path for path in self._calls if site_of(path) in sites}
        choices = []
        for paths in outer, {path for path in self._calls if self._callers[path] & outer}:
            self._left_out = before | paths
            try:
                choices.append(self.solve(bound, costs, start, gap) if self._left_out != before else None)
            finally:
                self._left_out = before
        best = min(filter(None, choices), key=lambda choice: costs.extra(self.survey, choice.scheme), default=None)
        return best and replace(best, proof=None)

    def choose(self, bound: int, start: Collection[str] = ()) -> Candidate | None:
        """A call tree has no cost that only a joint call pays, as the host's time for a checkpoint is.

        So it is solved without that first, which bounds the least time from below. Coarser schemes come next, and
        if a gap is left, an integer program that has the checkpoints' cost exactly.
        """
        costs, arithmetic = self.costs, replace(self.costs, per_checkpoint=0)
        best = self.solve(bound, arithmetic if costs.per_checkpoint else costs, start)
        if best is None or not best.scheme or not costs.per_checkpoint:
            return best

        def extra(choice: Candidate) -> float:
            return costs.extra(self.survey, choice.scheme)

        is_proven, lowest = best.proof is not None, float(costs.per_checkpoint)
        lowest += arithmetic.extra(self.survey, best.scheme) * (1 - best.proof.gap if best.proof else 1)
        choices = [best, *self._coarser(bound, start)]
        is_close = min(map(extra, choices)) - lowest <= _CLOSE * costs.plain
        if not is_close and (exact := self.solve(bound, replace(costs, is_tied=True), start)):
            choices.append(exact)
            lowest = max(lowest, extra(exact) * (1 - exact.proof.gap) if exact.proof else 0)
        enough = min(map(extra, choices)) + _NOISE * costs.plain
        best = min((c for c in choices if extra(c) <= enough), key=lambda c: (len(c.scheme.joint), extra(c)))
        return replace(best, proof=Proof(bound, costs.unit, max(1 - lowest / extra(best), 0)) if is_proven else None)

    def _coarser(self, bound: int, start: Collection[str]) -> list[Candidate]:
        """The schemes that are left as ever more of the small modules stay split."""
        choices, smallest = [], min(gain for gain in self._gains.values() if gain > 0)
        try:
            while (choice := self.solve(bound, self.costs, start)) is not None:
                choices.append(choice)
                used = min(self._gains[path_of(call)] for call in choice.scheme.joint)
                self._least_gain = max(_COARSER * max(self._least_gain, smallest), used)
        finally:
            self._least_gain = 0
        return choices


class NativeSearch(NativeChooser, PlanSearch):
    @property
    def _worth_a_run(self) -> float:
        """The share of the budget that must be left for another scheme to be tried."""
        if self.is_for_compiler:
            return inf
        return 0.05 if self.survey.is_compiled else 0.01 if self.survey.is_fake else 0.0

    def _fit(self, budget: int, start: Collection[str]) -> Found | None:
        """Each run moves the bound by what the prediction has missed, which is much for a compiled step."""
        best, bound, low, high, runs = None, budget, -inf, inf, 0
        while runs < _MOST_RUNS and low < bound < high:
            choice = self.choose(bound, start) or (None if best or self.is_for_compiler else self.leanest(start))
            if choice is None or choice.peak >= high or (best and choice.seconds >= best.choice.seconds):
                break
            try:
                if (found := self.confirm(choice)) is None:
                    continue
                room = budget - found.peak
            except torch.OutOfMemoryError:
                room = -budget // 50
            runs += 1
            if room >= 0:
                best, low = found, max(bound, choice.peak)
                if not choice.scheme or room < self._worth_a_run * budget:
                    break
            else:
                high = choice.peak
                room *= runs if best is None else 1
            bound = choice.peak + room
        return best

    def once_compiled(self, found: Found, budget: int, block_gradients: int) -> OnceCompiled:
        """A scheme without nested checkpoints, whose eager step leaves the room that a compiled graph needs.

        A graph returns all its gradients at once, where eagerly each is added to an older one as it comes. A graph of
        the whole model needs more. Its backward pass is given zeros for each result that the loss does not use, such
        as the logits. And Inductor fuses the random numbers of neighbouring blocks, and so makes them a block early.

        What is not compiled follows the eager scheme, so this one begins from that and adds only within blocks.
        """
        survey, search = self.survey, NativeSearch(self.survey, self.counted, self.run, self.accumulating)
        search.unsafe, search.is_for_compiler = dict(self.unsafe), True
        if any(map(block_of, self._calls)):
            search._left_out = frozenset(filterfalse(block_of, self._calls)).difference(modules_of(found.scheme.joint))
        outer = self._nesting(found.scheme)
        start = [call for call in found.scheme.joint if path_of(call) not in outer]
        accumulates = self.accumulating or survey.gradients is Gradients.KEPT
        budget -= int(_COMPILERS_OWN * (budget - survey.footprint.resident))
        whole = budget - accumulates * survey.footprint.gradients
        whole -= survey.several_outputs + _BYTES_A_DRAW * survey.largest_draw
        for bound in dict.fromkeys((whole, budget - accumulates * block_gradients)):
            if lean := found if found.peak <= bound and not outer else search._fit(bound, start) or search.fit(bound):
                return OnceCompiled(modules_of(lean.scheme.joint), True, lean.peak <= whole)
        return OnceCompiled()

    def with_policy(self, found: Found, budget: int) -> Found:
        """For a compiled step: the leanest scheme with a selective policy, if that fits and is timed faster."""
        if not found.scheme:
            return found
        joint = self.leanest().scheme.joint
        for kept in _POLICIES:
            scheme = ModuleScheme(joint, selections=dict.fromkeys(map(path_of, joint), Selection(kept)))
            try:
                result = self.run(scheme, self.accumulating)
            except torch.OutOfMemoryError:
                continue
            if isinstance(result, Confirmation) and result.peak <= budget:
                share = result.seconds / found.confirmation.seconds
                if share > 1 - _LEAST_GAIN:
                    break
                # The tree knows nothing of policies, so the measurements stand in for predictions.
                return Found(Candidate(scheme, result.peak, share * found.choice.seconds, found.choice.flops), result)
        return found

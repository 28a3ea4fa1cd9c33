"""Say where a change to the step itself would be cheaper than its plan. Nothing is run for that."""

from dataclasses import replace

from ctr._base.units import format_bytes
from ctr.torch.breakdown import LOGITS, Breakdown
from ctr.torch.measure.overhead import PassSizes
from ctr.torch.planning.choosing import Candidate, Chooser
from ctr.torch.planning.pricing import estimator_like
from ctr.torch.runtime.schedule import path_of

_NOTABLE = 0.01
"""As a share of the plain step's FLOPs."""
_NOTABLE_LOGITS = 0.1
_CHUNKS = 8


def advice(search: Chooser, planned: Candidate, memory: Breakdown, budget: int) -> list[str]:
    if planned.flops < _NOTABLE * search.counted.plain or search.survey.is_compiled:  # The estimates are eager.
        return []
    bound, now = search.survey.margin.usable(budget), f"this plan's {_percent(search, planned)} more FLOPs"
    lines = []
    for parts, peak in search.survey.split_peaks.items():
        if peak <= bound:
            size = search.survey.batch // parts
            lines.append(
                f"{parts} batches of {size} with accumulation would need about {format_bytes(peak)} without a plan, "
                f"and so save {now}"
            )
            break
    other = _with_chunked_loss(search, memory, bound)
    if other is not None and planned.flops - other.flops >= _NOTABLE * search.counted.plain:
        then = f"about {_percent(search, other)}" if other.scheme else "none"
        lines.append(f"with the head and the loss in {_CHUNKS} chunks, {now} would be {then}")
    return lines


def _percent(search: Chooser, choice: Candidate) -> str:
    return f"{100 * choice.flops / search.counted.plain:.0f} %"


def _with_chunked_loss(search: Chooser, memory: Breakdown, bound: int) -> Candidate | None:
    survey, logits = search.survey, memory.by_kind.get(LOGITS, 0)
    if logits < _NOTABLE_LOGITS * memory.peak or len(survey.passes) > 1:
        return None
    (entry,), head = survey.passes, max(memory.shares, key=lambda owner: memory.shares[owner].get(LOGITS, 0))
    calls = [place for place, call in enumerate(entry.ids) if path_of(call) == head]
    if not calls or head == "model":  # The head is no module, and so has no segments of its own.
        return None
    first = entry.owners.index(calls[-1])

    def chunked(sizes: PassSizes) -> PassSizes:
        """From the head on, nothing is saved, and all but one chunk of the logits is gone."""
        tape, demands, is_later = sizes.tape.copy(), sizes.demands.copy(), sizes.demand_segments >= first
        demands[is_later] -= logits - logits // _CHUNKS - tape[first:].sum()
        tape[first:] = 0
        return replace(sizes, tape=tape, demands=demands.clip(0))

    sizes, later = chunked(entry.sizes), chunked(entry.sizes_accumulating or entry.sizes)
    footprint = survey.footprint
    changed = replace(
        survey,
        passes=[replace(entry, sizes=sizes, sizes_accumulating=later if entry.sizes_accumulating else None)],
        plain_peak=footprint.resident + sizes.plain_peak(),
        plain_peak_accumulating=footprint.resident + footprint.gradients + later.plain_peak(),
    )
    chooser = estimator_like(search, changed)
    return chooser.solve(bound, chooser.counted)

"""Models as JSON."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import astuple

from ctr._base.atomic import replacing
from ctr._base.errors import InputError, located
from ctr._base.records import read_record
from fitting.curves.annealer import Schedule
from fitting.curves.curve import Curve
from fitting.curves.families import FAMILIES
from fitting.curves.family import Family
from fitting.curves.metrics import METRICS, Metric
from fitting.estimate import Estimate, LikelyCurve, Settings
from fitting.series import Series

FORMAT = "fitting-model/1"


class _StoredCandidate(Struct):
    family: str
    probability: float
    formula: str
    c0: float
    log_c1: float | None
    shape: dict[str, float]


class _StoredSettings(Struct):
    families: Annotated[list[str], Meta(min_length=1)]
    metric: str
    plain: bool
    seed: int
    ranges: dict[str, tuple[float | None, float | None]]
    schedule: Schedule


class _StoredRuns(Struct):
    sizes: list[float]
    times: list[float]
    timed_out: list[bool]
    outliers: list[bool]
    start_up: list[bool]


class _StoredModel(Struct):
    format: str
    candidates: Annotated[list[_StoredCandidate], Meta(min_length=1)]
    settings: _StoredSettings
    runs: _StoredRuns
    last_size_departs: bool
    history: list[list[float]]


def finite(value: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return float(value) if math.isfinite(value) else None


def to_dict(model: Estimate) -> dict[str, Any]:
    settings = model.settings
    return {
        "format": FORMAT,
        "candidates": [
            {
                "family": curve.family.name,
                "probability": float(probability),
                "formula": curve.text(),
                "c0": float(curve.c0),
                "log_c1": finite(curve.log_c1),
                "shape": {name: float(value) for name, value in curve.shape.items()},
            }
            for probability, curve in model.candidates
        ],
        "settings": {
            "families": [family.name for family in settings.families],
            "metric": settings.metric.name,
            "plain": settings.plain,
            "seed": int(settings.seed),
            "ranges": {name: [finite(low), finite(high)] for name, (low, high) in settings.ranges.items()},
            "schedule": {name: np.asarray(value).item() for name, value in asdict(settings.schedule).items()},
        },
        "runs": {
            "sizes": model.runs.sizes.tolist(),
            "times": model.runs.times.tolist(),
            "timed_out": model.runs.timed_out.tolist(),
            "outliers": model.outliers.tolist(),
            "start_up": model.start_up.tolist(),
        },
        "last_size_departs": bool(model.last_size_departs),
        "history": model.history.tolist(),
    }


def save(model: Estimate, path: str | PathLike[str]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(to_dict(model), allow_nan=False) + "\n", encoding="utf-8")


def from_dict(document: Any, extensions: list[Family | Metric]) -> Estimate:
    found = document.get("format") if isinstance(document, dict) else None
    if found != FORMAT:
        if str(found).startswith("fitting-model/"):
            raise InputError(f"the format is {found!r}, and this version reads only {FORMAT!r}; upgrade to open it")
        raise InputError(f'not a saved model: it lacks "format": "{FORMAT}"')
    with located("the saved model is damaged"):
        stored = read_record(document, _StoredModel)
    families = FAMILIES | {entry.name: entry for entry in extensions if isinstance(entry, Family)}
    metrics = METRICS | {entry.name: entry for entry in extensions if isinstance(entry, Metric)}
    named = [*stored.settings.families, *(entry.family for entry in stored.candidates)]
    missing = [name for name in named if name not in families]
    missing += [name for name in [stored.settings.metric] if name not in metrics]
    if missing:
        raise InputError(f"the model was fitted with {missing[0]!r}, which is not built in; pass it in `extensions`")
    with located("the saved model is damaged"):
        return _estimate(stored, families, metrics[stored.settings.metric])


def _estimate(stored: _StoredModel, families: Mapping[str, Family], metric: Metric) -> Estimate:
    settings, runs, candidates = stored.settings, stored.runs, []
    for entry in stored.candidates:
        curve = Curve(families[entry.family], entry.c0, _number(entry.log_c1, -1), entry.shape)
        try:
            curve(runs.sizes)  # Only a family itself knows which coefficients it takes.
        except (TypeError, KeyError):
            raise InputError(f"the shape of {entry.family!r} does not have that family's coefficients") from None
        candidates.append(LikelyCurve(entry.probability, curve))
    if len(set(map(len, astuple(runs)))) > 1 or len(set(map(len, stored.history))) > 1:
        raise InputError("the lists of 'runs', or those of 'history', differ in length")
    ranges = {name: (_number(low, -1), _number(high, 1)) for name, (low, high) in settings.ranges.items()}
    chosen = tuple(families[name] for name in settings.families)
    estimate = Estimate(
        curve=candidates[0].curve,
        candidates=tuple(candidates),
        runs=Series.of(runs.sizes, runs.times, runs.timed_out),
        outliers=np.array(runs.outliers, dtype=bool),
        start_up=np.array(runs.start_up, dtype=bool),
        last_size_departs=stored.last_size_departs,
        history=np.array(stored.history, dtype=float),
        settings=Settings(chosen, metric, settings.plain, settings.seed, ranges, settings.schedule),
    )
    estimate.trusted.check_enough_sizes()  # Damage should show now, not at the first prediction.
    return estimate


def _number(value: float | None, sign_if_infinite: int) -> float:
    return sign_if_infinite * math.inf if value is None else float(value)

"""Models as JSON."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from fitting.annealer import Schedule
from fitting.curve import Curve
from fitting.errors import InputError
from fitting.families import FAMILIES
from fitting.family import Family
from fitting.files import read_text, replacing
from fitting.metrics import METRICS, Metric
from fitting.model import Candidate, Model, Settings
from fitting.series import Series

FORMAT = "fitting-model/1"


def finite(value: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return float(value) if math.isfinite(value) else None


def to_dict(model: Model) -> dict[str, Any]:
    settings = model.settings
    return {
        "format": FORMAT,
        "candidates": [
            {
                "family": curve.family.name,
                "probability": probability,
                "formula": curve.text(),
                "c0": curve.c0,
                "log_c1": finite(curve.log_c1),
                "shape": curve.shape,
            }
            for probability, curve in model.candidates
        ],
        "settings": {
            "families": [family.name for family in settings.families],
            "metric": settings.metric.name,
            "plain": settings.plain,
            "seed": settings.seed,
            "ranges": {name: [finite(low), finite(high)] for name, (low, high) in settings.ranges.items()},
            "schedule": asdict(settings.schedule),
        },
        "runs": {
            "sizes": model.runs.sizes.tolist(),
            "times": model.runs.times.tolist(),
            "timed_out": model.runs.timed_out.tolist(),
            "outliers": model.outliers.tolist(),
            "start_up": model.start_up.tolist(),
        },
        "last_size_departs": model.last_size_departs,
        "history": model.history.tolist(),
    }


def from_dict(document: Any, extensions: Iterable[Family | Metric] = ()) -> Model:
    """The model of `Model.to_dict`. `extensions` are your own families and metric, if it was fitted with any."""
    found = document.get("format") if isinstance(document, dict) else None
    if found != FORMAT:
        if str(found).startswith("fitting-model/"):
            raise InputError(f"the format is {found!r}, and this version reads only {FORMAT!r}; upgrade to open it")
        raise InputError(f'not a saved model: it lacks "format": "{FORMAT}"')
    try:
        return _model(document, list(extensions))
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"the saved model lacks the field {error}") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"the saved model is damaged: {error}") from None


def save(model: Model, path: str | PathLike[str]) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(to_dict(model), allow_nan=False) + "\n", encoding="utf-8")


def load(path: str | PathLike[str], extensions: Iterable[Family | Metric] = ()) -> Model:
    """The model that `Model.save` wrote. `extensions` are your own families and metric, if it was fitted with any."""
    text = read_text(path)
    try:
        return from_dict(json.loads(text), extensions)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not JSON: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _model(document: dict[str, Any], extensions: list[Family | Metric]) -> Model:
    families = FAMILIES | {entry.name: entry for entry in extensions if isinstance(entry, Family)}
    metrics = METRICS | {entry.name: entry for entry in extensions if isinstance(entry, Metric)}
    stored, runs = document["settings"], document["runs"]
    missing = [name for name in stored["families"] if name not in families]
    missing += [name for name in [stored["metric"]] if name not in metrics]
    if missing:
        raise InputError(f"the model was fitted with {missing[0]!r}, which is not built in; pass it in `extensions`")

    settings = Settings(
        families=tuple(families[name] for name in stored["families"]),
        metric=metrics[stored["metric"]],
        plain=bool(stored["plain"]),
        seed=int(stored["seed"]),
        ranges={name: (_number(low, -1), _number(high, 1)) for name, (low, high) in stored["ranges"].items()},
        schedule=Schedule(**stored["schedule"]),
    )
    candidates = tuple(
        Candidate(
            float(entry["probability"]),
            Curve(
                families[entry["family"]],
                float(entry["c0"]),
                _number(entry["log_c1"], -1),
                {name: float(value) for name, value in entry["shape"].items()},
            ),
        )
        for entry in document["candidates"]
    )
    series = Series.of(runs["sizes"], runs["times"], runs["timed_out"])
    model = Model(
        curve=candidates[0].curve,
        candidates=candidates,
        runs=series,
        outliers=np.array(runs["outliers"], dtype=bool).reshape(len(series)),
        start_up=np.array(runs["start_up"], dtype=bool).reshape(len(series)),
        last_size_departs=bool(document["last_size_departs"]),
        history=np.array(document["history"], dtype=float),
        settings=settings,
    )
    # Damage should show now, not at the first prediction.
    model.used.check_enough_sizes()
    model.predict(series.sizes)
    return model


def _number(value: float | None, sign_if_infinite: int) -> float:
    return sign_if_infinite * math.inf if value is None else float(value)

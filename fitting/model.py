"""The fitted model that users hold."""

from collections.abc import Iterable
from dataclasses import fields
from os import PathLike
from typing import TYPE_CHECKING, Any

from ctr._base.errors import located
from ctr._base.reading import parse_json, read_text
from fitting import display, storage
from fitting.curves.family import Family
from fitting.curves.metrics import Metric
from fitting.estimate import Estimate
from fitting.series import Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Model(Estimate):
    @property
    def notes(self) -> list[str]:
        """What a user should know about the runs, in sentences."""
        return display.notes(self)

    def plot(
        self,
        axes: "Axes | None" = None,
        held_out: Series | None = None,
        until: float | None = None,
        level: float = 0.9,
        *,
        label: str | None = None,
        color: str | None = None,
    ) -> "Axes":
        """Draw the runs, the formula and its interval, as far as the runs go or `until` a larger size.

        Axes that are in use keep their scales and labels and all that they show, and the model takes a new colour.
        """
        from fitting.plots import plot_model

        return plot_model(self, axes, held_out, until, level, label, color)

    def to_dict(self) -> dict[str, Any]:
        return storage.to_dict(self)

    def save(self, path: str | PathLike[str]) -> None:
        storage.save(self, path)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Model {self.family}: {self.text()}>"

    def _repr_latex_(self) -> str:
        return f"$t(p) = {self.latex()}$"

    def _repr_markdown_(self) -> str:
        return display.markdown(self)


def from_dict(document: Any, extensions: Iterable[Family | Metric] = ()) -> Model:
    """The model of `Model.to_dict`. `extensions` are your own families and metric, if it was fitted with any."""
    estimate = storage.from_dict(document, list(extensions))
    return Model(**{field.name: getattr(estimate, field.name) for field in fields(estimate)})


def load(path: str | PathLike[str], extensions: Iterable[Family | Metric] = ()) -> Model:
    """The model that `Model.save` wrote. `extensions` are your own families and metric, if it was fitted with any."""
    with located(path):
        return from_dict(parse_json(read_text(path), fraction=float), extensions)

"""Jupyter's rich display, for objects that lie below the code that draws them."""

from collections.abc import Callable
from typing import Any

render: Callable[[Any], str] | None = None
"""The package `ctr` sets this as it is imported."""


class ShownAsHtml:
    def _repr_html_(self) -> str | None:
        return render(self) if render else None

"""Optional dependencies."""

import importlib
from types import ModuleType


class MissingExtraError(ModuleNotFoundError):
    """An optional dependency is not installed. The message gives the install command."""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with one of the project's extras."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        command = f'python -m pip install ".[{extra}]"'
        message = f"{module} is not installed; in a checkout of call-tree-reversal, run: {command}"
        raise MissingExtraError(message, name=error.name) from None

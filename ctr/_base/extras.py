"""Dependencies that may be missing or hidden."""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType

from ctr._base.errors import InputError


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


def require_own(package: str) -> None:
    """Refuse to go on if a user's file hides a package that is installed beside this one."""
    found = importlib.util.find_spec(package)
    if found and found.origin and Path(found.origin).resolve().parents[1] != Path(__file__).resolve().parents[2]:
        raise InputError(f"{found.origin} hides the package {package!r} that comes with ctr; rename it")

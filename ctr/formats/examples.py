"""The example trees and sweeps, by name."""

from __future__ import annotations

import os
from pathlib import Path

from ctr._base.errors import InputError

_PACKAGE = Path(__file__).parent.parent
_FOLDERS = (_PACKAGE / "instances", _PACKAGE.parent / "instances")
"""Where a wheel has them, and where a clone does."""


def example_files(suffix: str = ".json") -> dict[str, Path]:
    folder = next(filter(Path.is_dir, _FOLDERS))
    return {file.stem: file for file in sorted(folder.glob(f"*{suffix}"))}


def file_or_example(path: str | os.PathLike[str], suffix: str = ".json") -> Path:
    """A bare word is an example's name, unless a file has that name."""
    name = os.fspath(path)
    is_file = os.path.lexists(name) and not os.path.isdir(name)
    if is_file or not name.replace("-", "").isalnum():
        return Path(name)
    examples = example_files(suffix)
    if name not in examples:
        raise InputError(f"{name}: it is neither a file nor one of the examples, which are {', '.join(examples)}")
    return examples[name]

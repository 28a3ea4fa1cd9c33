"""Reading text and replacing files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fitting.errors import InputError


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that replaces `path` in one step, once the block has ended without an error."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder does not exist")
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: not a regular file")
    with TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        temporary = Path(folder, target.name)
        yield temporary
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)

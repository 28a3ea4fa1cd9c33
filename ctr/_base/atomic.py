"""Output files that are either whole or untouched."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from ctr._base.errors import InputError

_SQLITE_HEADER = b"SQLite format 3\0"


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that cannot be written, before any long work is spent on its content."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")


def check_output(path: str | os.PathLike[str], *suffixes: str, required: bool = False) -> None:
    """Also refuse to replace a database, and an extension other than those of the formats that can be written.

    Unless one is `required`, a name without an extension will do, such as that of a pipe.
    """
    check_writable(path)
    if _is_database(Path(path)):
        raise InputError(f"cannot write {path}: it is a database, which no output replaces")
    suffix = Path(path).suffix.lower()
    if suffixes and suffix not in suffixes and (suffix or required):
        choices = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        raise InputError(f"cannot write {path}: the name must end in {choices}")


def _is_database(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    if Path(path).exists() and not Path(path).is_file() and not Path(path).is_dir():
        yield Path(path)  # a pipe or a device is written to, never replaced
        return
    check_output(path)
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid4().hex}{Path(path).suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        if error.filename and Path(error.filename) != temporary:
            raise
        # A full disk names no file, or only the temporary one.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        temporary.unlink(missing_ok=True)

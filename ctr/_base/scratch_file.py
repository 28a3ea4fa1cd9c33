"""A file without a name. The system frees it when it is closed, also if the process is killed."""

from __future__ import annotations

import errno
import os
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ctr._base.errors import InputError

Pieces = Iterable[tuple[int, memoryview]]
"""Buffers of bytes, each with the place in the file at which it starts."""


class ScratchFile:
    """Errors name the folder, since that is all that a user knows of the file."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = os.fspath(folder)
        try:
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise InputError(f"no file can be made in {self._folder!r}: {error.strerror}") from None
        self.close = weakref.finalize(self, self._file.close)

    def write(self, pieces: Pieces) -> int:
        """Return the checksum that `read` needs for the same bytes."""
        checksum = 0
        with self._naming_folder("write to"):
            for start, buffer in pieces:
                self._file.seek(start)
                done = 0
                while done < len(buffer):  # One call of the system moves at most 2 GiB.
                    done += self._file.write(buffer[done:])
                checksum = zlib.crc32(buffer, checksum)
        return checksum

    def read(self, pieces: Pieces, checksum: int) -> None:
        """Fill the buffers, and raise OSError unless they then hold what was written."""
        found = missing = 0
        with self._naming_folder("read"):
            for start, buffer in pieces:
                self._file.seek(start)
                done = 0
                while count := self._file.readinto(buffer[done:]):
                    done += count
                found, missing = zlib.crc32(buffer, found), missing + len(buffer) - done
        if missing or found != checksum:
            raise OSError(errno.EIO, "The file is damaged, as it no longer holds what was written", self._folder)

    def sync(self) -> None:
        with self._naming_folder("write to"):
            os.fsync(self._file.fileno())

    @contextmanager
    def _naming_folder(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"cannot {verb} the file for the snapshots: {error.strerror}"
            raise OSError(error.errno, problem, self._folder) from None

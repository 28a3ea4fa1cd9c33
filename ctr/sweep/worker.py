"""The process in which a job runs, so that a crash or an overrun takes nothing else with it.

It reads pickled jobs from standard input and answers each with `Received`, `WarmWorker` and a `JobResult`.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, NoReturn, Protocol

import psutil

IDLE_SECONDS = 30
"""Nothing tells a worker on a cluster that the sweep is over."""
_PR_SET_PDEATHSIG = 1


class FailedStatus(StrEnum):
    """The statuses of a cell that gave no solution."""

    CRASHED = "crashed"
    OUT_OF_TIME = "out_of_time"
    OUT_OF_MEMORY = "out_of_memory"


class Received:
    pass


@dataclass(frozen=True)
class WarmWorker:
    resident_bytes: int


@dataclass(frozen=True)
class JobResult:
    value: Any = None
    failure: FailedStatus | None = None
    error: str | None = None
    seconds: float | None = None
    """How long a job had run when it was stopped for its time."""


class Job(Protocol):
    @property
    def seconds_allowed(self) -> float: ...

    @property
    def memory_limit(self) -> int | None:
        """The bytes by which the process may grow during `run`."""

    def prepare(self) -> None:
        """Imports and compilation, which count against neither limit."""

    def run(self) -> Any: ...


def serve() -> NoReturn:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a job reads or prints must not mix with the messages.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":
        # Unlike the thread below, this also ends a compiled loop that never lets go of the interpreter.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        with suppress(OSError):  # if the machine runs out of memory, let the kernel pick this process
            Path("/proc/self/oom_score_adj").write_text("1000")
    jobs: SimpleQueue[Job] = SimpleQueue()
    threading.Thread(target=_receive, args=(requests, jobs), daemon=True).start()
    process = psutil.Process()
    try:
        with suppress(Empty, BrokenPipeError):
            while True:
                _answer(jobs.get(timeout=IDLE_SECONDS), replies, process)
    finally:
        os._exit(0)


def send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _receive(requests: IO[bytes], jobs: SimpleQueue[Job]) -> NoReturn:
    try:
        while True:
            jobs.put(pickle.load(requests))
    finally:
        os._exit(0)  # the pipe closes when the parent dies, however it dies


def _answer(job: Job, replies: IO[bytes], process: psutil.Process) -> None:
    send(Received(), replies)
    try:
        job.prepare()
        send(WarmWorker(process.memory_info().rss), replies)
        outcome = JobResult(job.run())
    except BaseException as error:  # a user's generator may even call sys.exit
        failure = FailedStatus.OUT_OF_MEMORY if isinstance(error, MemoryError) else FailedStatus.CRASHED
        outcome = JobResult(failure=failure, error=f"{type(error).__name__}: {error}".removesuffix(": "))
    sys.stdout.flush()
    send(outcome, replies)

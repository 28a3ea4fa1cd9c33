"""Run jobs in worker processes, and stop those that overrun.

The usual pools will not do: they give up a whole batch when one process dies, and cannot stop a running task.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import psutil

from ctr._base.units import format_bytes
from ctr.sweep.worker import FailedStatus, Job, JobResult, Received, WarmWorker, send

_POLL_SECONDS = 0.02
"""A job cannot touch much more than 100 MB of new memory between two checks."""
_PREPARATION_SECONDS = 900
"""Only a hang takes this long, even when all workers compile at once."""
_LEFTOVER_BYTES = 64 * 2**20
"""A worker that has grown by more is replaced, or that memory would be free to its next job on top of the limit."""
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}


class Supervisor:
    """Workers that are started as they are needed and used again. Any number of threads may call `run` at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._closed = False

    def run(self, job: Job) -> JobResult:
        while True:
            with self._lock:
                if self._closed:
                    raise RuntimeError("the sweep has been stopped")
                is_new = not self._idle
                worker = _Worker() if is_new else self._idle.pop()
                self._busy.add(worker)
            outcome = worker.run(job)
            with self._lock:
                self._busy.remove(worker)
                if worker.process.poll() is None:
                    self._idle.append(worker)
            if is_new or worker.received:  # or else it had ended while idle, which says nothing about this job
                return outcome

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in [*self._idle, *self._busy]:
                worker.stop()


class _Worker:
    def __init__(self) -> None:
        self.received = False
        self._messages: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._start_and_listen, daemon=True).start()
        if isinstance(started := self._messages.get(), OSError):
            raise started
        self.process: subprocess.Popen[bytes] = started

    def _start_and_listen(self) -> None:
        # One thread does both, because Linux ends the worker as soon as the thread that started it ends.
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", "from ctr.sweep.worker import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                # Out of reach of Ctrl-C: a solver would answer it with its best so far, which would then be recorded.
                start_new_session=True,
            )
        except OSError as error:
            self._messages.put(error)
            return
        self._messages.put(process)
        with suppress(EOFError, pickle.UnpicklingError, OSError), process:
            while process.stdout:
                self._messages.put(pickle.load(process.stdout))

    def run(self, job: Job) -> JobResult:
        self.received = False
        assert self.process.stdin
        with suppress(OSError, ValueError):  # its end is noticed below
            send(job, self.process.stdin)
        started, allowed, bytes_at_start = time.monotonic(), float(_PREPARATION_SECONDS), None
        while True:
            try:
                message = self._messages.get(timeout=_POLL_SECONDS)
            except Empty:
                if failure := self._check(time.monotonic() - started, allowed, bytes_at_start, job.memory_limit):
                    self.stop()
                    return failure
                continue
            if isinstance(message, Received):
                self.received = True
            elif isinstance(message, WarmWorker):
                started, allowed, bytes_at_start = time.monotonic(), job.seconds_allowed, message.resident_bytes
            else:
                if message.failure or (job.memory_limit and self._growth(bytes_at_start) > _LEFTOVER_BYTES):
                    self.stop()
                return message

    def _check(self, seconds: float, allowed: float, bytes_at_start: int | None, limit: int | None) -> JobResult | None:
        if (code := self.process.poll()) is not None:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
            return JobResult(failure=FailedStatus.CRASHED, error=f"the worker {how}")
        if seconds > allowed:
            return JobResult(failure=FailedStatus.OUT_OF_TIME, error=f"stopped after {allowed:g} s", seconds=seconds)
        if limit and self._growth(bytes_at_start) > limit:
            return JobResult(failure=FailedStatus.OUT_OF_MEMORY, error=f"stopped at more than {format_bytes(limit)}")
        return None

    def _growth(self, bytes_at_start: int | None) -> int:
        try:
            return 0 if bytes_at_start is None else psutil.Process(self.process.pid).memory_info().rss - bytes_at_start
        except psutil.Error:
            return 0

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

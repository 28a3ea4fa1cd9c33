"""Time limits and Ctrl-C, as one flag that compiled code can watch."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Stop = Literal["time limit", "interrupt", "memory", "size"]
"""Why a search ended early. The clock gives the first two."""
STRAGGLER = "ctr-straggler"
"""The name of a thread that may run on after its solve has returned."""


class OutOfTimeError(Exception):
    """The clock expired inside work that has nothing to show until it is whole."""


class Clock:
    def __init__(self, seconds: float) -> None:
        self.started = time.monotonic()
        self.deadline = self.started + seconds
        self.interrupted = False
        self.flag = bytearray(1)
        """Non-zero once `expired`, while inside `running` or `share`."""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def remaining(self) -> float:
        return 0.0 if self.interrupted else max(0.0, self.deadline - time.monotonic())

    @property
    def expired(self) -> bool:
        return bool(self.flag[0]) or not self.remaining

    def is_up(self) -> bool:
        return self.expired

    @property
    def stopped(self) -> Stop | None:
        return "interrupt" if self.interrupted else "time limit" if self.expired else None

    def check(self) -> None:
        if self.flag[0]:
            raise OutOfTimeError

    def halt(self) -> None:
        self.flag[0] = 1

    @contextmanager
    def share(self, fraction: float, at_most: float = math.inf) -> Iterator[None]:
        """Expire, inside the block, after this fraction of the remaining time, or after `at_most` seconds."""
        deadline, seconds = self.deadline, min(at_most, fraction * self.remaining)
        self.deadline = time.monotonic() + seconds
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX / 2), self.halt)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self.deadline = deadline
            self.flag[0] = 0
            if not self.remaining:
                self.halt()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Let a first Ctrl-C end the search, unless the program has its own handler. A second one raises."""

        def interrupt(*_: object) -> None:
            self.interrupted = True
            self.halt()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        in_main_thread = threading.current_thread() is threading.main_thread()
        ours = in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if ours:
            signal.signal(signal.SIGINT, interrupt)
        try:
            with self.share(1):
                yield
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)

"""Say on standard error what planning is doing, since a large model takes minutes."""

import sys
import time


class Progress:
    """A line for each run of the step. On a terminal each replaces the one before, and the last is taken away."""

    def __init__(self, is_shown: bool) -> None:
        self.is_shown = is_shown and sys.stderr is not None
        self._runs, self._began = 0, time.monotonic()

    def begin_run(self, purpose: str) -> None:
        self._runs += 1
        if self.is_shown:
            line = f"ctr.torch: {purpose} (run {self._runs} of the step, {time.monotonic() - self._began:.0f} s so far)"
            print(f"\r\x1b[K{line}" if sys.stderr.isatty() else f"{line}\n", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.is_shown and self._runs and sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

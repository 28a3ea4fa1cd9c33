"""One run of HiGHS, in a thread that can be left behind.

Inside a large linear program HiGHS heeds neither its callbacks nor, closely, its time limit. The thread is no daemon,
because an interpreter that exits under HiGHS crashes; it ends by itself at HiGHS's next callback.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from ctr._base.clock import STRAGGLER, Clock

GRACE_SECONDS = 1
"""After the time is up. Outside a large linear program, HiGHS reaches a callback well within this."""
_POLL_SECONDS = 0.1


class WatchedRun:
    def __init__(
        self, clock: Clock, on_solution: Callable[[Any], object], should_stop: Callable[[float], bool]
    ) -> None:
        self.clock, self.on_solution, self.should_stop = clock, on_solution, should_stop
        self.values: Any = None
        """Of the best solution so far."""
        self._listening, self._lock = True, threading.Lock()
        self._failure: BaseException | None = None

    def run(self, highs: Any) -> bool:
        """Returns whether HiGHS came back."""
        highs.cbMipInterrupt.subscribe(self._poll)
        highs.cbMipImprovingSolution.subscribe(self._improve)
        thread = threading.Thread(target=self._solve, args=(highs,), name=STRAGGLER)
        thread.start()
        try:
            while thread.is_alive() and not self.clock.expired:
                thread.join(_POLL_SECONDS)
            thread.join(GRACE_SECONDS)
        finally:
            with self._lock:
                self._listening = False
        if self._failure:
            raise self._failure
        return not thread.is_alive()

    def _solve(self, highs: Any) -> None:
        try:
            highs.run()
        except Exception as failure:
            self._failure = failure
        highs.clearCallbacks()
        highs.resetGlobalScheduler(True)  # else the first `threads` sticks, and a later fork hangs

    def _poll(self, event: Any) -> None:
        stop = self._tell(self.should_stop, event.data_out.mip_dual_bound)
        event.interrupt(bool(stop) or self.clock.expired or not self._listening)

    def _improve(self, event: Any) -> None:
        self.values = event.data_out.mip_solution.copy()
        self._tell(self.on_solution, self.values)

    def _tell(self, listener: Callable[[Any], object], news: Any) -> object:
        with self._lock:
            try:
                return self._listening and listener(news)
            except BaseException as failure:  # it must not unwind through HiGHS
                self._failure, self._listening = failure, False
                return False

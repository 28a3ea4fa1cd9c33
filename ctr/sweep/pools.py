"""Where jobs run: on this machine, or on a Dask cluster. Either way a `Supervisor` watches over each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import TypeVar

from ctr._base.errors import InputError
from ctr._base.extras import require
from ctr.sweep.supervisor import Supervisor
from ctr.sweep.worker import FailedStatus, Job, JobResult

Tag = TypeVar("Tag")

_QUEUED_PER_WORKER = 4
"""Jobs carry their trees, so only enough of them wait to keep every worker busy."""
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Pool:
    submit: Callable[[Job], Future[JobResult]]
    workers: Callable[[], int]
    outcome: Callable[[Future[JobResult]], JobResult] = Future.result

    def run(self, jobs: Iterable[tuple[Tag, Job]]) -> Iterator[list[tuple[Tag, JobResult]]]:
        """The outcomes as they come in, in batches of those that finished since the last."""
        waiting = iter(jobs)
        running: dict[Future[JobResult], Tag] = {}
        while True:
            room = max(0, _QUEUED_PER_WORKER * self.workers() - len(running))
            running |= {self.submit(job): tag for tag, job in islice(waiting, room)}
            if not running:
                return
            finished, _ = wait(running, return_when=FIRST_COMPLETED)
            yield [(running.pop(future), self.outcome(future)) for future in finished]


@contextmanager
def local_pool(workers: int) -> Iterator[Pool]:
    supervisor, threads = Supervisor(), ThreadPoolExecutor(workers)
    try:
        yield Pool(lambda job: threads.submit(supervisor.run, job), lambda: workers)
    finally:
        supervisor.close()
        threads.shutdown(cancel_futures=True)


@contextmanager
def cluster_pool(address: str) -> Iterator[Pool]:
    """Dask places the jobs, and starts them again elsewhere when it loses one of its workers."""
    distributed = require("distributed", extra="dask")

    @contextmanager
    def explained() -> Iterator[None]:
        try:
            yield
        except (Exception, CancelledError) as error:  # never a job's own fault, which its JobResult would carry
            hint = "; install this package on all its machines" if "No module named 'ctr" in repr(error) else ""
            raise InputError(f"the Dask cluster at {address}: {error or 'the connection was lost'}{hint}") from error

    def submit(job: Job) -> Future[JobResult]:
        with explained():
            return executor.submit(_run_on_cluster, job)

    def workers() -> int:
        with explained():
            return max(1, sum(client.nthreads().values()))

    def outcome(future: Future[JobResult]) -> JobResult:
        with explained():
            try:
                return future.result()
            except distributed.KilledWorker:
                return JobResult(failure=FailedStatus.CRASHED, error="every Dask worker that took it died")

    with explained():
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    with client:
        executor = client.get_executor(pure=False)
        yield Pool(submit, workers, outcome)


def _run_on_cluster(job: Job) -> JobResult:
    return _cluster_supervisor().run(job)


@cache
def _cluster_supervisor() -> Supervisor:
    return Supervisor()

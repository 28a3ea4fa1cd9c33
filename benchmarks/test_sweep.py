"""A sweep adds less than 20 ms to each of 5,000 tiny cells, the start of its worker and its trees included."""

import time

from ctr.sweep import Sweep, load_table, run_sweep

TINY = {
    "generator": "random",
    "seeds": range(1000),
    "tightness": 0.5,
    "matrix": {"calls": range(4, 9)},
    "solvers": "lmi",
}


def test_overhead_a_cell(benchmark, tmp_path):
    sweep, database = Sweep.from_dict(TINY), tmp_path / "tiny.sqlite"
    started = time.perf_counter()
    summary = benchmark.pedantic(run_sweep, (sweep, database, 1), rounds=1)
    first = time.perf_counter() - started
    assert (summary.ran, summary.errors) == (5000, {})

    started = time.perf_counter()
    assert run_sweep(sweep, database, 1).ran == 0
    again = time.perf_counter() - started
    overhead_ms = (first - load_table(database).seconds.sum()) / 5000 * 1000
    benchmark.extra_info |= {"overhead_ms": overhead_ms, "nothing_missing_against_first_run": again / first}
    assert overhead_ms < 20

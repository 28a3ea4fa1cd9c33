"""A million calls are generated in under 30 s, and time grows in step with the tree."""

import time

import pytest

from generators import FAMILIES

SIZED = {
    "sequence": lambda calls: {"depth": calls},
    "fork": lambda calls: {"depth": 8, "width": calls // 8},
    "balanced": lambda calls: {"depth": 3, "width": round(calls**0.5)},
    "random": lambda calls: {"calls": calls},
    "timestepping": lambda calls: {"steps": calls // 42},
}


def cpu_seconds_a_call(family, calls):
    started = time.process_time()
    graph = FAMILIES[family](**SIZED[family](calls))
    assert len(graph) >= 0.9 * calls
    return (time.process_time() - started) / len(graph)


@pytest.mark.parametrize("family", SIZED)
def test_a_million_calls(benchmark, family):
    small = cpu_seconds_a_call(family, 100_000)
    large = benchmark.pedantic(cpu_seconds_a_call, (family, 1_000_000), rounds=1)
    benchmark.extra_info |= {"cpu_seconds": large * 1e6, "time_a_call_against_100_000_calls": large / small}
    assert large / small < 2
    assert large * 1e6 < 30

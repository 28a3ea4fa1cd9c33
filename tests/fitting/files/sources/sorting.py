import heapq

import pytest


def heap(values):
    return heapq.nsmallest(len(values) - 1, values)


@pytest.mark.parametrize("n", [100, 400, 1600, 6400])
@pytest.mark.parametrize("sort", [sorted, heap])
def test_sort(benchmark, sort, n):
    benchmark.pedantic(sort, ([i * 7919 % n for i in range(n)],), rounds=5)


@pytest.mark.parametrize("values", [pytest.param(range(n), id=f"n{n}") for n in (1000, 10_000, 100_000)])
def test_sum(benchmark, values):
    benchmark.pedantic(sum, (values,), rounds=5)


def test_nothing(benchmark):
    benchmark.pedantic(int, rounds=5)

import sys
from importlib import import_module

import numba
import pytest

from ctr._base import jit


def doubled(number):
    return 2 * number


@pytest.fixture
def start_afresh(tmp_path, monkeypatch):
    """As a new process would. Returns whether the kernel came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def start():
        kernel = jit._compiled.__wrapped__(doubled)
        assert kernel(21) == 42
        return bool(kernel.stats.cache_hits)

    return start


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:300] + bytes(500) + content[800:],
    ],
    ids=["empty", "cut off", "zeroed inside"],
)
def test_a_damaged_cache_is_written_anew(tmp_path, start_afresh, damage):
    assert [start_afresh(), start_afresh()] == [False, True]
    [stored] = tmp_path.rglob("*.nbc")
    stored.write_bytes(damage(stored.read_bytes()))
    assert [start_afresh(), start_afresh()] == [False, True]


def test_a_cache_that_cannot_be_read_or_written_costs_only_time(tmp_path, start_afresh):
    start_afresh()
    [stored] = tmp_path.rglob("*.nbc")
    stored.unlink()
    stored.mkdir()
    assert [start_afresh(), start_afresh()] == [False, False]


def test_a_full_disk_costs_only_time(tmp_path, start_afresh):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        start_afresh()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


FAR = """
from typing import NamedTuple
from ctr._base.jit import for_complex, jitable
ADDED, IMPORTED = 10, 100
Pair = NamedTuple("Pair", [("a", int), ("b", int)])
@jitable
def deepest(number):
    return 2 * number + ADDED
@for_complex(lambda number: 1000)
def outer(number):
    return deepest(number)
"""
KERNEL = """
from far import helpers
from far.helpers import IMPORTED
def kernel(pair):
    return helpers.outer(pair.a) + helpers.outer(1j) + IMPORTED
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("2 * number", "3 * number", 1113),
        ("10, 100", "20, 100", 1122),
        ("10, 100", "10, 200", 1212),
        ("1000", "2000", 2112),
        ('("a", int), ("b", int)', '("b", int), ("a", int)', 1114),
        ("ADDED, IMPORTED", "# Only a comment\nADDED, IMPORTED", 1112),
    ],
)
@pytest.mark.slow
def test_a_change_in_anything_that_a_kernel_takes_in_is_noticed(tmp_path, monkeypatch, old, new, expected):
    def start(helpers):
        (tmp_path / "far" / "helpers.py").write_text(helpers)
        try:
            kernel = jit._compiled.__wrapped__(import_module("near").kernel)
            return kernel(import_module("far.helpers").Pair(1, 2)), bool(kernel.stats.cache_hits)
        finally:
            for name in "near", "far", "far.helpers":
                sys.modules.pop(name, None)

    (tmp_path / "far").mkdir()
    (tmp_path / "near.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert start(FAR) == (1112, False)
    assert start(FAR.replace(old, new)) == (expected, expected == 1112)

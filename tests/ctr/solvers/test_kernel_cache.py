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

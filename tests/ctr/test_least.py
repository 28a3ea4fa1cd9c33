import pytest

import ctr
from tests.oracle import Oracle, exact, random_document
from tests.support import DATA, instance, table


@pytest.mark.parametrize("numbers", ["small", "bytes", pytest.param("float", marks=pytest.mark.slow)])
def test_matches_brute_force(numbers):
    for seed in range(100):
        document = random_document(seed, 8, numbers)
        assert exact(ctr.least_memory(ctr.Tree.from_dict(document))) == Oracle(document).frontier()[0][0]


def test_real_trees():
    for name, least in {row["tree"]: row["least_memory"] for row in table("trees/optima.csv")}.items():
        assert ctr.least_memory(ctr.load(DATA / "trees" / name)) == least


def test_tightness_runs_from_all_split_to_least():
    assert [ctr.bound_at(instance("thesis"), tightness) for tightness in (0, 0.5, 1)] == [300, 262, 225]
    with pytest.raises(ctr.InputError, match="tightness"):
        ctr.bound_at(instance("thesis"), 1.5)

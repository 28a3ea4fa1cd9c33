import pytest

import ctr
from ctr.solvers import BASELINES, baselines
from tests.oracle import Oracle, exact, random_document
from tests.support import instance


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(("numbers", "compiled"), [("small", False), ("small", True), ("float", False)])
def test_does_just_what_is_published(monkeypatch, name, numbers, compiled):
    if compiled:
        monkeypatch.setattr(baselines, "MAX_UNCOMPILED_CALLS", 0)
    for seed in range(10 if numbers == "float" else 30):
        document = random_document(seed, 16, numbers)
        tree = ctr.Tree.from_dict(document)
        for tightness in (1, 0.8, 0.4, 0):
            bound = ctr.bound_at(tree, tightness)
            solution, expected = ctr.solve(tree, bound, name), Oracle(document).baseline(name, exact(bound))
            assert (set(solution.joint) if solution.fits else None) == expected


@pytest.mark.parametrize("name", BASELINES)
def test_a_failure_proves_nothing(name):
    assert ctr.solve(instance("thesis"), 224, name).status == "unknown"

from dataclasses import replace

import numpy as np

import ctr
from ctr import plot
from tests.ctr.plot.examples import artist, texts
from tests.support import instance


def points(figure, label):
    return np.round(artist(figure, label).get_xydata(), 1).tolist()


def test_the_thesis_frontier_with_a_solution():
    figure = plot.frontier(ctr.solve(instance("thesis"), 290, "dp"))
    assert points(figure, "optimal")[:3] == [[225, 66.7], [285, 16.7], [300, 0]]
    assert points(figure, "this scheme") == [[285, 16.7]]
    assert "bound 290" in texts(figure)


def test_the_baselines_points_are_their_solutions():
    tree = instance("sequence")
    figure = plot.frontier(tree)
    for name in ("lmi", "lmd", "smi"):
        solutions = [ctr.solve(tree, bound, name) for bound in range(55, 90)]
        possible = [[found.peak, round(100 * found.extra_cost / 90, 1)] for found in solutions if found.fits]
        drawn = points(figure, name.upper())
        assert drawn
        assert all(point in possible for point in drawn)


def test_an_inexact_frontier_is_not_called_optimal_and_takes_in_the_baselines():
    rough = ctr.frontier(instance("sequence"), time_limit=0)
    assert not rough.exact
    figure = plot.frontier(rough)
    assert "optimal" not in texts(figure)
    best = points(figure, "best found")
    assert all(any(x <= peak and y <= cost for x, y in best) for peak, cost in points(figure, "SMI"))
    assert max(y for _, y in points(figure, "no scheme is below")) == 0


def test_a_long_frontier_is_thinned_to_its_own_points():
    many = [ctr.Point(1000 + n, 50_300 - n) for n in range(50_001)]
    figure = plot.frontier(replace(ctr.frontier(instance("thesis")), points=many), baselines=False)
    peaks, shares = artist(figure, "optimal").get_xydata()[:-1].T
    assert len(peaks) < 2000
    assert (peaks[0], peaks[-1]) == (1000, 51_000)
    assert np.allclose(shares, (51_000 - peaks) / 3)

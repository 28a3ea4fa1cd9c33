from dataclasses import replace

import numpy as np
import pytest

import ctr
from ctr import plot
from tests.ctr.plot.examples import artist, texts
from tests.stretch_oracle import loop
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


@pytest.mark.slow
def test_a_loops_frontier_is_not_scaled_by_its_least_memory_and_takes_limits():
    found = ctr.frontier(ctr.Tree.from_dict(loop(300, 4, 1, 1)))
    steepest = 100 * (found.points[0].cost / found.points[-1].cost - 1)
    assert steepest > 10_000
    assert plot.frontier(found, baselines=False).axes[0].get_ylim()[1] < steepest / 4

    axes = plot.frontier(found, baselines=False, xlim=(20, "10%"), ylim=(0, 300)).axes[0]
    assert (axes.get_xlim(), axes.get_ylim()) == ((20, 120), (0, 300))
    with pytest.raises(ctr.InputError, match="xlim: it must be a lower and then a higher value"):
        plot.frontier(found, xlim=(50, 20))


def test_the_caption_mentions_the_rise_only_where_the_picture_cuts_it_off():
    found = ctr.frontier(ctr.Tree.from_dict(loop(60, 4, 1, 1)))
    assert "above the picture" in plot.frontier(found, baselines=False).get_label()
    assert "above the picture" not in plot.frontier(found, baselines=False, xlim=(20, "10%")).get_label()


def test_only_memory_in_which_nothing_can_fit_is_hatched():
    exact = ctr.frontier(instance("thesis"))
    unfinished = replace(exact, points=exact.points[1:], exact=False, lower=[ctr.Point(225, 300), ctr.Point(300, 300)])
    figure = plot.frontier(unfinished, baselines=False)
    assert "Nothing fits below 225" in figure.get_label()
    assert "No scheme was found below 285" in figure.get_label()
    [hatched] = [patch for patch in figure.axes[0].patches if patch.get_hatch()]
    assert hatched.get_x() + hatched.get_width() == pytest.approx(225)


@pytest.mark.slow
def test_each_baseline_has_a_marker_of_its_own():
    figure = plot.frontier(ctr.Tree.from_dict(loop(8, 4, 1, 1)).with_storage(disk=0.1))
    assert len({artist(figure, name).get_marker() for name in ("LMI", "LMD", "SMI", "Revolve", "H-Revolve")}) == 5


def test_after_an_interrupt_the_picture_does_not_blame_the_time_limit(capsys):
    tree = instance("llama-32")
    plot.frontier(replace(ctr.solve(tree, "50%", "lmi"), stopped="interrupt"))
    said = capsys.readouterr().err
    assert ("interrupt" in said, "time limit" in said) == (True, False)

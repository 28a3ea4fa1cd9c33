import subprocess
import sys
from itertools import combinations

import matplotlib as mpl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import ctr
from ctr import plot
from ctr._base import lettering
from tests.ctr.plot.examples import AWKWARD, fan, profiled, random_case, texts
from tests.support import ROOT, instance

pytestmark = pytest.mark.filterwarnings("error")
KINDS = [plot.tree, plot.reversal, plot.memory, plot.frontier]


def test_the_annotated_tree_has_every_number_of_figure_11():
    numbers = [text for text in texts(plot.tree(instance("thesis"))) if text.removeprefix("cost ").isdigit()]
    tapes, checkpoints_and_results, legend = ["15", "5", "10", "10", "10", "200", "50"], ["5"] * 6, ["10"]
    costs = ["cost 20", "cost 30", "cost 200", "cost 50"]
    assert sorted(numbers) == sorted(tapes + checkpoints_and_results + costs + legend)


@pytest.mark.parametrize("draw", KINDS[:3])
@pytest.mark.slow
def test_labels_stay_text_without_warnings(draw, tmp_path, caplog):
    figure = draw(fan(AWKWARD, units={"memory": "$w$"}), ctr.Scheme(AWKWARD[:3]))
    shown = " ".join(texts(figure))
    assert all(label in shown for label in [*AWKWARD, "$w$"])
    for name, start in (("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")):
        plot.save(figure, tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert not caplog.records


def test_control_characters_and_long_labels():
    assert lettering.shorten("a\0b\n", 100, 9) == "a\\x00b\\n"
    short = lettering.shorten(f"model.{'x' * 10**6}.weight", 100, 9)
    assert (short[:6], short[-7:]) == ("model.", ".weight")
    assert 80 < lettering.width(short, 9) <= 100


@pytest.mark.parametrize("draw", KINDS[:2])
@pytest.mark.parametrize("case", [1, 2, "resnet-50-step"])
def test_no_text_overlaps_another_or_leaves_the_picture(draw, case):
    if isinstance(case, int):
        figure = draw(*random_case(case))
    else:
        figure = draw(tree := profiled(case), ctr.Scheme([c for c in tree.ids[1::3] if not tree.fixed[tree.index[c]]]))
    FigureCanvasAgg(figure).draw()
    extents = [text.get_window_extent().padded(-1) for text in [*figure.texts, *figure.axes[0].texts]]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in extents)
    assert not any(one.overlaps(other) for one, other in combinations(extents, 2))


@pytest.mark.parametrize("draw", KINDS)
def test_a_lone_call_of_no_size(draw):
    assert draw(ctr.Tree.from_dict({"calls": [{"id": "f", "tape": 0, "cost": 0}]}))._repr_png_()[0][:4] == b"\x89PNG"


def test_a_graph_or_a_solution_draws_like_its_tree_and_scheme():
    tree = instance("thesis")
    solution = ctr.solve(tree, 250, "lmd")
    expected = texts(plot.memory(tree, solution.scheme, 250))
    assert texts(plot.memory(solution)) == texts(plot.memory(tree.to_networkx(), solution)) == expected
    with pytest.raises(ctr.InputError, match="unknown has no scheme"):
        plot.memory(ctr.solve(tree, 1, "lmd"))


def test_the_users_settings_neither_change_a_picture_nor_are_changed(tmp_path):
    plot.save(plot.memory(instance("thesis")), tmp_path / "plain.svg")
    with mpl.rc_context({"text.usetex": True, "font.size": 30, "axes.facecolor": "black", "svg.fonttype": "path"}):
        before = mpl.rcParams.copy()
        plot.save(plot.memory(instance("thesis")), tmp_path / "styled.svg")
        assert dict.__eq__(mpl.rcParams, before)
    assert (tmp_path / "plain.svg").read_text() == (tmp_path / "styled.svg").read_text()


def test_a_caption_keeps_a_number_with_its_unit():
    lines = lettering.wrap("a peak of 1 GiB, 5 % in 2 s and 3 steps", lettering.width("1 GiB, ", 9), 9)
    assert {"1 GiB,", "2 s", "steps"} <= set(lines)


def test_pyplot_is_never_imported():
    code = "import sys, ctr.plot; ctr.plot.memory(ctr.load(sys.argv[1]))._repr_png_(); print(list(sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", code, "instances/thesis.json"], cwd=ROOT, text=True)
    assert "'matplotlib.figure'" in output
    assert "'matplotlib.pyplot'" not in output


def test_an_unknown_format_writes_nothing(tmp_path):
    with pytest.raises(ctr.InputError, match=r"\.svg, \.png, \.pdf"):
        plot.save(plot.tree(instance("thesis")), tmp_path / "tree.jpg")
    assert not list(tmp_path.iterdir())

import pytest
from click.testing import CliRunner

import ctr
from ctr import plot
from ctr.cli import main
from generators import FAMILIES
from tests.ctr.plot.examples import artist, fan, texts
from tests.figures import assert_legible, assert_one_column_pdf

pytestmark = pytest.mark.filterwarnings("error")


def half_joint(tree):
    return ctr.Scheme([label for label in tree.ids[1::3] if not tree.fixed[tree.index[label]]])


def cases(*quick):
    names = ["thesis", "sequence", "resnet-50", "lstm-200"]
    return [pytest.param(name, marks=[] if name in quick else [pytest.mark.slow]) for name in names]


@pytest.mark.parametrize("draw", [plot.tree, plot.reversal, plot.memory, plot.frontier])
@pytest.mark.parametrize("name", cases("thesis"))
def test_one_column_holds_every_text(draw, name):
    tree = ctr.load(name)
    source = ctr.frontier(tree, time_limit=0.3) if draw is plot.frontier else tree
    figure = draw(source, half_joint(tree), width=3.5, **{"time_limit": 0.3} if draw is plot.frontier else {})
    assert figure.get_figwidth() == pytest.approx(3.5)
    assert figure.get_figheight() <= 9
    assert_legible(figure)


def test_the_command_writes_one_column_with_truetype_fonts_and_no_title(tmp_path):
    for name in ("a.pdf", "a.svg"):
        line = ["draw", "thesis", "-k", "memory", "--width", "3.5", "--no-title", "-o", str(tmp_path / name)]
        assert CliRunner().invoke(main, line).exit_code == 0
    assert_one_column_pdf(tmp_path / "a.pdf")
    assert "Memory over" not in (tmp_path / "a.svg").read_text()


def test_the_height_that_a_refusal_names_is_enough():
    with pytest.raises(ctr.InputError, match="needs") as refusal:
        plot.memory(ctr.load("thesis"), width=3.5, height=1.5)
    height = float(str(refusal.value).split("needs ")[1].split()[0])
    figure = plot.memory(ctr.load("thesis"), width=3.5, height=height)
    assert figure.get_figheight() == pytest.approx(height)
    assert_legible(figure)


def test_an_outline_is_folded_further_to_keep_a_height():
    figure = plot.tree(ctr.load("gpt2"), width=3.5, height=2.5)
    assert 1.5 < figure.get_figheight() <= 2.5
    assert any(text.endswith(" below") for text in texts(figure))


def test_the_frontier_turns_logarithmic_where_its_range_is_wide():
    def scales(tree, **options):
        axes = plot.frontier(ctr.frontier(tree), baselines=False, **options).axes[0]
        return axes.get_xscale(), axes.get_yscale()

    leaves = [{"id": n, "parent": 0, "tape": 1000, "checkpoint": 1, "cost": 1} for n in range(1, 31)]
    wide = ctr.Tree.from_dict({"calls": [{"id": 0, "tape": [0] * 31, "cost": 1}, *leaves]})
    assert scales(wide) == ("log", "linear")
    nested = ctr.Tree.from_networkx(FAMILIES["sequence"](depth=40, balance="shrinking-remainder"))
    assert scales(nested, log="none") == ("linear", "linear")
    assert scales(nested)[1] == "symlog"
    assert scales(wide, log="none") == scales(fan("ab")) == ("linear", "linear")
    assert scales(fan("ab"), log="xy") == ("log", "symlog")


def test_a_logarithmic_memory_axis_shows_the_smallest_layer():
    figure = plot.memory(ctr.load("thesis"), ctr.Scheme(["h"]), log="y")
    low, high = figure.axes[0].get_ylim()
    assert figure.axes[0].get_yscale() == "log"
    assert 0 < low < artist(figure, "checkpoints").get_data().values.max() < 225 < high
    assert {"10", "100"} <= set(texts(figure))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--width 1", "inches from 3 to 40"),
        ("--width nan", "inches from 3 to 40"),
        ("--log y", "for the kinds memory and frontier"),
        ("--kind memory --log x", "give --log y"),
    ],
)
def test_bad_sizes_and_axes(options, message, tmp_path):
    result = CliRunner().invoke(main, ["draw", "thesis", *options.split(), "-o", str(tmp_path / "a.pdf")])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in result.stderr

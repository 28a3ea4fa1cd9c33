import pytest

import ctr
from benchmarks.make_tree import family
from ctr import plot
from ctr.plot.folding import fold, sums
from tests.ctr.plot.examples import chain, fan, profiled, texts
from tests.support import instance

TIMES = "\N{MULTIPLICATION SIGN}"


@pytest.mark.parametrize("kind", ["chain", "deep", "fork", "random", "loop"])
@pytest.mark.parametrize("most", [1, 2, 5, 40])
def test_each_call_is_in_exactly_one_row(kind, most):
    tree = ctr.Tree.from_dict(family(kind, 1000))
    rows = fold(tree, most)
    assert len(rows) <= most
    assert sorted(call for row in rows for call in row.calls) == list(range(len(tree)))
    assert sums(rows, tree.cost)[1][0] == sum(tree.cost)


def test_repeated_blocks_share_their_rows():
    rows = [(row.level, row.label, row.note) for row in fold(profiled("gpt2"), 40)]
    assert rows[4:8] == [
        (2, "GPT2Block", f"{TIMES} 12"),
        (3, "LayerNorm", f"{TIMES} 24"),
        (3, "GPT2Attention", f"{TIMES} 12"),
        (4, "Conv1D", f"{TIMES} 24"),
    ]
    assert len(rows) == 15


def test_a_long_chain_is_cut_into_bands():
    rows = fold(chain(1003), 40)
    assert [row.note for row in rows[3:5]] == ["100 calls at depth 3 to 102", "100 calls at depth 103 to 202"]
    assert len(rows) == 13


def test_the_heaviest_callees_keep_their_own_rows():
    document = fan([f"leaf{n}" for n in range(30)]).to_dict()
    document["calls"][18]["tape"] = 500
    rows = fold(ctr.Tree.from_dict(document), 3)
    assert [(row.label, row.note) for row in rows] == [("root", ""), ("leaf17", ""), ("", "29 other calls")]


def test_a_heavy_call_stands_out_of_a_long_list_without_names():
    document = fan([f"leaf{n}" for n in range(100)]).to_dict()
    document["calls"][18]["tape"] = 500
    rows = fold(ctr.Tree.from_dict(document), 40)
    assert [(row.label, row.note) for row in rows] == [("root", ""), ("leaf0", "+ 98 alike"), ("leaf17", "")]


def test_the_outline_gives_totals_and_counts_joint_calls():
    scheme = ctr.Scheme([f"transformer.h.{n}" for n in range(5)])
    assert {"GPT2Block", "396 MiB", "770 KiB", "5 of 12"} <= set(texts(plot.tree(profiled("gpt2"), scheme)))


@pytest.mark.parametrize("rows", [0, 401, 2.5])
def test_impossible_row_counts_are_refused(rows):
    with pytest.raises(ctr.InputError, match="rows"):
        plot.tree(instance("thesis"), rows=rows)

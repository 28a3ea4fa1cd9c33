import json
import os

import networkx as nx
import numpy as np
import pytest

import ctr
from benchmarks.make_tree import family
from ctr.formats import document as document_module
from ctr.formats import files, tree_json
from tests.oracle import random_document
from tests.support import DATA, ROOT, document_of, instance

AWKWARD = ["=cmd|'/c calc'!A1", "'=quoted", '-a,"b";c', "@x", "名前", "$x$ <b>", "two\nlines", "007"]


def rich_tree(numbers):
    document = random_document(3, 8, numbers, names=3)
    label = dict(zip((call["id"] for call in document["calls"]), AWKWARD, strict=True))
    for call in document["calls"]:
        call |= {name: label[call[name]] for name in ("id", "parent") if name in call} | {"site": "a.f90:1"}
        call["overhead"] = call["tape"]
    document["calls"][1]["fixed"] = "joint"
    top = {"hold_checkpoints": True, "units": {"memory": "B", "cost": "s"}, "description": "=1+1"}
    return ctr.Tree.from_dict(document | top)


@pytest.mark.parametrize("numbers", ["small", "decimal", "float"])
def test_every_field_survives_every_form(tmp_path, numbers):
    tree = rich_tree(numbers)
    for name in ("tree.json", "tree.csv"):
        ctr.save(tree, tmp_path / name)
        assert ctr.load(tmp_path / name) == tree
    assert ctr.Tree.from_networkx(tree.to_networkx()) == tree
    assert ctr.Tree.from_dict(json.loads(json.dumps(tree.to_dict()))) == tree


def test_stored_files_of_format_1_open():
    tree = ctr.load(DATA / "format-1" / "tree.json")
    assert ctr.load(DATA / "format-1" / "tree.csv") == tree
    assert ctr.replay(tree, ctr.load_scheme(DATA / "format-1" / "scheme.json")) == ctr.Replay(11.6, 16, 6)


def test_stored_files_of_format_2_open():
    folder = DATA / "format-2"
    tree = ctr.load(folder / "tree.json")
    assert ctr.load(folder / "tree.csv") == tree
    assert tree.fingerprint == (folder / "fingerprint.txt").read_text().strip()
    for name, (peak, cost) in json.loads((folder / "replays.json").read_text()).items():
        replay = ctr.replay(tree, ctr.load_scheme(folder / name))
        assert (replay.peak, replay.cost) == (peak, cost), name


def test_every_instance_opens():
    assert all(ctr.load(path).description for path in (ROOT / "instances").glob("*.json"))


def test_digits_beyond_a_float_are_kept(tmp_path):
    text = '{"calls": [{"id": 1, "tape": 0.1000000000000000000000000001, "cost": 1}]}'
    (tmp_path / "a.json").write_text(text)
    ctr.save(ctr.load(tmp_path / "a.json"), tmp_path / "b.json")
    tree = ctr.load(tmp_path / "b.json")
    assert ctr.solve(tree, 0.1).status == "infeasible"
    assert ctr.solve(tree, ctr.least_memory(tree)).status == "optimal"


def test_a_caller_may_be_listed_after_its_callees():
    f, g, h, i = document_of("thesis")["calls"]
    assert ctr.Tree.from_dict({"calls": [h, i, g, f]}).fingerprint == instance("thesis").fingerprint


def test_a_deep_chain_in_every_form(tmp_path):
    tree = ctr.Tree.from_dict(family("chain", 5000))
    ctr.save(tree.to_networkx(), tmp_path / "chain.csv")
    assert ctr.load(tmp_path / "chain.csv") == tree


def test_a_graph_has_its_callees_in_edge_order_and_may_hold_numpy_numbers():
    graph = nx.DiGraph(name="mine")
    graph.add_nodes_from([1, 2], tape=np.float32(0.1), checkpoint=np.int64(1), cost=1)
    graph.add_node(0, tape=np.zeros(3), cost=1)
    graph.add_edges_from([(0, 2), (0, 1)])
    assert ctr.Tree.from_networkx(graph).ids == ["0", "2", "1"]
    assert ctr.solve(graph, 0.2).peak == 0.2
    graph.add_edge(1, 2)
    with pytest.raises(ctr.InputError, match="call 2: it has 2 callers"):
        ctr.solve(graph, 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"id":"g","parent":"f"', '"id":"g","parent":"h"', "call 'g', field 'parent': the callers form a cycle"),
        ('"id":"f"', '"id":"f","parent":"f"', "call 'f', field 'parent': the callers form a cycle"),
        ('"id":"i","parent":"g"', '"id":"i"', "call 'i', field 'parent'.*two roots"),
        ('"id":"i","parent":"g"', '"id":"i","parent":"G"', "call 'i', field 'parent': unknown parent 'G'"),
        ('"id":"i"', '"id":"h"', "call 'h', field 'id': it is repeated"),
        ('"id":"i",', "", "call number 4, field 'id': it is missing"),
        ('"id":"i"', '"id":["i"]', "call number 4, field 'id'.*neither text nor a number"),
        ("[10,10,10]", "[10,10]", "call 'g', field 'tape': it has 2 segment.*needs 3"),
        ("[10,10,10]", "[10,null,10]", "call 'g', field 'tape': None is not a number"),
        ("[200]", '[200],"overhead":[1,2]', "call 'h', field 'overhead': it has 2 segment"),
        ("[200]", "[-200]", "call 'h', field 'tape': -200 is negative"),
        ('"cost":50', '"cost":NaN', "call 'i', field 'cost': NaN is not finite"),
        ('"cost":50', '"cost":Infinity', "call 'i', field 'cost': Infinity is not finite"),
        ('"cost":50', '"cost":1e999999999', "call 'i', field 'cost'.*100 digits"),
        ('"cost":50', '"cost":1e-999999999', "call 'i', field 'cost'.*100 digits"),
        ('"cost":50', '"cost":' + "9" * 5000, "too many digits"),
        ('"cost":50', '"cost":true', "call 'i', field 'cost': True is not a number"),
        ('"cost":50', '"cost":"50"', "call 'i', field 'cost': '50' is not a number"),
        (',"cost":50', "", "call 'i', field 'cost': it is missing"),
        ('[50],"checkpoint":5', "[50]", "call 'i', field 'checkpoint': it is missing"),
        ('"cost":50', '"cots":50', "call 'i': unknown field 'cots'; did you mean 'cost'"),
        ('"cost":50', '"cost":50,"cost":5', "call 'i', field 'cost': it is given twice"),
        ('"cost":50', '"cost":50,"fixed":"both"', "call 'i', field 'fixed': unknown mode 'both'"),
        ('"id":"f"', '"id":"f","fixed":"joint"', "call 'f', field 'fixed': the root is always split"),
        ('"calls"', '"hold_checkpoint":true,"calls"', "did you mean 'hold_checkpoints'"),
        ('"calls"', '"hold_checkpoints":"no","calls"', "field 'hold_checkpoints'"),
        ("ctr-tree/1", "ctr-tree/4", "field 'format': found 'ctr-tree/4'"),
        ("\n]}", "", "cut off"),
        ("\n]}", ",\n]}", "line 6, column 1: not valid JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_tree_gets_a_message_naming_file_call_and_field(tmp_path, old, new, message):
    text = (ROOT / "instances" / "thesis.json").read_text()
    assert old in text
    (tmp_path / "bad.json").write_text(text.replace(old, new))
    with pytest.raises(ctr.InputError, match=rf"bad\.json: .*{message}"):
        ctr.load(tmp_path / "bad.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"[]", "a tree is an object"), (b"[" * 10**5, "nested"), ("{}".encode("utf-16"), "not UTF-8")],
    ids=["empty", "list", "nested", "utf-16"],
)
def test_a_file_that_is_no_tree(tmp_path, content, message):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ctr.InputError, match=message):
        ctr.load(tmp_path / "bad.json")


def test_too_many_calls_are_refused_before_parsing(tmp_path, monkeypatch):
    for module in document_module, tree_json:
        monkeypatch.setattr(module, "MAX_CALLS", 3)
    (tmp_path / "large.json").write_text(json.dumps(document_of("thesis")) + "not even JSON")
    with pytest.raises(ctr.InputError, match="past the limit of 3"):
        ctr.load(tmp_path / "large.json")


def test_too_many_bytes_are_refused_before_reading(tmp_path):
    (tmp_path / "large.json").touch()
    os.truncate(tmp_path / "large.json", files.MAX_BYTES + 1)
    with pytest.raises(ctr.InputError, match="past the limit"):
        ctr.load(tmp_path / "large.json")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "tree.csv").write_text("old")
    with pytest.raises(ctr.InputError, match="white space"):
        ctr.save(ctr.Tree.from_dict({"calls": [{"id": " a", "tape": 1, "cost": 1}]}), tmp_path / "tree.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_no_saved_cell_is_a_formula(tmp_path):
    ctr.save(rich_tree("small"), tmp_path / "tree.csv")
    text = "\n" + (tmp_path / "tree.csv").read_text(encoding="utf-8")
    assert not any(before + start in text for before in ("\n", ",", '\n"') for start in "=+-@")


@pytest.mark.parametrize("text", ["plain", "a:b", "a\\u003ab", "a\\u003Ab\\u003a"])
@pytest.mark.parametrize("holder", ["id", "name", "site", "description"])
@pytest.mark.parametrize("again", ["", ', "cost": 2', ', "cost": null', ', "c\\u006fst": 1'])
def test_colons_in_texts_neither_hide_nor_feign_a_repeated_field(tmp_path, text, holder, again):
    fields = {"id": "f", "name": "n", "site": "s", "description": "d"} | {holder: text}
    labels = '"id": "{id}", "name": "{name}", "site": "{site}"'.format(**fields)
    content = f'{{"description": "{fields["description"]}", "calls": [{{{labels}, "tape": 1, "cost": 1{again}}}]}}'
    (tmp_path / "tree.json").write_text(content)
    if again:
        with pytest.raises(ctr.InputError, match="field 'cost': it is given twice"):
            ctr.load(tmp_path / "tree.json")
    else:
        assert ctr.load(tmp_path / "tree.json") == ctr.Tree.from_dict(json.loads(content))


@pytest.mark.parametrize("seed", range(4))
def test_batches_that_are_joined_give_the_same_tree(monkeypatch, seed):
    document = random_document(seed, 40, "decimal" if seed % 2 else "small")
    whole = ctr.Tree.from_dict(document)
    monkeypatch.setattr("ctr.formats.document.BATCH", 3)
    monkeypatch.setattr("ctr.formats.columns.JOINED", 6)
    assert ctr.Tree.from_dict(document) == whole

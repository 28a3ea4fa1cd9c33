import pytest

import ctr

CLEAN = """id,parent,tape,checkpoint,cost,fixed
f,,15 5.5,,20,
g,f,10 10 10,5,30.25,split
h,g,200,5,200,
i,g,50,5,50,
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "tree.csv").write_bytes(text.encode())
        return ctr.load(tmp_path / "tree.csv")

    return read


SAVED = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "letter case": CLEAN.replace("id,parent,tape", "ID,Parent,TAPE").replace("split", "Split"),
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n"),
    "a title": "My tree; by id, with costs\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , ").replace("15 5", "15  5"),
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "cells left off": CLEAN.replace(",\n", "\n"),
    "exponents": CLEAN.replace("200", "2.00E+02"),
    "no final newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", SAVED)
def test_reads_as_the_clean_file(read, form):
    assert read(SAVED[form]) == read(CLEAN)
    assert ctr.replay(read(CLEAN), ctr.Scheme()) == ctr.Replay(300.5, 300.25, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("200,5", '"1,200",5'), "line 4, call 'h', field 'tape': '1,200' is not a plain number"),
        (CLEAN.replace("200,5", "200 kB,5"), "field 'tape': 'kB' is not a plain number"),
        (CLEAN.replace("10 10 10", "10,10,10"), "line 3: cell 7.*spaces between"),
        (SEMICOLONS.replace("200;5", "1.200;5"), "different decimal marks"),
        ("id;tape;cost\nf;1.200;1\n", "'1.200' could be a decimal or a whole number"),
        (CLEAN.replace("checkpoint", "checkpoints"), "did you mean 'checkpoint'"),
        (CLEAN.replace("fixed", "cost"), "'cost' has two columns"),
        (CLEAN[:-3], "cut off"),
        (CLEAN.replace("h,g", '"h,g'), "quotation marks"),
        (CLEAN.replace("200,5", "nan,5"), "call 'h', field 'tape': NaN is not finite"),
        (CLEAN.partition("\n")[2], "no header line"),
        (CLEAN.partition("\n")[0], "no calls"),
    ],
    ids=lambda value: value[-20:],
)
def test_names_the_cause(read, text, message):
    with pytest.raises(ctr.InputError, match=message):
        read(text)


def test_a_tree_as_pandas_writes_it(read, tmp_path):
    import pandas as pd

    calls = [
        {"id": 1, "tape": [15, 5], "cost": 20},
        {"id": 2, "parent": 1, "tape": [10], "checkpoint": 5, "cost": 30.25},
    ]
    expected = ctr.Tree.from_dict({"calls": calls}).to_dict()
    assert read(pd.DataFrame(calls).to_csv()).to_dict() == expected
    assert read(pd.read_csv(tmp_path / "tree.csv").to_csv()).to_dict() == expected
    assert read(pd.DataFrame(calls).to_csv(sep=";", decimal=",")).to_dict() == expected
    assert read(pd.concat({"first run": pd.DataFrame(calls)}).to_csv()).to_dict() == expected


def test_columns_and_attributes_of_ones_own_are_left_out_but_a_misspelt_field_is_caught(read):
    def with_column(name, value):
        header, *rows = CLEAN.splitlines()
        return "\n".join([f"{header},{name}", *(f"{row},{value}" for row in rows)])

    clean = read(CLEAN)
    assert read(with_column("notes", "ask about this")).to_dict() == clean.to_dict()
    with pytest.warns(UserWarning, match="'lines' is no field"):
        assert read(with_column("lines", 120)).to_dict() == clean.to_dict()
    with pytest.raises(ctr.InputError, match=r"'overhed'.*'overhead'"):
        read(with_column("overhed", 1))
    with pytest.raises(ctr.InputError, match=r"'fix'.*'fixed'"):
        read(with_column("fix", "joint"))

    graph = clean.to_networkx()
    graph.nodes["h"]["color"], graph.graph["layout"] = "red", "dot"
    assert ctr.Tree.from_networkx(graph).to_dict() == clean.to_dict()
    graph.nodes["h"]["reslut"] = 3
    with pytest.raises(ctr.InputError, match=r"'reslut'.*'result'"):
        ctr.Tree.from_networkx(graph)

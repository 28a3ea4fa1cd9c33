import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import ctr
import generators
from ctr.cli import main
from generators import FAMILIES

SEQUENCE = Path(__file__).parents[2] / "instances" / "sequence.json"


def generate(*arguments):
    return CliRunner().invoke(main, ["generate", *map(str, arguments)])


@pytest.mark.parametrize("name", ["tree.json", "tree.csv"])
def test_it_writes_the_thesis_sequence(tmp_path, name):
    assert generate("sequence", "-p", "depth=9", "--seed", 0, "-o", tmp_path / name).exit_code == 0
    assert ctr.load(tmp_path / name).fingerprint == ctr.load(SEQUENCE).fingerprint


def test_the_file_and_the_graph_hold_the_same_tree():
    printed = json.loads(generate("timestepping", "-p", "steps=2", "--seed", 4).stdout)
    assert printed == ctr.Tree.from_networkx(FAMILIES["timestepping"](seed=4, steps=2)).to_dict()


@pytest.mark.parametrize("name", ["tree.json", "tree.csv"])
def test_a_tree_gets_its_units(tmp_path, name):
    assert generate("sequence", "--memory-unit", "MiB", "--cost-unit", "ms", "-o", tmp_path / name).exit_code == 0
    tree = ctr.load(tmp_path / name)
    assert tree.units == {"memory": "MiB", "cost": "ms"}
    assert ctr.solve(tree, "1GiB", "lmd").bound == 1024
    graph = generators.generate(generators.Constructor(tape=1), units=tree.units)
    assert ctr.Tree.from_networkx(graph).units == tree.units


def test_it_lists_families_and_parameters():
    listing = generate("--list").stdout
    assert all(name in listing for name in (*FAMILIES, "-p width=4", "-p calls=100", "even | shrinking-remainder"))


def test_a_users_family_gets_typed_values_and_cannot_spoil_the_json(tmp_path):
    (tmp_path / "own.py").write_text(
        "from generators import Constructor\n"
        "def own(label: str, size, twice):\n"
        "    print('building')\n"
        "    return Constructor(label, tape=size, repeat=2 if twice else 1)\n"
    )
    result = generate(f"{tmp_path}/own.py:own", "-p", "label=007", "-p", "size=0.5", "-p", "twice=false")
    assert json.loads(result.stdout)["calls"] == [{"id": "007_1", "name": "007", "tape": [0.5], "cost": 0}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a FAMILY"),
        ("frok", "did you mean 'fork'"),
        ("fork -p widht=2", "did you mean 'width'"),
        ("fork -p width", "NAME=VALUE"),
        ("fork -p width=2 -p width=3", "twice"),
        ("fork -p seed=1", "--seed"),
        ("fork -p remainder=-1", "non-negative"),
        ("fork -p k=nan -p balance=shifting", "non-negative"),
        ("balanced -p depth=100", "more than 2,000,000 calls"),
        ("fork -o missing/tree.json", "folder does not exist"),
    ],
)
def test_bad_input(arguments, message):
    result = generate(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr

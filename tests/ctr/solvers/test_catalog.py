"""What a solver declares is what the rest of the program goes by."""

import json
import re

import pytest
from click.testing import CliRunner

import ctr
from ctr.cli import main
from ctr.model.scheme.choice import Choice
from ctr.solvers import NAMES, SOLVERS, abilities
from ctr.solvers.declaration import Solver
from ctr.solvers.versions import code_digest
from ctr.sweep import Sweep
from tests.support import ROOT, instance


def test_the_manual_s_table_is_that_of_the_declarations():
    def row(solver):
        can = ["yes" if able else "no" for able in (solver.proves, solver.results, solver.ties)]
        limits = [
            f"{most:,}{note}"
            for most, note in [(solver.most_calls, ""), (solver.most_calls_with_results, " with results")]
            if most < float("inf")
        ]
        proves_on = "; ".join(limits) or "any"
        return f"| `{solver.name}` | {' | '.join(can)} | {proves_on} | {solver.use} |"

    page = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `\w+` \| (?:yes|no) .*", page, re.MULTILINE) == [row(abilities(name)) for name in NAMES]


@pytest.fixture
def added(monkeypatch):
    def run(search):
        search.offer(Choice([len(search.problem.tree) - 1]))

    monkeypatch.setitem(SOLVERS, "last", Solver(name="last", use="tests", run=run, ties=True))


@pytest.mark.usefixtures("added")
def test_a_solver_needs_only_its_entry():
    solution = ctr.solve(instance("thesis"), 290, "last")
    assert (solution.status, solution.solver, solution.joint) == ("feasible", "last", ["i"])
    with pytest.raises(ctr.InputError, match="last cannot handle result checkpoints; use auto, ip or anneal"):
        ctr.solve(instance("thesis"), 290, "last", result_checkpoints=True)
    assert Sweep.from_dict({"generator": "fork", "tightness": 0.5, "solvers": "last", "tie": "name"}).solvers == (
        "last",
    )
    compared = CliRunner().invoke(main, ["compare", str(ROOT / "instances" / "thesis.json"), "-b", "300", "--json"])
    assert "last" in [solution["solver"] for solution in json.loads(compared.stdout)["solutions"]]


def test_the_version_follows_the_code_and_not_its_files(tmp_path):
    def digest(**files):
        for name, code in files.items():
            (tmp_path / name).write_text(code)
        return code_digest(tmp_path / name for name in files)

    first = digest(a="LIMIT = 3\ndef f(x):\n    return min(x, LIMIT)")
    moved = digest(
        b='"""Moved."""\ndef f(x):\n    from c import LIMIT\n    return min(x,  LIMIT)  # as before', c="LIMIT = 3"
    )
    assert first == moved != digest(a="LIMIT = 4\ndef f(x):\n    return min(x, LIMIT)")

import json
from pathlib import Path
from shutil import copy

import pytest
from click.testing import CliRunner

from ctr.cli import main
from tests.ctr.plot.examples import svg_texts
from tests.support import DATA, ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("thesis", "sequence"):
        copy(ROOT / "instances" / f"{name}.json", tmp_path)
    copy(DATA / "trees" / "gpt2.json", tmp_path)
    Path("scheme.json").write_text('{"joint": ["g"]}')


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def drawn():
    return " ".join(svg_texts(Path("out.svg").read_bytes()))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("thesis.json", "4 calls, depth 2"),
        ("thesis.json --kind tree --scheme scheme.json", "peak 295"),
        ("thesis.json --kind reversal --bound 250", "restore arguments"),
        ("thesis.json --kind memory", "peak 300"),
        ("thesis.json --kind memory --bound 95%", "bound 285"),
        ("thesis.json --kind frontier", "LMD"),
        ("thesis.json --kind frontier --scheme scheme.json", "this scheme"),
        ("thesis.json --kind frontier --time-limit 0", "best found"),
        ("sequence.json --kind reversal --bound 55 --result-checkpoints", "restore result"),
        ("gpt2.json --bound 50% --tie name", "12 of 12"),
        ("gpt2.json --rows 3", "and 148 below"),
    ],
)
def test_draw(arguments, expected):
    assert run(f"draw {arguments} -o out.svg").exit_code == 0
    assert expected in drawn()


def test_the_listing_goes_to_a_text_file_or_alone_to_standard_output():
    printed = run("draw thesis.json --kind reversal --bound 250").stdout
    assert run("draw thesis.json --kind reversal --bound 250 -o out.txt").exit_code == 0
    assert printed == Path("out.txt").read_text()
    assert "|_ h (RUN_ONLY)" in printed


def test_nothing_is_drawn_if_nothing_fits():
    result = run("draw thesis.json --kind memory --bound 100 -o out.svg")
    assert result.exit_code == 1
    assert "at least 225" in result.stdout
    assert not Path("out.svg").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("draw thesis.json --scheme scheme.json --bound 250 -o out.svg", "not both"),
        ("draw thesis.json --tie name -o out.svg", "need --bound"),
        ("draw thesis.json --kind memory", "needs -o FILE"),
        ("draw thesis.json --kind memory -o out.txt", ".svg, .png, .pdf"),
        ("draw thesis.json -o missing/out.svg", "folder does not exist"),
        ("draw thesis.json --rows 0 -o out.svg", "rows"),
        ("draw thesis.json --time-limit -1 -o out.svg", "time limit"),
        ("draw sequence.json --scheme scheme.json -o out.svg", "scheme.json"),
        ("solve thesis.json --bound 250 --report thesis.json", "it is the input file"),
        ("solve thesis.json --bound 250 --report missing/out.html", "folder does not exist"),
    ],
)
def test_bad_usage(line, message):
    result = run(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize(("bound", "code", "status"), [(250, 0, "optimal"), (100, 1, "infeasible")])
def test_a_report_leaves_the_json_and_the_exit_code_alone(bound, code, status):
    result = run(f"solve thesis.json --bound {bound} --solver dp --json --report out.html")
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (code, status)
    page = Path("out.html").read_text(encoding="utf-8")
    assert "<h1>Reversal of thesis.json</h1>" in page
    assert f">{status}</dd>" in page

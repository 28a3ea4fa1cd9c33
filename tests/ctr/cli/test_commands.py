import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.make_tree import family
from ctr.cli import main
from tests.support import DATA, ROOT, document_of


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "instances" / "thesis.json", "t.json")


def run(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def python(*arguments, **settings):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **pipes, **settings)


def imported_by(line):
    output, log = python("-X", "importtime", "-m", "ctr", *line.split()).communicate()
    assert output
    return {row.rpartition("|")[2].strip() for row in log.splitlines()}


def test_solve_then_check():
    solved = run("solve t.json --bound 250 -o s.json --write-model m.lp")
    assert solved.exit_code == 0
    assert re.search(r"optimal \(ip.*peak +225.*cost +500.*66\.7 % of one run.*joint +h\n", solved.stdout, re.DOTALL)
    assert "joint(2)" in Path("m.lp").read_text()
    assert [run(f"check t.json s.json --bound {bound}").exit_code for bound in (225, 224.9, "min")] == [0, 1, 0]


def test_the_printed_solution_reads_as_a_scheme():
    Path("s.json").write_text(run("solve t.json --bound 250 --json").stdout)
    assert json.loads(run("check t.json s.json --json").stdout)["peak"] == 225


def test_when_nothing_fits_it_says_what_would_and_keeps_the_old_scheme():
    Path("s.json").write_text("old")
    result = run("solve t.json --bound 200 -o s.json")
    assert (result.exit_code, Path("s.json").read_text()) == (1, "old")
    assert "at least 225" in result.stdout


@pytest.mark.slow
def test_sizes_have_units_and_many_calls_are_summarised():
    shutil.copy(DATA / "trees" / "llama-32.json", "llama.json")
    assert re.search(
        r"MiB within a bound of 100 MiB.*calls: .*LlamaMLP x \d+", run("solve llama.json -b 100MiB").stdout, re.DOTALL
    )


def test_info():
    facts = json.loads(run("info t.json --json").stdout)
    assert (facts["calls"], facts["depth"], facts["least_memory"]) == (4, 2, 225)
    assert (facts["all_split"]["peak"], facts["all_joint"]["cost"]) == (300, 830)
    assert "least memory  225" in run("info t.json").stdout


@pytest.mark.slow
def test_compare():
    solutions = json.loads(run("compare t.json -b 250 --json").stdout)["solutions"]
    assert {s["solver"]: s["cost"] for s in solutions} == dict.fromkeys(
        ("ip", "dp", "anneal", "lmi", "lmd", "smi"), 500
    )
    rows = run("compare t.json -b 250 --result-checkpoints").stdout.splitlines()[2:]
    assert [row.split()[0] for row in rows] == ["ip", "anneal"]


def test_frontier():
    points = json.loads(run("frontier t.json --json").stdout)["points"]
    assert points == [{"peak": 225, "cost": 500}, {"peak": 285, "cost": 350}, {"peak": 300, "cost": 300}]
    assert "exact frontier has 3" in run("frontier t.json").stdout


def test_a_tied_solve_exports():
    Path("loop.json").write_text(json.dumps(family("loop", 400)))
    assert run("solve loop.json -b 50% --tie name --gap 0.1 -o s.json").exit_code == 0
    joint = {label.partition("#")[0] for label in json.loads(Path("s.json").read_text())["joint"]}
    listed = re.fullmatch(r'-nocheckpoint "(.*)"\n', run("export loop.json s.json").stdout)[1].split()
    assert set(listed) == {f"c{number}" for number in range(200)} - joint


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ({"joint": ["x"]}, "call 'x', field 'joint': the tree has no such call"),
        ({"joint": ["f"]}, "the root is always split"),
        ({"joint": ["g"]}, "fixed as split"),
        ({"joint": [], "results": ["f"]}, "no result size"),
        ({"joint": "h"}, "must be a list"),
        ({"joints": ["h"]}, "did you mean 'joint'"),
        ({"status": "infeasible", "joint": []}, "holds no scheme"),
        ({"format": "ctr-scheme/9", "joint": []}, "ctr-scheme/9"),
    ],
)
def test_a_bad_scheme(scheme, message):
    document = document_of("thesis")
    document["calls"][1]["fixed"] = "split"
    Path("t.json").write_text(json.dumps(document))
    Path("s.json").write_text(json.dumps(scheme))
    result = run("check t.json s.json --json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert re.fullmatch(rf"Error: s\.json: .*{message}.*\n", result.stderr)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve none.json -b 1", "none.json: No such file"),
        ("solve t.json -b 250 -o none/s.json", "folder does not exist"),
        ("solve t.json -b 250 -o t.json", "it is the input file"),
        ("solve t.json -b 250 --tie site", "t.json: cannot tie"),
        ("solve t.json -b 300 --highs nonsense=1", "no option 'nonsense'"),
        ("solve t.json", "Missing option"),
    ],
)
def test_bad_usage(line, message):
    result = run(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_labels_cannot_drive_the_terminal():
    Path("t.json").write_text(Path("t.json").read_text().replace('"h"', r'"\u001b]0;x\u0007[b]"'))
    assert "joint   \\x1b]0;x\\x07[b]\n" in run("solve t.json -b 250").stdout


def test_help_imports_nothing_heavy():
    assert not imported_by("--help") & {"numpy", "numba", "pyomo", "networkx", "scipy", "matplotlib", "pandas"}


def test_a_first_solve_compiles_nothing():
    assert {"pyomo", "numba"} & imported_by("solve t.json -b 250") == {"pyomo"}


@pytest.mark.slow
def test_progress_shows_and_ctrl_c_prints_the_best_scheme():
    Path("t.json").write_text(json.dumps(family("bytes", 20_000)))
    line = "-m ctr solve t.json -b 50% --gap 0 --time-limit 600 --json"
    process = python(*line.split(), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert re.search("incumbent .* lower bound .* gap", process.stderr.readline())
    process.send_signal(signal.SIGINT)
    assert (json.loads(process.communicate()[0])["status"], process.returncode) == ("feasible", 0)

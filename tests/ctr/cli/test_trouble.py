"""Nothing is lost, and trouble on the machine gives a message."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import ctr
from benchmarks.make_tree import family
from ctr import cli
from ctr.api import tradeoff
from ctr.solvers.ip.model import BasicModel
from ctr.sweep.database import writing
from tests.support import ROOT, document_of, instance

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f]")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "instances" / "thesis.json", "t.json")


def run(line):
    return CliRunner().invoke(cli.main, line.split(), catch_exceptions=False, color=False)


def python(*arguments, megabytes=None, **streams):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes * 10**6,) * 2)

    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, text=True, preexec_fn=megabytes and limit, **streams
    )


@pytest.mark.parametrize(
    ("line", "output"),
    [("solve t.json -b 250 --solver lmd -o", "s.json"), ("draw t.json -b 300 -k reversal -o", "r.txt")],
)
def test_a_closed_pipe_loses_no_file(line, output):
    reading, writing = os.pipe()
    os.close(reading)
    ended = python("-m", "ctr", *line.split(), output, stdout=writing)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, "")
    assert "h" in Path(output).read_text()


@pytest.mark.parametrize("line", ["--help", "solve --help", "solve t.json -b 250 --solver lmd --json"])
def test_a_closed_pipe_has_its_own_exit_code(line):
    reading, writing = os.pipe()
    os.close(reading)
    ended = python("-m", "ctr", *line.split(), stdout=writing)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, "")


def test_what_highs_prints_stays_out_of_the_json():
    ended = python("-m", "ctr", "solve", "t.json", "-b", "250", "--highs", "output_flag=true", "--json")
    assert (json.loads(ended.stdout)["cost"], "HiGHS" in ended.stderr) == (500, True)


def test_the_answer_is_printed_even_if_its_file_cannot_be_written():
    result = run("solve t.json -b 250 -o /dev/full")
    assert (result.exit_code, "joint   h" in result.stdout) == (2, True)
    assert "No space left" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "solve t.json -b 250 -o d.json",
        "solve t.json -b 250 --report d.html",
        "solve t.json -b 250 --write-model d.lp",
        "draw t.json -o d.svg",
        "generate sequence -o d.csv",
        "export t.json s.json -o d",
        "results d.csv -o d.csv",
    ],
)
def test_no_output_replaces_a_sweep_database_whatever_its_name(line):
    with writing("d.sqlite"):
        pass
    target = Path("d.sqlite").rename(line.split()[-1])
    before, result = target.read_bytes(), run(line)
    assert (result.exit_code, target.read_bytes()) == (2, before)
    assert "it is a database" in result.stderr


@pytest.mark.parametrize(
    "line", ["generate own:f -o own", "generate own.py:f -o link.json", "export t.json own -o own"]
)
def test_no_output_replaces_an_input(line):
    source = 'from generators import Constructor\ndef f():\n    return Constructor("a", tape=1, cost=1)\n'
    for name in ("own", "own.py"):
        Path(name).write_text(source)
    Path("link.json").symlink_to("own.py")
    assert "it is the input file" in run(line).stderr
    assert Path("own").read_text() == Path("own.py").read_text() == source


@pytest.mark.parametrize(
    "line",
    [
        "solve t.json -b 250 -o out.csv",
        "solve t.json -b 250 --report out.pdf",
        "solve t.json -b 250 --write-model out",
        "generate sequence -o out.xlsx",
        "export t.json t.json -o out.json",
        "sweep s.toml -o out.csv",
    ],
)
def test_an_extension_of_another_format_is_refused(line):
    Path("s.toml").write_text('trees = ["t.json"]\nbounds = [250]\nsolvers = ["lmd"]\n')
    result = run(line)
    assert (result.exit_code, result.stdout, list(Path().glob("out*"))) == (2, "", [])
    assert "the name must end in" in result.stderr


@pytest.mark.parametrize(("name", "start"), [("a.tsv", "id\tparent"), ("a.CSV", "id,parent"), ("a", '{"format"')])
def test_a_tree_is_saved_in_the_format_of_its_extension(name, start):
    ctr.save(instance("resnet-50"), name)
    assert Path(name).read_text().startswith(start)
    assert ctr.load(name) == instance("resnet-50")


@pytest.mark.parametrize(
    ("megabytes", "ending"), [(300, ("feasible", "memory")), (800, ("optimal", None))], ids=["too little", "enough"]
)
@pytest.mark.slow
def test_under_an_address_space_limit(megabytes, ending):
    Path("t.json").write_text(json.dumps(family("random", 1000)))
    ended = python("-m", "ctr", "solve", "t.json", "-b", "50%", "--threads", "4", "--json", megabytes=megabytes)
    solution = json.loads(ended.stdout)
    assert (ended.returncode, solution["status"], solution["stopped"]) == (0, *ending)


@pytest.mark.parametrize(("trouble", "code"), [(MemoryError, 3), (KeyboardInterrupt, 130), (ZeroDivisionError, 3)])
def test_exit_code_1_is_kept_for_no_scheme(monkeypatch, capsys, trouble, code):
    def fail(*_, **__):
        raise trouble

    monkeypatch.setattr(ctr, "solve", fail)
    monkeypatch.setattr(cli, "spare_address_space", lambda: None)
    monkeypatch.setattr(cli.threading, "enumerate", list)
    monkeypatch.setattr(sys, "argv", ["ctr", "solve", "t.json", "-b", "250"])
    with pytest.raises(SystemExit) as ending:
        cli.run()
    assert ending.value.code == code
    assert ("Traceback" in capsys.readouterr().err) == (trouble is ZeroDivisionError)


@pytest.mark.parametrize("name", ["m.lp", "m.mps"])
@pytest.mark.parametrize("stage", ["add", "finish"])
def test_ctrl_c_ends_the_writing_of_a_model_and_leaves_an_answer(monkeypatch, name, stage):
    usual = getattr(BasicModel, stage)
    monkeypatch.setattr(BasicModel, stage, lambda *given: signal.raise_signal(signal.SIGINT) or usual(*given))
    result = run(f"solve t.json -b 290 --write-model {name} -o s.json --json")
    assert (result.exit_code, json.loads(result.stdout)["stopped"]) == (2, "interrupt")
    assert f"{name} was not written: interrupted" in result.stderr
    assert sorted(os.listdir()) == ["s.json", "t.json"]


def test_the_time_limit_covers_the_writing_of_a_model():
    result = run("solve t.json -b 290 --write-model m.lp --time-limit 0")
    assert "m.lp was not written: stopped by the time limit" in result.stderr
    assert sorted(os.listdir()) == ["t.json"]


@pytest.mark.parametrize("line", ["draw t.json -k frontier -o f.svg", "solve t.json -b 290 --report f.html"])
def test_an_unfinished_frontier_is_announced_and_has_the_time_limit(monkeypatch, line):
    limits, frontier = [], tradeoff.frontier
    monkeypatch.setattr(
        tradeoff, "frontier", lambda tree, clock, **_: limits.append(clock.remaining) or frontier(tree, clock)
    )
    assert "Not the exact frontier (stopped by the time limit)" in run(f"{line} --time-limit 0").stderr
    assert "frontier" not in run(f"{line} --time-limit 50").stderr
    assert limits == pytest.approx([0, 50], abs=1)


@pytest.mark.parametrize(
    "line", ["compare u.json -b 250 --solver lmd", "solve u.json -b 200", "draw u.json -k frontier -b 300 -o f.svg"]
)
def test_units_stay_text(line):
    Path("u.json").write_text(json.dumps(document_of("thesis") | {"units": {"memory": "\x07<b>$\x00", "cost": "\x08"}}))
    output = run(line).output
    assert (CONTROL.search(output), "\\x07<b>$\\x00" in output) == (None, True)
    for picture in Path().glob("*.svg"):
        assert "bound 300 \\x07<b>$\\x00" in ElementTree.parse(picture).getroot().itertext()


def test_file_names_stay_text():
    for name in (b"a\x07.json", b"a\xe9.json"):
        shutil.copy("t.json", name)
    Path("s.toml").write_text('trees = ["a*.json"]\nbounds = [250]\nsolvers = ["lmd"]\n')
    results = [run(line) for line in ("sweep s.toml -o r.db -j1", "results r.db -o r.csv", "results r.db -o r.mat")]
    assert [result.exit_code for result in results] == [0, 0, 0]
    printed = run("results r.db").stdout
    assert "a\\x07.json" in printed
    assert "a\\udce9.json" in printed
    assert "a\\udce9.json" in Path("r.csv").read_text()
    assert not CONTROL.search(run("info t.json a\x07.json").stderr)


def test_documented_names_resolve_after_a_plain_import():
    script = (
        "import sys, ctr; assert 'matplotlib' not in sys.modules\n"
        "ctr.plot.memory, ctr.sweep.run_sweep, ctr.export.tapenade_option, ctr.scaling.study\n"
        "assert not hasattr(ctr, 'nonsense')\n"
        "sys.modules['torch'] = None; ctr.torch"
    )
    assert "torch is not installed" in python("-c", script).stderr.splitlines()[-1]


def test_a_users_files_do_not_hide_the_packages_from_the_commands():
    Path("fitting.py").write_text("raise SystemExit('mine')")
    Path("generators.py").write_text("from generators import Constructor\nf = lambda: Constructor('a', tape=1, cost=1)")
    assert json.loads(python("-m", "ctr", "generate", "generators.py:f").stdout)["calls"][0]["tape"] == [1]
    assert "none.db: no such file" in python("-m", "ctr", "scaling", "none.db").stderr


@pytest.mark.parametrize(
    ("package", "use"), [("fitting", "ctr.scaling"), ("generators", "ctr.sweep.run_sweep('s.toml', 'r.db')")]
)
def test_in_a_users_program_the_clash_is_named(package, use):
    Path(f"{package}.py").write_text("")
    Path("s.toml").write_text('generator = "fork"\nbounds = [250]\nsolvers = ["lmd"]\n')
    assert f"{package}.py hides the package '{package}'" in python("-c", f"import ctr; {use}").stderr

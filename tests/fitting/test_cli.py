import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import fitting
from fitting.cli import main
from fitting.showing.report import page

SQUARES = "(10;1)\n(20;4)\n(40;16)\n(80;64)\n#ADDPOINTS\n(160;256)\n"


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    def run_on(text, *options):
        monkeypatch.chdir(tmp_path)
        Path("runs").write_text(text)
        return main(["runs", *options]), *capsys.readouterr()

    return run_on


def test_text(run):
    status, out, err = run(SQUARES, "--predict", "100", "1000", "--budget", "400")
    assert (status, err) == (0, "")
    assert out.startswith("t(p) = 0.01 * p^2\n")
    assert all(part in out for part in ("anRSS", "robustness", "1000  1e+04", "within 400: 200;", "1 of 1 within"))


def test_json(run):
    options = "--family", "pol-log", "--metric", "mape", "--range", "j=0", "--chains", "6", "--predict", "100", "1e200"
    (series,) = json.loads(run(SQUARES, "--json", *options)[1])["series"]
    assert (series["family"], series["metric"]) == ("pol-log", "mape")
    assert [entry["time"] for entry in series["predictions"]] == [pytest.approx(100), None]
    assert series["predictions"][1]["log10_time"] == pytest.approx(398)
    assert series["held_out"]["robust"]["coefficients"]["i"] == pytest.approx(2)


def test_a_series_with_too_few_sizes_does_not_hide_the_others(run):
    table = "calls,solver,seconds\n1,\x1b[2J,1\n2,\x1b[2J,2\n4,\x1b[2J,4\n1,ip,5\n"
    status, out, err = run(table)
    assert status == 0
    assert out.startswith("\\x1b[2J: t(p) = 1 * p\n")
    assert "line 5: too few sizes" in err
    assert run(table, "--only", "ip")[0] == 2


def test_no_unfittable_series_takes_the_others_with_it(run):
    rows = [f"{name},{n},{time}" for n in (1, 2, 4) for name, time in (("a", n), ("zero", 0), ("bad", -n))]
    status, out, _ = run("\n".join(["algorithm,n,ms", *rows]), "--json")
    document = json.loads(out)
    assert (status, [entry["formula"] for entry in document["series"]]) == (0, ["1 * p"])
    assert "only upper bounds" in document["unfitted"]["zero"]
    assert "line 4: the time must be positive" in document["unfitted"]["bad"]


def test_a_held_out_run_against_the_largest_size_is_named(run):
    assert "But a run at p = 160 took 999." in run(SQUARES.replace("256", "999"), "--budget", "400")[1]


def test_report(run):
    assert run(SQUARES, "--report", "out.pdf")[0] == 0
    assert Path("out.pdf").read_bytes().startswith(b"%PDF")
    assert sorted(path.name for path in Path().iterdir()) == ["out.pdf", "runs"]


def test_a_report_page_has_its_parts_and_takes_a_name_literally():
    figure = page(fitting.Analysis(r"$\oops{$", fitting.fit([1, 2, 4], [1, 2, 4]), predict=(16,)))
    figure.draw_without_rendering()
    assert [axes.get_title() for axes in figure.axes] == ["Fit", "Prediction", "Annealing"]
    words = "".join(text.get_text() for part in figure.subfigs for text in part.texts)
    assert all(part in words for part in (r"$\oops{$", "MAPE", "interval"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("(1;1)\n(2;2)\n", [], "runs: lines 1 to 2: too few sizes"),
        ("(1;1)\n(2;-2)\n", ["--json"], "runs: line 2: the time must be positive"),
        (SQUARES, ["--family", "cubic"], "unknown family"),
        (SQUARES, ["--predict", "0"], "positive number"),
        (SQUARES, ["--level", "90"], "between 0 and 1"),
        (SQUARES, ["--size", "n"], "only in a CSV file"),
        (SQUARES, ["--report", "runs"], "must end in .pdf"),
        (SQUARES, ["--report", "missing/out.pdf"], "folder does not exist"),
    ],
)
def test_bad_usage_gives_one_message(run, text, options, message):
    status, out, err = run(text, *options)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_missing_file(capsys):
    assert main(["missing.txt"]) == 2
    assert "missing.txt: No such file" in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fitting", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(fitting.__file__).parents[1])
    assert "--predict" in result.stdout
    assert "numpy" not in result.stderr


def test_a_report_never_replaces_a_database(run, tmp_path):
    with closing(sqlite3.connect(tmp_path / "sweep.sqlite")) as database:
        database.execute("CREATE TABLE runs (id)")
    (tmp_path / "report.pdf").symlink_to("sweep.sqlite")
    before = (tmp_path / "sweep.sqlite").read_bytes()
    status, _, err = run(SQUARES, "--report", "report.pdf")
    assert (status, "it is a database" in err, (tmp_path / "sweep.sqlite").read_bytes()) == (2, True, before)


def test_the_output_of_go_is_refused_by_name(run):
    lines = [f"BenchmarkSort/n={size}-8 \t 1000 \t {size * 12} ns/op" for size in (10, 100, 1000)]
    status, out, err = run("\n".join(["goos: linux", *lines, "PASS"]))
    assert (status, out) == (2, "")
    assert "go test -bench" in err


def test_an_option_that_takes_one_value_is_not_repeated(run):
    status, out, err = run("n,a,b\n1,1,2\n2,2,4\n3,3,6\n", "--time", "a", "--time", "b")
    assert (status, out) == (2, "")
    assert "run once for a and once for b" in err


def test_a_run_that_google_benchmark_skipped_is_no_time_of_zero(tmp_path):
    header = "name,iterations,real_time,cpu_time,time_unit,bytes_per_second,items_per_second,label,error_occurred"
    rows = [f'"BM_sum/{size}",100,{size},{size},ns,,,,,' for size in (8, 64, 512)]
    skipped = '"BM_sum/4096",,,,,,,,false,"too large"'
    (tmp_path / "runs.csv").write_text("\n".join([f"{header},error_message", *rows, skipped]))
    (series,) = fitting.read(tmp_path / "runs.csv").values()
    assert series.training.sizes.tolist() == [8, 64, 512]

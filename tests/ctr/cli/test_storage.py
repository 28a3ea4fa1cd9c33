"""The commands with a disk, and with a price for copies."""

import csv
import json
import shlex

import pytest
from click.testing import CliRunner

import ctr
from ctr.cli import main
from tests.stretch_oracle import loop

DISK = "--disk 200MiB/s --disk-read 400MiB/s --disk-latency 1ms --copy 8GiB/s"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = loop(12, 36, 8, 100) | {"units": {"memory": "MiB", "cost": "ms"}, "adjoint_cost": 3000.5}
    (tmp_path / "t.json").write_text(json.dumps(document))


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


@pytest.mark.slow
def test_an_answer_divides_its_extra_cost_and_check_agrees():
    answer = json.loads(run(f"solve t.json -b 36MiB {DISK} --gap 0 -o s.json --json").stdout)
    # Only one tape fits, so each step but the last is run once more, and is written in 41 ms and read in 21.
    assert (answer["status"], answer["disk_peak"], answer["disk_cost"], answer["copy_cost"]) == ("optimal", 88, 682, 0)
    assert (answer["extra_cost"], answer["gradient_cost"]) == (1782, 1200 + 1782 + 3000.5)
    checked = json.loads(run(f"check t.json s.json {DISK} --json").stdout)
    assert all(answer[name] == value for name, value in checked.items())
    text = run(f"check t.json s.json {DISK}").stdout
    assert "1.1 s for recomputing, 0 ms for copying, 682 ms for the disk" in text
    assert "peak 88 MiB, for 11 checkpoints in all" in text

    assert json.loads(run(f"solve t.json -b 60MiB {DISK} --disk-bound 16MiB --json").stdout)["disk_bound"] == 16
    over = run(f"check t.json s.json {DISK} --disk-bound 80MiB")
    assert (over.exit_code, over.stdout.splitlines()[-1].split(None, 1)) == (
        1,
        ["fits", "no, 8 MiB over the disk's bound"],
    )
    assert "the tree's 'storage' has no 'disk'" in run("check t.json s.json").stderr


@pytest.mark.parametrize("command", ["check {} s.json", "actions {} s.json", "draw {} --scheme s.json --kind reversal"])
@pytest.mark.parametrize("tree", ["t.json", "gpt2"])
def test_a_scheme_with_a_disk_asks_for_the_same_disk(command, tree):
    run(f"solve {tree} -b 50% --disk 1000GB/s --solver dp --gap 0.5 -o s.json")
    refused = run(command.format(tree))
    assert refused.exit_code == 2
    assert "s.json: the scheme was solved with a disk" in refused.stderr
    assert "the same --disk options as solve" in refused.stderr
    assert run(f"{command.format(tree)} --disk 1000GB/s").exit_code == 0


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        ("-b 36MiB --disk-bound 88MiB", "yes, within the bound of 36 MiB and the disk's bound"),
        ("-b 35MiB --disk-bound 88MiB", "no, 1 MiB over the bound of 35 MiB"),
        ("-b 36MiB --disk-bound 80MiB", "no, 8 MiB over the disk's bound"),
        ("-b 35MiB --disk-bound 80MiB", "no, 1 MiB over the bound of 35 MiB and 8 MiB over the disk's bound"),
    ],
)
def test_check_gives_one_verdict_for_both_bounds(bounds, verdict):
    run(f"solve t.json -b 36MiB {DISK} --gap 0 -o s.json")
    result, fits = run(f"check t.json s.json {DISK} {bounds}"), verdict.startswith("yes")
    assert [line.split(None, 1)[1] for line in result.stdout.splitlines() if line.startswith("fits")] == [verdict]
    assert result.exit_code == (0 if fits else 1)
    assert json.loads(run(f"check t.json s.json {DISK} {bounds} --json").stdout)["fits"] is fits


def test_the_options_change_a_tree_s_own_storage():
    ctr.save(ctr.load("t.json").with_storage(copy=1, disk=1), "own.json")
    assert "least memory  36 MiB" in run("info own.json").stdout
    assert "up to 1 GiB" in run("info own.json --disk-bound 1GiB").stdout
    assert run("info own.json --no-disk --copy 0").stdout == run("info t.json").stdout


def test_a_scheme_carries_both_bounds():
    run(f"solve t.json -b 44MiB {DISK} --disk-bound 16MiB --solver dp --gap 0.5 -o s.json")
    scheme = ctr.load_scheme("s.json")
    assert (scheme.bound_bytes, scheme.disk_bound_bytes) == (44 * 2**20, 16 * 2**20)


def test_compare_adds_h_revolve_only_with_a_disk():
    solvers = [line.split()[0] for line in run(f"compare t.json -b 52MiB {DISK} --time-limit 0.3").stdout.splitlines()]
    assert "hrevolve" in solvers
    assert "hrevolve" not in run("compare t.json -b 52MiB --time-limit 0.3").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve thesis -b 250 --disk 500MB/s", "'500MB/s' is a rate, but the tree has no such units"),
        ("solve t.json -b 50 --disk -1", "field 'write': -1 is negative"),
        ("solve t.json -b 50 --disk-bound 1GB", "give its speed with --disk"),
        ("solve t.json -b 50 --disk 1 --no-disk", "either a disk or --no-disk"),
        ("solve t.json -b 50 --disk 1 --result-checkpoints", "result checkpoints cannot be used with a disk"),
        ("compare gpt2 -b 50% --disk 1 --tie name", "ties cannot be used with a disk"),
    ],
)
def test_bad_options_get_one_message(line, message):
    result = run(line)
    assert result.exit_code == 2
    assert message in result.stderr


def test_the_actions_as_csv_and_as_json_lines_end_at_the_solutions_cost(tmp_path):
    answer = json.loads(run(f"solve t.json -b 60MiB {DISK} -o s.json --json").stdout)
    run(f"actions t.json s.json {DISK} -o a.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert (max(line["memory"] for line in lines), lines[-1]["cost"]) == (answer["peak"], answer["cost"])
    assert any(line["kind"].startswith("write") for line in lines)
    rows = list(csv.DictReader(run(f"actions t.json s.json {DISK}").stdout.splitlines()))
    assert rows == [{name: "" if value is None else str(value) for name, value in line.items()} for line in lines]

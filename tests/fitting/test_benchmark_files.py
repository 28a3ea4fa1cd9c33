"""`files/sources/make.sh` has made these files with the tools themselves, but for JMH's."""

import json
from pathlib import Path

import numpy as np
import pytest

import fitting
from fitting.cli import main

FILES = Path(__file__).with_name("files")
SHELL = 'sh -c "sha1sum input; sleep 0.{n}; test {n} != 8"'
SIZES = {
    "pytest-benchmark": {
        "test_sort sort=sorted": [100, 400, 1600, 6400],
        "test_sort sort=heap": [100, 400, 1600, 6400],
        "test_sum[n{p}]": [1000, 10_000, 100_000],
    },
    "google": {
        "BM_linear": [100, 1000, 10_000, 100_000],
        "BM_square": [16, 64, 256],
        "BM_grid/real_time width=1": [100, 1000, 10_000],
        "BM_grid/real_time width=8": [100, 1000, 10_000],
    },
    "jmh": {name: [100, 200, 400] for name in ("linear", "square mode=avgt", "square mode=sample")},
}


def series(name, **options):
    return {key: group.training for key, group in fitting.read(FILES / name, **options).items() if not group.fault}


def document(name):
    return json.loads((FILES / name).read_text())


def read_document(content, folder, **options):
    (folder / "runs").write_text(json.dumps(content))
    return fitting.read(folder / "runs", **options)


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize("tool", SIZES)
def test_one_series_for_each_benchmark(tool, suffix):
    assert {name: np.unique(runs.sizes).tolist() for name, runs in series(f"{tool}.{suffix}").items()} == SIZES[tool]


@pytest.mark.parametrize("suffix", ["json", "csv"])
@pytest.mark.parametrize(("option", "field"), [(None, "median"), ("min", "min")])
def test_pytest_benchmark_gives_its_statistic(suffix, option, field):
    entries = document("pytest-benchmark.json")["benchmarks"]
    expected = [entry["stats"][field] for entry in entries if "heap" in entry["name"]]
    assert series(f"pytest-benchmark.{suffix}", time=option)["test_sort sort=heap"].times.tolist() == expected


def test_hyperfine_gives_single_runs_and_leaves_out_failures():
    results, groups = document("hyperfine.json")["results"], fitting.read(FILES / "hyperfine.json")
    assert list(groups) == ["sleep 0.0{n}", SHELL]
    assert groups["sleep 0.0{n}"].training.times.tolist() == [time for one in results[::2] for time in one["times"]]
    assert (set(groups[SHELL].training.sizes), groups[SHELL].skipped_lines) == ({1, 2, 4}, [8])
    assert series("hyperfine.csv")[SHELL].times.tolist() == [one["median"] for one in results[1::2]]


def test_a_size_in_a_name_may_have_a_suffix():
    assert set(series("hyperfine-names.json")["head -c {p} /dev/zero"].sizes) == {1e6, 1e7, 1e8}


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("sha{}sum f{}.bin", ["sha1sum f{p}.bin", "sha2sum f{p}.bin"]),
        ("python3.1{} sort.py {}", ["python3.11 sort.py {p}", "python3.12 sort.py {p}"]),
        ("mm{0}_{1}x{1}", ["mm1_{p}x{p}", "mm2_{p}x{p}"]),
    ],
)
def test_other_numbers_in_a_name_tell_series_apart(pattern, names, tmp_path):
    results = [{"command": pattern.format(k, n), "times": [k * n]} for k in (1, 2) for n in (10, 20, 40)]
    groups = read_document({"results": results}, tmp_path)
    assert list(groups) == names
    assert (groups[names[1]].training.times / groups[names[1]].training.sizes).tolist() == [2, 2, 2]


def test_google_benchmark_in_seconds_with_or_without_repetitions(tmp_path):
    entries = document("google.json")["benchmarks"]
    own = [entry for entry in entries if entry["name"].startswith("BM_square/")]
    single = [entry["real_time"] * 1e-6 for entry in own if entry["run_type"] == "iteration"]
    assert series("google.json")["BM_square"].times == pytest.approx(single)
    counts = [entry["iterations"] for entry in own if entry["run_type"] == "iteration"]
    assert series("google.json", time="iterations")["BM_square"].times.tolist() == counts
    aggregates = {"benchmarks": [entry for entry in own if entry["run_type"] == "aggregate"]}
    medians = [entry["cpu_time"] * 1e-6 for entry in own if entry["name"].endswith("_median")]
    assert read_document(aggregates, tmp_path, time="cpu_time")["BM_square"].training.times == pytest.approx(medians)


def test_another_parameter_may_be_the_size():
    assert set(series("google.csv", size="width")["BM_grid/real_time rows=100"].sizes) == {1, 8}
    with pytest.raises(fitting.InputError, match="did you mean 'width'"):
        series("google.json", size="widht")


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_jmh_gives_the_time_of_one_operation(suffix):
    found = series(f"jmh.{suffix}")
    assert found["linear"].times == pytest.approx(2e-9 * found["linear"].sizes, rel=0.011)
    assert found["square mode=sample"].times == pytest.approx([25e-6, 100e-6, 400e-6])


def test_the_command_needs_no_options_and_names_what_it_leaves_out(capsys):
    assert main([str(FILES / "pytest-benchmark.json")]) == 0
    out, err = capsys.readouterr()
    assert out.count("p is 'n', and t is 'time (s)'.") == 2
    assert "there is no size, in 'test_nothing'" in err

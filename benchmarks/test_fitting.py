"""How well and how fast `fitting` predicts. Run with -s for the tables, and see docs/performance.md."""

import csv
import time

import numpy as np
import pytest

import fitting
from tests.fitting.hard_series import JUDGING, hard_case
from tests.fitting.series import KINDS, case

PEERS = ("simanmo_auto", "simanmo_family_given", "extrap", "lin_log")
SUITABLE_FAMILY = {"polynomial": "pol-log", "flat": "pol-log", "exponential": "exp-pol", "factorial": "factorial"}
# Seeds below 2000 are for developing the rules, and these for judging them.
SEEDS = range(2000, 2500)


@pytest.fixture(scope="module")
def measured(runtimes):
    with (runtimes / "peers.csv").open(encoding="utf-8-sig") as peers:
        return [(row, fitting.read(runtimes / row["file"])[""]) for row in csv.DictReader(peers)]


def timed_fit(sizes, times):
    start = time.process_time()
    return fitting.fit(sizes, times), time.process_time() - start


def test_prediction_on_measured_files(measured, benchmark):
    def compare():
        for peer, group in measured:
            model, seconds = timed_fit(group.training.sizes, group.training.times)
            yield peer, model, seconds, fitting.validate(model, group.held_out.sizes, group.held_out.times)

    results = benchmark.pedantic(lambda: list(compare()), rounds=1, warmup_rounds=1)
    print(f"\n{'file':24}{'family':11}error  coverage  CPU s  {'  '.join(PEERS)}")
    for peer, model, seconds, held_out in results:
        others = "  ".join(f"{float(peer[name]):<{len(name)}.3f}" for name in PEERS)
        own = f"{model.family:11}{held_out.error:<7.3f}{held_out.coverage:<10.0%}{seconds:<7.2f}"
        print(f"{peer['file']:24}{own}{others}")
    errors, coverages, counts = np.array([(one.error, one.coverage, len(one.runs)) for *_, one in results]).T
    print(f"median error {np.median(errors):.3f}, worst {errors.max():.3f}")
    pooled = np.average(coverages, weights=counts)
    print(f"coverage {pooled:.0%} of {counts.sum():.0f} points, {coverages.mean():.0%} by file")
    assert np.median(errors) <= 0.077
    assert errors.max() <= 1


@pytest.mark.parametrize("seed", range(3))
def test_training_mape_is_no_worse_than_simanmo(measured, benchmark, seed):
    def ratio(peer, runs):
        model = fitting.fit(runs.sizes, runs.times, peer["family"], "mape", seed)
        return model.metrics["mape"] / float(peer["simanmo_train_mape"])

    found = benchmark.pedantic(
        lambda: {peer["file"]: ratio(peer, group.training) for peer, group in measured}, rounds=1
    )
    print(f"\nMAPE over SimAnMo's: {min(found.values()):.3f} to {max(found.values()):.3f}")
    assert not [name for name in found if found[name] > 1]


def test_prediction_on_synthetic_series(benchmark):
    def outcome(series):
        automatic = fitting.fit(series.sizes, series.times)
        told = fitting.fit(series.sizes, series.times, SUITABLE_FAMILY[series.kind], "mape")
        low, high = automatic.interval(series.held_sizes)
        errors = [np.abs(one.curve.log10(series.held_sizes) - np.log10(series.held_times)) for one in (automatic, told)]
        return *np.mean(errors, axis=1), np.mean((low <= series.held_times) & (series.held_times <= high))

    cases = [case(seed) for seed in SEEDS]
    outcomes = benchmark.pedantic(lambda: np.array([outcome(series) for series in cases]), rounds=1)
    print("\nkind         series  median  worst  coverage  | plain MAPE fit, told the family: median  worst")
    for kind in [*KINDS, "all"]:
        automatic, told, coverage = outcomes[[kind in (series.kind, "all") for series in cases]].T
        own = f"{kind:13}{len(told):<8}{np.median(automatic):<8.3f}{automatic.max():<7.2f}{coverage.mean():<10.1%}"
        print(f"{own}| {np.median(told):<8.3f}{told.max():.2f}")
    assert 0.85 <= coverage.mean() <= 0.95
    assert np.median(automatic) < np.median(told)


@pytest.mark.parametrize("kind", JUDGING)
def test_prediction_on_hard_series(benchmark, kind):
    def outcome(series):
        model = fitting.fit(series.sizes, series.times)
        low, high = model.interval(series.held_sizes)
        error = np.abs(model.curve.log10(series.held_sizes) - np.log10(series.held_times)).mean()
        return error, np.mean((low <= series.held_times) & (series.held_times <= high)), np.median(high / low)

    cases = [hard_case(JUDGING, kind, seed) for seed in SEEDS[:252]]
    errors, coverages, widths = benchmark.pedantic(lambda: np.array(list(map(outcome, cases))).T, rounds=1)
    count = len(JUDGING[kind])
    by_formula = " ".join(f"{coverages[(first - SEEDS[0]) % count :: count].mean():.0%}" for first in range(count))
    print(
        f"\n{kind}: median error {np.median(errors):.3f}, worst {errors.max():.2f}, high / low {np.median(widths):.2f}"
    )
    print(f"coverage {coverages.mean():.1%}, by formula {by_formula}")
    assert coverages.mean() >= 0.85


def test_cpu_time_of_ten_points(benchmark):
    cases = [series for series in map(case, SEEDS) if len(series.sizes) == 10]
    seconds = benchmark.pedantic(
        lambda: [timed_fit(series.sizes, series.times)[1] for series in cases], rounds=1, warmup_rounds=1
    )
    print(f"\nCPU seconds over {len(cases)} series: median {np.median(seconds):.3f}, most {max(seconds):.3f}")
    assert np.median(seconds) < 0.3

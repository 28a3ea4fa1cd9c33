"""Pictures of loops and stretches say what the written-out reversal does, and take no longer for more steps."""

import io
import random
import re
from collections import Counter

import pytest
from click.testing import CliRunner

import ctr
from ctr import plot
from ctr.cli import main
from ctr.model.replay import timeline
from ctr.model.replay.holders import holders_at_peak
from ctr.model.replay.machine import Kind
from ctr.model.replay.tally import most_snapshots, tally
from ctr.model.replay.timeline import Timeline
from ctr.model.scheme import parts
from ctr.model.scheme.choice import in_parts
from ctr.model.scheme.flat import as_flat
from ctr.model.scheme.unrolling import unroll, unrolled
from ctr.plot import loop_path, text_listing
from tests.ctr.plot.examples import artist, texts
from tests.figures import assert_legible
from tests.oracle import random_document

TIMES = "\N{MULTIPLICATION SIGN}"


def random_case(seed):
    """A tree with loops inside loops, under parts of every kind."""
    document, rng = random_document(seed, 5, names=3 * (seed % 2)), random.Random(seed)
    for call in document["calls"]:
        call.pop("fixed", None)
        call["tape"][0] += seed % 3
        call["cost"] = [rng.randint(0, 9) for _ in call["tape"]]
        call |= {"state": rng.choice([0, 5, 40]), "repeat": rng.choice([1, 1, 2, 5])} if "parent" in call else {}
    document["calls"][1]["repeat"] = 9
    tree = ctr.Tree.from_dict(document)

    def one(call, joint):
        inside = [loop(callee, tree.repeat[callee]) for callee in tree.callees[call]]
        if len(inside) > 1 and rng.random() < 0.5:
            inside[:2] = [parts.Checkpoint(parts.InSeries(tuple(inside[:2])))]
        split = parts.Call(call, parts.series(inside) if inside else None)
        return parts.Checkpoint(split) if joint else split

    def loop(call, count):
        kind = rng.choice(["times", "binomial", "restarts", "cut"] if count > 2 else ["times"])
        if kind == "times":
            return parts.times(one(call, rng.random() < 0.4), count)
        if kind == "binomial":
            return parts.binomial(one(call, False), count, rng.randint(1, 3))
        first = rng.randint(2, count - 1)
        before = parts.InSeries((loop(call, first - 1), loop(call, 1)))
        if kind == "restarts":
            return parts.Restarts(before, one(call, rng.random() < 0.3), count - first)
        return parts.InSeries((parts.Checkpoint(before), loop(call, count - first)))

    return tree, in_parts(one(0, False))


def time_loop(steps, snapshots, **top):
    calls = [
        {"id": "main", "tape": [1, 2, 1], "cost": 0},
        {"id": "init", "parent": "main", "tape": 5, "cost": 1, "checkpoint": 9},
        {"id": "step", "parent": "main", "tape": [3, 1], "cost": 1, "checkpoint": 7, "state": 7, "repeat": steps},
        {"id": "flux", "parent": "step", "tape": 20, "cost": 2, "checkpoint": 2},
    ]
    tree = ctr.Tree.from_dict({"calls": calls, **top})
    loop = parts.binomial(parts.Call(2, parts.Call(3)), steps, snapshots)
    return tree, ctr.Scheme.from_choice(tree, in_parts(parts.Call(0, parts.InSeries((parts.Call(1), loop)))))


def for_the_machine(tree, choice):
    return choice._replace(flat=as_flat(tree, choice))


@pytest.mark.parametrize("seed", range(60))
def test_the_fold_gives_the_timeline_of_the_stack_machine(monkeypatch, seed):
    monkeypatch.setattr(timeline, "MOST_WRITTEN_OUT", 0)
    tree, choice = random_case(seed)
    folded, logged = Timeline(tree, choice), Timeline(tree, for_the_machine(tree, choice))
    for name in "steps", "peak", "peak_step", "extra_cost":
        assert getattr(folded, name) == getattr(logged, name), name
    assert folded.instant(folded.peak_step)[:3] == logged.instant(logged.peak_step)[:3]
    for width in 1 + logged.steps // 300, 7 + logged.steps // 50:
        edges = [*range(0, logged.steps, width), logged.steps]
        assert folded.columns(edges) == logged.columns(edges)
    holders = holders_at_peak(tree, choice)
    assert holders == holders_at_peak(tree, for_the_machine(tree, choice))
    assert sum(sum(holder.sizes) for holder in holders) == logged.peak
    assert logged.peak == ctr.replay(tree, ctr.Scheme.from_choice(tree, choice)).peak


def figures(counts):
    """What a tally says, however it groups the copies."""
    kinds = [(counts.is_joint == joint) & ((counts.most > 0) == run) for joint in (0, 1) for run in (0, 1)]
    by_call = [[counts.copies(kind & (counts.call == call)) for kind in kinds] for call in range(len(counts.joint))]
    return by_call, counts.joint.tolist(), counts.stretches.tolist(), counts.recomputed.tolist()


@pytest.mark.parametrize("seed", range(40))
def test_the_fold_gives_the_tally_of_the_stack_machine(seed):
    tree, choice = random_case(seed)
    counts = tally(tree, choice)
    assert figures(counts) == figures(tally(tree, for_the_machine(tree, choice)))
    assert sum(counts.recomputed) == ctr.replay(tree, ctr.Scheme.from_choice(tree, choice)).extra_cost


def test_the_tally_of_a_binomial_loop_is_that_of_its_cuts():
    for steps in range(2, 60):
        for snapshots in range(1, 6):
            tree, scheme = time_loop(steps, snapshots)
            choice = scheme.to_choice(tree)
            assert figures(tally(tree, choice)) == figures(tally(tree, for_the_machine(tree, choice)))
            assert most_snapshots(tree, choice) == min(snapshots, steps - 1)


def test_revolve_joins_the_baselines_of_the_frontier_and_only_it_takes_a_long_loop():
    def legend(steps, **settings):
        found = ctr.frontier(time_loop(steps, 1)[0], time_limit=0, **settings)
        figure = plot.frontier(found)
        return {line.get_label() for line in figure.axes[0].lines} & {"LMD", "Revolve"}

    assert (legend(8), legend(8, stretches=False), legend(10**6)) == ({"LMD", "Revolve"}, {"LMD"}, {"Revolve"})


def test_commands_say_what_a_scheme_does_to_a_loop(tmp_path, monkeypatch):
    def run(line):
        return " ".join(CliRunner().invoke(main, line.split(), catch_exceptions=False).stdout.split())

    monkeypatch.chdir(tmp_path)
    tree, scheme = time_loop(10, 3)
    ctr.save(tree, "t.json")
    ctr.save_scheme(scheme, "s.json")
    said = "joint 6 calls: step x 6 stretches 3, with up to 3 snapshots at once; step runs up to 3 times"
    assert said in run("check t.json s.json")
    assert said in run("solve t.json -b 54 --solver revolve")
    assert "loops step x 10" in run("info t.json")
    assert "filled by 20 tape of flux, 7 snapshots of step" in run("solve t.json -b 1")
    assert "fits no" in run("check t.json s.json -b min")
    assert "fits yes" in run("check t.json s.json -b min --no-stretches")
    ctr.save(ctr.Tree.from_dict({"calls": [call | {"state": None} for call in tree.to_dict()["calls"]]}), "n.json")
    assert "give step a state" in run("solve n.json -b 1")


def test_pages_show_the_loop(tmp_path):
    solution = ctr.solve(time_loop(10, 3)[0], 54, "revolve")
    plot.report(solution, tmp_path / "page.html", time_limit=0)
    for page in (tmp_path / "page.html").read_text(), solution._repr_html_():
        assert 'alt="Reversal of the loop.' in page


def visits_on(path):
    """What is done to which step at each time."""
    visits = {time + i: (Kind.RUN, step + i) for time, step, length in path.sweeps for i in range(length)}
    for recorded, interpreted, step, length in path.taped:
        visits |= {recorded + i: (Kind.RECORD, step + i) for i in range(length)}
        visits |= {interpreted + i: (Kind.REVERSE, step + length - 1 - i) for i in range(length)}
    return visits


@pytest.mark.parametrize("seed", range(40))
def test_the_diagram_follows_the_actions(monkeypatch, seed):
    tree, choice = random_case(seed)
    flat = unrolled(tree)[0]
    steps = {flat.ids[callee]: step for step, callee in enumerate(flat.callees[0])}
    expected, stored = [], set()
    for kind, call, segment, _, _ in ctr.actions(tree, ctr.Scheme.from_choice(tree, choice)):
        if call in steps and kind in (Kind.RUN, Kind.RECORD, Kind.REVERSE) and not segment:
            expected.append((kind, steps[call]))
        elif call in steps and kind in (Kind.RESTORE_STATE, Kind.RESTORE_ARGUMENTS):
            stored.add((len(expected), steps[call]))
    loop = choice.parts.inside
    path = loop_path.trace(loop, hold=False)
    assert (visits_on(path), path.duration) == (dict(enumerate(expected)), len(expected))
    assert {(until, step) for _, until, step in path.snapshots + path.checkpoints} == stored

    monkeypatch.setattr(loop_path, "MOST_EXACT", 0)
    monkeypatch.setattr(loop_path, "SAMPLES", 4)
    sampled = loop_path.trace(loop, hold=False)
    assert set(sampled.sweeps) <= set(path.sweeps)
    assert set(sampled.taped) <= set(path.taped)
    assert set(sampled.progress) <= set(path.progress)


def totals(listing):
    """How often each line's name and mode come, with the counts of the lines around it."""
    found, repeats = Counter(), [1]
    for indent, block, name, mode, times in re.findall(
        r"(?m)^( *)\|_ (?:(\d+) times|(.*) \((\w+).*\)(?: x (\d+))?)$", listing
    ):
        level = len(indent) // 3
        repeats[level + 1 :] = [repeats[level] * int(block or times or 1)]
        found["stretch" if name.startswith("stretch of") else "call", mode] += repeats[-1]
    return found


@pytest.mark.parametrize("seed", range(12))
def test_a_listing_loses_no_call_and_no_stretch(monkeypatch, seed):
    monkeypatch.setattr(text_listing, "MOST_SPELT_OUT", 0)
    monkeypatch.setattr(text_listing, "MOST_LINES", 10**6)
    tree, choice = random_case(seed)
    flat, flat_choice = unroll(tree, choice)
    for each, its_choice in (tree, choice), (flat, flat_choice):
        found = totals(plot.listing(each, ctr.Scheme.from_choice(each, its_choice)))
        assert found["call", "RECORD"] == found["call", "INTERPRET"] == len(flat)
        assert found["call", "STORE_ARGUMENTS"] == len(flat_choice.joint)
        assert found["stretch", "STORE_STATE"] == found["stretch", "RESTORE_STATE"] == len(flat_choice.stretches)


def test_a_short_loop_is_listed_copy_by_copy():
    lines = plot.listing(*time_loop(3, 1)).splitlines()
    assert lines[2:5] == [
        "   |_ step[0] to step[1] (STORE_STATE)",
        "   |_ step[0] to step[1] (RUN_ONLY)",
        "      |_ step[0] (RUN_ONLY)",
    ]


@pytest.mark.parametrize("snapshots", [1, 12])
def test_a_billion_steps_are_drawn_without_writing_them_out(snapshots):
    tree, scheme = time_loop(10**9, snapshots)
    peak = ctr.replay(tree, scheme).peak
    memory = plot.memory(tree, scheme)
    assert artist(memory, "tape").get_data().values.max() == artist(memory, "peak").get_ydata()[0] == peak
    assert len(artist(plot.reversal(tree, scheme), "run only").get_segments()) < 10 * loop_path.SAMPLES
    assert len(plot.listing(tree, scheme).splitlines()) <= text_listing.MOST_LINES
    assert f"step {TIMES} 1,000,000,000" in texts(plot.tree(tree, scheme))


def test_the_outlines_count_every_copy():
    tree, scheme = time_loop(1000, 999)
    shown = set(texts(plot.tree(tree, scheme, rows=3)))
    assert {f"{TIMES} 1,000 and 1,000 below", "24,009", "24,000", "999 of 2,000"} <= shown
    assert "999 of 2,002 calls joint" in plot.memory(tree, scheme).get_label()
    assert {"999", "2,997"} <= set(texts(plot.reversal(tree, scheme, by_call=True)))


def test_the_diagram_numbers_steps_as_their_copies_and_is_legible_in_one_column():
    figure = plot.reversal(*time_loop(40, 3), width=3.5)
    assert min(line[0, 1] for line in artist(figure, "snapshot").get_segments()) == 0
    assert len(artist(figure, "interpret").get_segments()) == 41
    assert_legible(figure)


def test_a_stretch_is_drawn_as_a_joint_call_around_its_calls():
    leaves = [{"id": name, "parent": "f", "tape": 9, "checkpoint": 1, "cost": 2, "state": 33} for name in "abc"]
    tree = ctr.Tree.from_dict({"calls": [{"id": "f", "tape": [1, 4, 1, 1], "cost": [1, 5, 0, 0]}, *leaves]})
    scheme = ctr.Scheme(stretches=[["a", "b"]])
    assert {"a to b", "stretch; cost 5", "33"} <= set(texts(plot.tree(tree, scheme)))
    assert texts(plot.reversal(tree, scheme, by_call=True)).count("a to b") == 2
    assert {"snapshot for a", "peak 45, in f"} <= set(texts(plot.memory(tree, scheme)))


def test_the_loop_can_be_chosen():
    tree, scheme = time_loop(40, 3)
    assert "The 41 calls of main" in plot.reversal(tree, scheme).get_label()
    assert "1 call of step" in plot.reversal(tree, scheme, loop="flux").get_label()
    for call, message in ("main", "the root"), ("flax", "no call"):
        with pytest.raises(ctr.InputError, match=message):
            plot.reversal(tree, scheme, loop=call)


def test_the_legend_stays_in_the_picture_when_jupyter_crops_it():
    figure, places = plot.reversal(*time_loop(10, 3)), []
    legend, draw = figure.legends[0], figure.legends[0].draw
    legend.draw = lambda renderer: places.append(legend.get_window_extent().x1 / figure.bbox.x1) or draw(renderer)
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")
    assert 0.9 < places[-1] <= 1

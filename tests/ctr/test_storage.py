"""Copies and a disk in the model: the replay in both forms, the actions, and the files."""

import json
import pickle
import random
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import ctr
from ctr.model.replay import timeline
from ctr.model.replay.fold import measure_parts
from ctr.model.replay.holders import holders_at_peak
from ctr.model.replay.tally import tally
from ctr.model.replay.timeline import Timeline
from ctr.model.scheme import entries
from ctr.model.scheme.choice import in_parts
from ctr.model.scheme.flat import as_choice, as_flat
from ctr.model.scheme.parts import Binomial, Call, Checkpoint, InSeries, Part, Restarts, Times, Written
from ctr.model.storage import DISK, MEMORY
from tests import storage_oracle as oracle
from tests import stretch_oracle
from tests.ctr.test_loops import random_parts
from tests.oracle import exact
from tests.support import in_two_parts

UNITS = {"units": {"memory": "MiB", "cost": "ms"}}


def partly_on_disk(tree, part: Part, rng):
    def moved(part):
        match part:
            case Call(call, inside) if call >= 0:
                spilled = frozenset(number for number in range(len(tree.tape[call])) if rng.random() < 0.4)
                return Call(call, inside and moved(inside), False, spilled)
            case Checkpoint(inside):
                return Checkpoint(moved(inside), rng.choice([MEMORY, DISK]))
            case InSeries(parts):
                return InSeries(tuple(map(moved, parts)))
            case Times(unit) | Binomial(unit):
                return replace(part, unit=moved(unit))
            case Restarts(after, unit, count):
                return Restarts(moved(after), moved(unit), count)
            case Written(palette, way, stretches):
                on_disk = [number for number in range(len(stretches)) if rng.random() < 0.5]
                return Written(tuple(map(moved, palette)), way, stretches, on_disk)
        return part

    return moved(part) if tree.storage.has_disk else part


def random_case(seed):
    numbers, rng = ["small", "bytes", "decimal", "zeros"][seed % 4], random.Random(seed)
    repeats = (1,) if seed % 7 == 0 else (1, 1, 2, 3, 6, 12)
    document = oracle.random_storage(
        seed, stretch_oracle.random_document(seed, 4 + (seed % 7 == 0) * 3, numbers, repeats)
    )
    tree = ctr.Tree.from_dict(document)
    return document, tree, partly_on_disk(tree, random_parts(tree, rng), rng)


@pytest.mark.parametrize("seeds", in_two_parts(range(600), 9))
def test_the_fold_the_machine_and_the_actions_agree_with_the_definition(seeds, monkeypatch):
    for seed in seeds:
        document, tree, root = random_case(seed)
        monkeypatch.setattr(entries, "MOST_NAMED", 1000 * (seed % 3))
        choice = as_choice(tree, root)
        stored = ctr.Scheme.from_choice(tree, choice._replace(parts=root) if tree.has_loops else choice)
        scheme = ctr.Scheme.from_dict(json.loads(json.dumps(stored.to_dict())))
        replay, actions = ctr.replay(tree, scheme), list(ctr.actions(tree, scheme))
        assert scheme == stored
        assert replay == ctr.replay(*ctr.unroll(tree, scheme)), seed
        figures = replay.peak, replay.cost, replay.disk_peak
        assert tuple(map(exact, figures)) == oracle.replay_scheme(document, tree, scheme), seed
        assert figures[:2] == (max(a.memory for a in actions), actions[-1].cost), seed
        peak, _, disk_peak = measure_parts(tree, root)
        assert (tree.as_memory(peak), tree.as_memory(disk_peak)) == (replay.peak, replay.disk_peak), seed

        free = ctr.replay(tree.with_storage(0, 0).with_storage(disk={"latency": 0}), scheme)
        assert exact(replay.cost) - exact(replay.copy_cost) - exact(replay.disk_cost) == exact(free.cost), seed


def test_the_timeline_and_the_tally_are_the_same_from_parts_and_from_the_machine(monkeypatch):
    monkeypatch.setattr(timeline, "MOST_WRITTEN_OUT", 0)
    for seed in range(80):
        _, tree, root = random_case(seed)
        folded = as_choice(tree, root)
        peak, extra, disk_peak = measure_parts(tree, root)
        written = folded._replace(flat=as_flat(tree, folded))
        lines = [Timeline(tree, choice) for choice in (folded, written)]
        for line in lines:
            assert (line.peak, line.extra_cost, line.columns([0, line.steps])[0].disk) == (peak, extra, disk_peak), seed
        assert lines[0].columns([*range(lines[0].steps + 1)]) == lines[1].columns([*range(lines[1].steps + 1)]), seed
        counts = [tally(tree, choice) for choice in (folded, written)]
        for name in "written", "spilled", "recomputed":
            assert np.array_equal(*(getattr(each, name) for each in counts)), (seed, name)
        for choice in folded, written:
            assert sum(sum(holder.sizes) for holder in holders_at_peak(tree, choice)) == peak, seed


@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.slow
def test_the_closed_form_of_a_binomial_part_counts_every_copy(hold):
    for steps in range(2, 40):
        document = stretch_oracle.loop(steps, 11, 1000, hold=hold, checkpoint=1, cost=10**6)
        tree = ctr.Tree.from_dict(document).with_storage(copy=1, disk=7)
        for snapshots in range(1, min(steps, 6)):
            for whole in (part := Binomial(Call(1), steps, snapshots), Checkpoint(part), Checkpoint(part, DISK)):
                scheme = ctr.Scheme.from_choice(tree, in_parts(Call(0, whole)))
                assert ctr.replay(tree, scheme) == ctr.replay(*ctr.unroll(tree, scheme)), (steps, snapshots)


def test_a_snapshot_is_written_once_and_read_twice():
    tree = ctr.Tree.from_dict(stretch_oracle.loop(3, 9, 2, 100)).with_storage(
        disk={"write": 5, "read": 3, "latency": 1}
    )
    flat, _ = ctr.unroll(tree)
    chosen = {"joint": ["step[0]"], "stretches": [["step[0]", "step[1]"]]}
    actions = list(ctr.actions(flat, ctr.Scheme(**chosen, disk=chosen)))
    paid = [(after.kind, after.cost - before.cost) for before, after in pairwise(actions)]
    assert [each for each in paid if each[0].startswith(("write", "read"))] == [
        ("write state", 11),
        ("read state", 7),
        ("write arguments", 0),
        ("read arguments", 7),
    ]
    assert max(a.memory for a in actions) == 9


@pytest.mark.parametrize("suffix", [".json", ".csv", ".tsv"])
def test_a_tree_keeps_its_storage_in_every_form(suffix, tmp_path):
    for seed in range(16):
        document, tree, _ = random_case(seed)
        tree = ctr.Tree.from_dict(document | {"adjoint_cost": 2.5})
        ctr.save(tree, tmp_path / f"tree{suffix}")
        copies = ctr.load(tmp_path / f"tree{suffix}"), ctr.Tree.from_networkx(tree.to_networkx())
        assert tree == copies[0] == copies[1] == pickle.loads(pickle.dumps(tree))
        assert tree.to_dict()["format"] == "ctr-tree/3"
        del document["storage"]
        assert tree.with_storage(0, False).fingerprint == ctr.Tree.from_dict(document).fingerprint != tree.fingerprint


def test_rates_times_and_sizes_are_turned_into_the_tree_s_units():
    disk = {"write": "500MiB/s", "read": "3 GB/s", "latency": "250us", "bound": "2GiB"}
    tree = ctr.Tree.from_dict(stretch_oracle.loop(3, 9, 2) | UNITS | {"storage": {"copy": "8GiB/s", "disk": disk}})
    expected = {"copy": 0.1221, "disk": {"write": 2, "read": 0.3495, "latency": 0.25, "bound": 2048}}
    assert tree.to_dict()["storage"] == expected
    assert tree.with_storage(disk={"bound": 7}).to_dict()["storage"]["disk"] == expected["disk"] | {"bound": 7}


def test_a_spreadsheet_may_give_prices_with_decimal_commas_and_units(tmp_path):
    header = "id;parent;tape;checkpoint;cost;memory_unit;cost_unit;Copy;Disk write;disk_read"
    (tmp_path / "tree.csv").write_text(f"{header}\nmain;;1 1;;1;MiB;ms;0,25;0,5 GiB/s;3\nstep;main;4;1;2;;;;;\n")
    assert ctr.load(tmp_path / "tree.csv").to_dict()["storage"] == {"copy": 0.25, "disk": {"write": 1.953, "read": 3}}


@pytest.mark.parametrize(
    ("units", "storage", "message"),
    [
        ({}, {"copy": -1}, "field 'storage': field 'copy': -1 is negative"),
        ({}, {"disk": {"write": 1, "read": -2}}, "field 'disk': field 'read': -2 is negative"),
        ({}, {"disk": {"read": 1}}, "field 'disk': field 'write': it is missing"),
        (
            {},
            {"disk": {"write": "500MB/s", "read": 1}},
            "field 'write': '500MB/s' is a rate, but the tree has no such units",
        ),
        ({}, {"disk": {"write": 1, "read": 1, "bound": "1GB"}}, "field 'bound': '1GB' is a size, but"),
        ({}, {"disk": {"write": 1, "read": 1, "latncy": 1}}, "latency"),
        ({}, {"disk": 3}, "field 'disk': it must look like"),
        ({}, [1], "field 'storage': it must look like"),
        (UNITS, {"copy": "0MB/s"}, "field 'copy': '0MB/s' is not a number, or a rate above 0"),
        (UNITS, {"copy": "500MB"}, "field 'copy': '500MB' is not a number, or a rate"),
        (UNITS, {"copy": True}, "field 'copy': True is not a number"),
        (
            UNITS,
            {"disk": {"write": 1, "read": 1, "latency": "5MB"}},
            "field 'latency': '5MB' is not a number, or a time",
        ),
    ],
)
def test_bad_storage_is_refused_by_its_field(units, storage, message, tmp_path):
    (tmp_path / "tree.json").write_text(json.dumps(stretch_oracle.loop(3, 9, 2) | units | {"storage": storage}))
    with pytest.raises(ctr.InputError, match=re.escape(message)):
        ctr.load(tmp_path / "tree.json")


@pytest.mark.parametrize(
    ("scheme", "has_disk", "message"),
    [
        (
            {"joint": ["h"], "disk": {"joint": ["h"]}},
            False,
            "call 'h', field 'disk': the scheme puts it on a disk, but",
        ),
        ({"joint": [], "disk": {"tape": [["g", 1]]}}, False, "the tree's 'storage' has no 'disk'"),
        ({"parts": [{"call": None, "tape_on_disk": [0]}]}, False, "the tree's 'storage' has no 'disk'"),
        ({"parts": [{"call": None, "joint": True, "disk": True}, {"call": None, "inside": 0}]}, False, "has no 'disk'"),
        ({"joint": [], "disk": {"joint": ["h"]}}, True, "call 'h', field 'disk': it is not joint"),
        ({"joint": [], "disk": {"tape": [["h", 1]]}}, True, "it has 1 tape segment(s), so none has the number 1"),
        ({"joint": [], "disk": {"stretches": [["h", "i"]]}}, True, "is not among the 'stretches'"),
        (
            {"joint": [], "disk": {"tape": ["h"]}},
            True,
            "field 'tape': it must be a list of [call, number of the segment]",
        ),
        ({"joint": [], "disk": ["h"]}, True, "field 'disk': it must be an object"),
        ({"parts": [{"call": None, "disk": True}]}, True, "only a joint call has a checkpoint"),
    ],
)
def test_a_scheme_that_misuses_the_disk_is_refused(scheme, has_disk, message):
    tree = ctr.load("thesis").with_storage(disk=1 if has_disk else None)
    with pytest.raises(ctr.InputError, match=re.escape(message)):
        ctr.replay(tree, ctr.Scheme.from_dict(scheme))


def test_prices_beyond_64_bits_are_exact():
    tree = ctr.Tree.from_dict(stretch_oracle.loop(40_000, 10**9 + 1, 5)).with_storage(disk=10**12 + 1)
    flat, _ = ctr.unroll(tree)
    scheme = ctr.Scheme(disk={"tape": [[label, 0] for label in flat.ids[1:]]})
    assert ctr.replay(flat, scheme).disk_cost == 2 * 40_000 * (10**9 + 1) * (10**12 + 1)

import re

import pytest

import ctr
from ctr import plot
from tests.ctr.plot.examples import chain, fan, profiled, random_case


def test_figure_1_of_the_thesis():
    assert plot.listing(fan(["g"])) == "|_ root (RECORD)\n   |_ g (RECORD)\n|_ root (INTERPRET)\n   |_ g (INTERPRET)\n"


def test_a_joint_call_is_run_and_later_recorded():
    assert plot.listing(fan(["g"]), ctr.Scheme(["g"])).splitlines() == [
        "|_ root (RECORD)",
        "   |_ g (STORE_ARGUMENTS)",
        "   |_ g (RUN_ONLY)",
        "|_ root (INTERPRET)",
        "   |_ g (RESTORE_ARGUMENTS)",
        "   |_ g (RECORD)",
        "   |_ g (INTERPRET)",
    ]


def test_repeated_calls_are_counted():
    lines = plot.listing(profiled("gpt2"), ctr.Scheme(["transformer.h.0", "transformer.h.1"])).splitlines()
    assert lines[4:7] == [
        "      |_ GPT2Block (STORE_ARGUMENTS) x 2",
        "      |_ GPT2Block (RUN_ONLY, with 11 below) x 2",
        "      |_ GPT2Block (RECORD) x 10",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_folding_loses_no_call(seed):
    tree, scheme = random_case(seed, calls=80)
    totals, repeats = dict.fromkeys(["RECORD", "INTERPRET", "STORE_ARGUMENTS"], 0), [1]
    for indent, mode, times in re.findall(r"(?m)^( *)\|_ .* \((\w+).*\)(?: x (\d+))?$", plot.listing(tree, scheme)):
        level = len(indent) // 3
        repeats[level + 1 :] = [repeats[level] * int(times or 1)]
        if mode in totals:
            totals[mode] += repeats[-1]
    assert list(totals.values()) == [len(tree), len(tree), len(scheme.joint)]


def test_a_chain_takes_linear_space():
    tree = chain(2000)
    text = plot.listing(tree, ctr.Scheme(tree.ids[1:]))
    assert len(text) < 1000 * len(tree)
    assert text.endswith("[depth 1,999] |_ 1999 (INTERPRET)\n")


def test_a_label_cannot_drive_the_terminal():
    assert "a\\x1b[2J\\nb (RECORD)" in plot.listing(fan(["a\x1b[2J\nb"]))

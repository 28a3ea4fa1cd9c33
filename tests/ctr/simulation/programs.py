"""Running `programs.cpp`."""

import json
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import ctr
from tests.ctr.simulation.native import predicted_runs

HERE = Path(__file__).parent
FIELDS_AT_WORK = 6
"""The controls, the program's variables, and working copies of what is being reversed. No bound counts those."""


class Programs:
    def __init__(self, binary, tool):
        self.binary, self.folder, self.tool = binary, binary.parent, tool
        self.trees, self.schemes = {}, {}
        self.scale = 1 if tool == "CoDiPack" else 4
        """About how much larger its tapes are than CoDiPack's."""

    def start(self, name, *arguments, variant=""):
        command = [self.binary, name, str(variant), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    def output(self, name, *arguments, variant=""):
        """One for each gradient. Any that passes its bound must say so."""
        finished = self.start(name, *arguments, variant=variant)
        assert finished.returncode == 0, finished.stderr
        self.warning = finished.stderr
        return list(map(json.loads, finished.stdout.splitlines()))

    def error(self, name, *arguments, variant=""):
        finished = self.start(name, *arguments, variant=variant)
        assert finished.returncode == 1
        return finished.stderr

    def gradients(self, name, *arguments, variant=""):
        """A program's first and second, which are those of one tape."""
        [taped], both = self.output(name, "tape", variant=variant), self.output(name, *arguments, variant=variant)
        scale = max(map(abs, taped["gradient"]))
        assert scale
        for found in both:
            assert found["value"] == taped["value"]
            assert found["gradient"] == pytest.approx(taped["gradient"], rel=1e-9, abs=1e-13 * scale)
            found["reruns"] = {routine: found["runs"][routine] - runs for routine, runs in taped["runs"].items()}
        return both

    def needed(self, name, variant=""):
        return int(re.search(r"the program needs (\d+) bytes", self.error(name, "within", 1, variant=variant))[1])

    def tree(self, name, variant=""):
        if (name, variant) not in self.trees:
            self.output(name, "profile", self.folder / "tree.json", variant=variant)
            self.trees[name, variant] = ctr.load(self.folder / "tree.json")
        return self.trees[name, variant]

    def scheme(self, name, bound, variant="", gap=0.5):
        if (key := (name, bound, variant, gap)) not in self.schemes:
            self.schemes[key] = ctr.solve(self.tree(name, variant), bound, gap=gap, time_limit=2).scheme
        return self.schemes[key]

    def saved(self, scheme):
        ctr.save_scheme(scheme, self.folder / "scheme.json")
        return self.folder / "scheme.json"

    def assert_obeys(self, name, tree, scheme, at_work=FIELDS_AT_WORK):
        """Without a bound, as the first releases stored it, a scheme is followed to the letter."""
        peak = ctr.replay(tree, scheme).peak
        predicted, at_least_once = predicted_runs(tree, scheme), predicted_runs(tree, ctr.Scheme())
        for found in self.gradients(name, "run", self.saved(replace(scheme, bound_bytes=None))):
            assert found["peak"] >= 0.85 * peak
            assert found["metered"] <= peak + at_work * found["field"]
            assert found["reruns"] == {name: predicted[name] - at_least_once[name] for name in found["reruns"]}

    def assert_keeps(self, bound, name, *arguments, variant=""):
        both = self.gradients(name, *arguments, variant=variant)
        assert not self.warning
        for found in both:
            assert found["peak"] <= bound
            assert found["metered"] <= bound + FIELDS_AT_WORK * found["field"]
        return both

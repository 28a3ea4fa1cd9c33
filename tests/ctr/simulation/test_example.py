"""The manual's three commands on `examples/burgers.cpp`, and its gradient at five bounds."""

import os
import re
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ctr
from tests.ctr.simulation.native import BOUNDS, burgers_output, codipack, predicted_runs
from tests.support import ROOT

pytestmark = pytest.mark.slow
ADDRESS_SPACE = 120 * 2**20
"""Less than half of the whole tape."""


def burgers(folder, *arguments, limit=ADDRESS_SPACE):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

    command = [folder / "burgers", *arguments]
    return subprocess.run(command, cwd=folder, preexec_fn=limit and set_limit, capture_output=True, text=True)


def shell(commands, folder):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)}
    return subprocess.check_output(["bash", "-ec", commands], cwd=folder, env=environment, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """As the manual's commands leave it."""
    codipack()
    folder = tmp_path_factory.mktemp("example")
    shutil.copytree(ROOT / "examples", folder / "examples")
    [commands] = re.findall(r"```console\n(c\+\+ .*?)```", (ROOT / "docs" / "programs.md").read_text(), re.DOTALL)
    printed = shell(commands, folder)
    (folder / "printed.txt").write_text(printed[printed.index("objective") :])
    return folder


@pytest.fixture(scope="module")
def taped(folder):
    return burgers_output(burgers(folder, "tape", limit=None).stdout)


def test_the_first_program_of_the_manual_gives_its_gradient(tmp_path):
    def objective(first):
        u, energy = np.append(first, np.zeros(499)), 0
        for _ in range(2000):
            u = u + np.diff(0.1 * np.sin(np.diff(u)), prepend=0, append=0)
            energy += u[0] ** 2
        return energy

    codipack()
    page = (ROOT / "docs" / "programs.md").read_text()
    source, commands = (re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("cpp", "console"))
    (tmp_path / "heat.cpp").write_text(source)
    value, derivative, peak = map(float, shell(commands, tmp_path).split())
    expected = objective(1), (objective(1 + 1e-6) - objective(1 - 1e-6)) / 2e-6
    assert (value, derivative) == pytest.approx(expected, rel=1e-5)
    assert 0 < peak <= 2 * 2**20


def test_three_commands_give_the_gradient(folder, taped):
    printed = burgers_output((folder / "printed.txt").read_text())
    assert printed["gradient"] == pytest.approx(taped["gradient"], rel=1e-10)
    assert printed["peak"] <= 2 * 2**20 < taped["peak"] / 100


def test_a_profile_needs_no_room_for_the_tape_and_measures_it_as_codipack_does(folder, taped):
    assert "bad_alloc" in burgers(folder, "tape").stderr
    assert burgers(folder, "profile", "limited.json").returncode == 0
    tree = ctr.load(folder / "limited.json")
    assert 0 <= ctr.replay(tree, ctr.Scheme()).peak - taped["peak"] < 4096  # The loop's own entries on the stack.
    assert [call["repeat"] for call in tree.to_dict()["calls"] if "repeat" in call] == [2000]


@pytest.mark.parametrize("bound", BOUNDS)
def test_the_gradient_the_peak_and_the_runs_at_a_bound(folder, taped, bound):
    tree = ctr.load(folder / "tree.json")
    solution = ctr.solve(tree, bound, gap=0.005)
    ctr.save_scheme(solution.scheme, folder / "scheme.json")
    found = burgers_output(burgers(folder, "run", "scheme.json", limit=ADDRESS_SPACE + solution.bound).stdout)
    assert found["objective"] == taped["objective"]
    assert found["gradient"] == pytest.approx(taped["gradient"], rel=1e-10)
    assert found["gradient"][::16] == pytest.approx(differences(folder), rel=1e-5)
    assert 0.9 * solution.peak <= found["peak"] <= solution.peak <= solution.bound
    predicted = predicted_runs(tree, solution.scheme)
    names = "time step", "stage", "convection", "diffusion"
    # Where the scheme tapes steps between two stretches, the header runs a few of them again to pay for the links.
    assert found["runs"] == pytest.approx({name: predicted[name] for name in names}, rel=0.005)


def differences(folder):
    return burgers_output(burgers(folder, "differences").stdout)["gradient"]

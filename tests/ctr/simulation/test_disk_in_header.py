"""The C++ header with a disk."""

import json
import resource
import signal
import subprocess
from dataclasses import replace

import pytest

import ctr
from tests.ctr.simulation.native import predicted_runs

pytestmark = pytest.mark.slow
LAYERS = 8 * 100 * (90 + 1 + 100)
"""The bytes that change in the program `layered`."""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DISK_FOLDER", str(tmp_path))
    yield tmp_path
    assert not list(tmp_path.iterdir())


def profiled(programs, name):
    programs.output(name, "profile", programs.folder / "with disk.json")
    return ctr.load(programs.folder / "with disk.json")


def priced(tree, price, most=None):
    """Writing and reading the whole tape would each take so many runs. It leaves nothing to the machine's speed."""
    whole = ctr.replay(tree, ctr.Scheme())
    rate = float(f"{price * whole.cost / whole.peak:.3g}")
    return tree.with_storage(copy=0, disk={"write": rate, "read": rate, "latency": 0, "bound": most})


@pytest.mark.parametrize("name", ["nested", "unequal", "varying", "layered"])
@pytest.mark.parametrize(("price", "slots"), [(0.05, None), (2, None), (2, 3)])
def test_a_scheme_with_a_disk_is_obeyed_and_keeps_both_bounds(programs, folder, name, price, slots):
    tree = profiled(programs, name)
    state = max(call.get("state", 0) for call in tree.to_dict()["calls"])
    bound = ctr.solve(tree, "min", disk=False, gap=1, time_limit=1).bound + state
    solution = ctr.solve(priced(tree, price, slots and slots * state), bound, gap=0.1, time_limit=1)
    assert solution.disk_peak or slots
    predicted, once = predicted_runs(solution.tree, solution.scheme), predicted_runs(tree, ctr.Scheme())
    for found in programs.gradients(name, "run", programs.saved(replace(solution.scheme, bound_bytes=None))):
        assert all(found["reruns"][each] == predicted[each] - once[each] for each in found["reruns"].keys() & once)
        assert found["disk"] <= solution.disk_peak
    for found in programs.gradients(name, "run", programs.saved(solution.scheme)):
        assert found["peak"] <= bound
        assert found["disk"] <= (slots * state if slots else float("inf"))


@pytest.mark.parametrize("form", ["lists", "parts"])
def test_tape_goes_to_the_disk_where_the_adapter_can_write_it(programs, folder, form):
    tree = profiled(programs, name := "unequal" if form == "lists" else "adaptive")
    bound = ctr.solve(tree, "min", disk=False, gap=1, time_limit=1).bound * 2
    solution = ctr.solve(priced(tree, 0), bound)
    assert solution.extra_cost == 0
    assert ("parts" in json.loads(programs.saved(solution.scheme).read_text())) == (form == "parts")
    for found in programs.assert_keeps(bound, name, "run", programs.saved(solution.scheme)):
        assert any(found["reruns"].values()) == (programs.tool != "CoDiPack")
        assert found["disk"] > 2 * bound or programs.tool != "CoDiPack"


def test_every_place_of_a_checkpoint_within_another(programs, folder):
    step, tree = "time@0/step@{}".format, profiled(programs, "unequal")
    stretches = [[step(0), step(11)], [step(0), step(5)], [step(0), step(2)], [step(6), step(8)]]
    for places in range(32):
        disk = {"stretches": [each for bit, each in enumerate(stretches) if places >> bit & 1]}
        disk["joint"] = [step(0), f"{step(13)}/mix@0"] * (places >> 4)
        scheme = {"format": "ctr-scheme/3", "joint": [step(0), f"{step(13)}/mix@0"], "stretches": stretches}
        (path := programs.folder / "places.json").write_text(json.dumps(scheme | {"disk": disk}))
        predicted = ctr.replay(tree, ctr.load_scheme(path)).disk_peak
        for found in programs.gradients("unequal", "run", path):
            assert found["reruns"]["time step"] == 12 + 6 + 3 + 3 + 1
            assert min(predicted, 800) <= found["disk"] <= predicted


@pytest.mark.parametrize(("name", "variant"), [("adaptive", 150), ("twice", ""), ("layered", "")])
def test_without_a_profile_a_disk_saves_most_reruns_and_keeps_its_bound(programs, tmp_path, monkeypatch, name, variant):
    def runs_within(most_on_disk):
        found = programs.gradients(name, "within", bound, variant=variant)
        assert not programs.warning
        assert all(each["peak"] <= bound and each["disk"] <= most_on_disk for each in found)
        return max(each["runs"]["time step"] for each in found)

    state = LAYERS if name == "layered" else 800
    bound = programs.needed(name, variant) + state // 2
    without = runs_within(0)
    monkeypatch.setenv("DISK_FOLDER", str(tmp_path))
    unbounded = runs_within(float("inf"))
    monkeypatch.setenv("DISK_BOUND", str(most := 6 * state))
    assert unbounded <= runs_within(most) <= without / 2


@pytest.mark.parametrize("seed", range(20, 32))
def test_calls_and_loops_that_nest_at_random_are_right_with_a_disk(programs, folder, monkeypatch, seed):
    needed = programs.needed("random", seed)
    monkeypatch.setenv("DISK_BOUND", str(most := [10**9, 3000, 10_000][seed % 3]))
    for bound in needed, 2 * needed:
        first, second = programs.gradients("random", "within", bound, variant=seed)
        assert max(first["disk"], second["disk"]) <= most
        assert second["peak"] <= bound


def test_a_profile_measures_the_prices(programs, folder, monkeypatch):
    monkeypatch.setenv("DISK_BOUND", "5000000")
    fields = profiled(programs, "layered").to_dict()
    copy, disk = fields["storage"]["copy"], fields["storage"]["disk"]
    assert 0 < copy < min(disk["write"], disk["read"])
    assert (disk["latency"] > 0, disk["bound"]) == (True, 5_000_000)
    assert fields["adjoint_cost"] > 0
    monkeypatch.delenv("DISK_FOLDER")
    assert list(profiled(programs, "layered").to_dict()["storage"]) == ["copy"]


@pytest.fixture
def scheme(programs):
    """For `layered`, with snapshots on the disk."""
    parts = [{"call": None}, {"repeat": 0, "times": 4}, {"stretch": 1, "disk": True}, {"repeat": 2, "times": 10}]
    parts += [{"call": None, "inside": 3}, {"call": None, "inside": 4}]
    (path := programs.folder / "layered.json").write_text(json.dumps({"format": "ctr-scheme/3", "parts": parts}))
    return path


def test_a_constant_field_is_not_written(programs, folder, scheme):
    for found in programs.gradients("layered", "run", scheme):
        assert 10 * LAYERS < found["disk"] < 10 * LAYERS + 800


@pytest.mark.parametrize("variant", ["damaged", "cut short"])
def test_a_file_that_has_been_changed_is_an_error(programs, folder, scheme, variant):
    message = programs.error("layered", "run", scheme, variant=variant)
    assert message.startswith(f"the disk in '{folder}': its file is damaged")


def test_a_full_disk_is_an_error(programs, folder, scheme):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3 * LAYERS, 3 * LAYERS))

    command = [programs.binary, "layered", "", "run", scheme]
    finished = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr == f"the disk in '{folder}': its file cannot be written: File too large"


def test_a_killed_process_leaves_no_file(programs, folder, scheme):
    assert programs.start("layered", "run", scheme, variant="killed").returncode == -signal.SIGKILL


def test_a_scheme_with_a_disk_needs_a_folder_that_is_there(programs, scheme, tmp_path, monkeypatch):
    assert "the scheme uses a disk, so set Adjoint::disk.folder" in programs.error("layered", "run", scheme)
    monkeypatch.setenv("DISK_FOLDER", str(missing := tmp_path / "missing"))
    for how in ("run", scheme), ("within", 2**30), ("profile", tmp_path / "tree.json"):
        assert programs.error("layered", *how) == f"the disk in '{missing}': No such file or directory"

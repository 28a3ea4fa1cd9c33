"""CoDiPack's helpers, a class with Eigen members, and two MPI ranks."""

import json
import subprocess
from pathlib import Path

import pytest

import ctr
from tests.ctr.simulation.native import build, codipack, package

pytestmark = pytest.mark.slow
TWO_RANKS = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "-np", "2"]
HELPERS = ["preaccumulation", "preaccumulation forwards", "preaccumulation that stores adjoints", "linear solver"]


@pytest.fixture(scope="module")
def idioms(tmp_path_factory):
    options = [*codipack(), *package("eigen3"), "-DCODI_EnableEigen", "-DOMPI_SKIP_MPICXX", *package("ompi-c")]
    program = build(Path(__file__).with_name("idioms.cpp"), tmp_path_factory.mktemp("idioms") / "idioms", *options)

    def run(*words, launcher=(), status=0):
        command = [*launcher, program, *map(str, words)]
        finished = subprocess.run(command, cwd=program.parent, capture_output=True, text=True, timeout=120)
        assert finished.returncode == status, finished.stderr
        assert status or "ctr:" not in finished.stderr
        return finished.stderr if status else [json.loads(line) for line in finished.stdout.splitlines()]

    run.folder = program.parent
    return run


def solved(idioms, name, share, **how):
    idioms(name, "profile", "tree.json", **how)
    scheme = ctr.solve(ctr.load(idioms.folder / "tree.json"), share, gap=0.5, time_limit=1).scheme
    ctr.save_scheme(scheme, idioms.folder / "scheme.json")
    return scheme.bound_bytes


@pytest.mark.parametrize("name", HELPERS)
def test_codipack_s_helpers_give_the_gradient_of_one_tape(idioms, name):
    [taped], bound = idioms(name, "tape", "-"), solved(idioms, name, "15%")
    for found in *idioms(name, "run", "scheme.json"), *idioms(name, "within", bound):
        assert found["gradient"] == pytest.approx(taped["gradient"], rel=1e-10)
        assert found["peak"] <= bound


def test_what_the_linear_solver_keeps_on_the_heap_is_counted(idioms):
    [taped], bound = idioms("linear solver", "tape", "-"), 1_000_000
    assert taped["heap"] > 3 * bound
    assert all(found["heap"] <= 1.1 * bound for found in idioms("linear solver", "within", bound))


@pytest.mark.parametrize("name", ["member carried between steps", "member read after the loop"])
@pytest.mark.parametrize("how", [("profile", "tree.json"), ("within", 100_000), ("within", 2**30)], ids=str)
def test_a_member_that_fields_leaves_out_is_caught(idioms, name, how):
    assert "a member that fields() leaves out" in idioms(name, *how, status=1)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("member read by an external function", "program"),
        ("member of the last step read by an external function", "program"),
        ("member read by a later step's external function", "time@1/step@23"),
        ("member read by a later step's linear solver", "time@1/step@23"),
    ],
)
@pytest.mark.parametrize("how", [("profile", "tree.json"), ("within", 100_000), ("within", 2**30)], ids=str)
def test_a_member_that_only_an_external_function_reads_is_caught(idioms, name, call, how):
    assert idioms(name, *how, status=1).startswith(f"call '{call}': it uses an active value that is neither")


def test_a_scheme_of_one_tape_is_checked_once_that_does_not_fit(idioms):
    name = "member carried between steps"
    [taped] = idioms(name, "tape", "-")
    for bound in 2**30, 100_000:
        ctr.save_scheme(ctr.Scheme(bound_bytes=bound), idioms.folder / f"{bound}.json")
    for found in idioms(name, "run", f"{2**30}.json"):
        assert (found["gradient"], found["runs"]) == (pytest.approx(taped["gradient"], rel=1e-10), 150)
    assert "a member that fields() leaves out" in idioms(name, "run", "100000.json", status=1)


def test_containers_of_all_kinds_and_virtual_functions(idioms):
    [taped] = idioms("containers", "tape", "-")
    assert all(taped["gradient"])
    for bound in 12_000, 30_000:
        for found in idioms("containers", "within", bound):
            assert found["gradient"] == pytest.approx(taped["gradient"], rel=1e-10)
            assert found["peak"] <= bound


@pytest.mark.parametrize("name", ["view", "base class"])
def test_what_a_copy_would_not_hold_is_refused(idioms, name):
    assert "call 'time@0': an argument only refers to its values" in idioms(name, "within", 2**20, status=1)


def test_two_ranks_of_unequal_size_decide_alike_and_keep_the_bound(idioms):
    taped = {each["rank"]: each["gradient"] for each in idioms("halo", "tape", "-", launcher=TWO_RANKS)}
    bound = solved(idioms, "halo", "25%", launcher=TWO_RANKS)
    for how in ("run", "scheme.json"), ("within", bound), ("within", 2 * bound, bound):
        found = idioms("halo", *how, launcher=TWO_RANKS)
        runs = [[each["runs"] for each in found if each["rank"] == rank] for rank in taped]
        assert runs[0] == runs[1]
        assert min(runs[0]) > 150
        for each in found:
            assert each["gradient"] == pytest.approx(taped[each["rank"]], rel=1e-10)
            assert each["peak"] <= bound


def test_two_ranks_use_their_disks_alike(idioms, monkeypatch, tmp_path):
    taped = {each["rank"]: each["gradient"] for each in idioms("halo", "tape", "-", launcher=TWO_RANKS)}
    without = idioms("halo", "within", 150_000, launcher=TWO_RANKS)[0]["runs"]
    monkeypatch.setenv("DISK_FOLDER", str(tmp_path))
    idioms("halo", "profile", "tree.json", launcher=TWO_RANKS)
    solution = ctr.solve(ctr.load(idioms.folder / "tree.json"), 150_000, disk=0.01, gap=0.1, time_limit=2)
    assert solution.disk_peak
    ctr.save_scheme(solution.scheme, idioms.folder / "scheme.json")
    for how in ("run", "scheme.json"), ("within", 150_000):
        for each in (found := idioms("halo", *how, launcher=TWO_RANKS)):
            assert each["gradient"] == pytest.approx(taped[each["rank"]], rel=1e-10)
            assert each["peak"] <= 150_000
        runs = [[each["runs"] for each in found if each["rank"] == rank] for rank in taped]
        assert runs[0] == runs[1]
        assert runs[0][1] < without  # The first begins again if the scheme has the halo's tape on the disk.


def test_tape_with_an_external_function_stays_in_memory(idioms, monkeypatch, tmp_path):
    monkeypatch.setenv("DISK_FOLDER", str(tmp_path))
    [taped], _ = idioms("linear solver", "tape", "-"), idioms("linear solver", "profile", "tree.json")
    free = {"write": 0, "read": 0, "latency": 0}
    solution = ctr.solve(ctr.load(idioms.folder / "tree.json"), 400_000, disk=free, gap=0.1, time_limit=2)
    assert solution.extra_cost == 0
    ctr.save_scheme(solution.scheme, idioms.folder / "scheme.json")
    for found in idioms("linear solver", "run", "scheme.json"):
        assert found["gradient"] == pytest.approx(taped["gradient"], rel=1e-10)
        assert found["peak"] <= 400_000


def test_ranks_with_different_schemes_or_too_little_room_all_stop(idioms):
    for name, joint in ("one.json", []), ("other.json", ["smooth@0"]):
        ctr.save_scheme(ctr.Scheme(joint), idioms.folder / name)
    message = idioms("halo", "run", "one.json", "other.json", launcher=TWO_RANKS, status=1)
    assert message.count("the ranks have different schemes") == 2
    assert idioms("halo", "within", 1000, launcher=TWO_RANKS, status=1).count("is too small") == 2


def test_ranks_that_would_decide_each_by_itself_are_refused(idioms):
    assert idioms("no ranks", "within", 2**20, launcher=TWO_RANKS, status=1).count("set Adjoint::ranks") == 2

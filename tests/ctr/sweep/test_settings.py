from pathlib import Path

import pytest
from click.testing import CliRunner

from ctr.cli import main
from ctr.sweep import Sweep

FORK = """\
generator = "fork"
seeds = [0, 1, 2]
tightness = [0, 0.5, 1]
solvers = ["ip", "ip+results", "dp", "lmi"]
time_limit = 10
[matrix]
depth = [4, 8, 16]
width = [1, 4]
"""


def test_the_grid_is_the_product_of_all_axes(tmp_path):
    (tmp_path / "fork.toml").write_text(FORK)
    sweep = Sweep.load(tmp_path / "fork.toml")
    cells = list(sweep.cells())
    assert len(sweep) == len({tuple(cell.values()) for cell in cells}) == 3 * 2 * 3 * 3 * 4
    assert list(cells[1].values()) == [4, 1, 0, 0, "ip+results"]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "clean.toml").write_text(FORK)
    (tmp_path / "windows.toml").write_text(FORK, encoding="utf-8-sig", newline="\r\n")
    assert Sweep.load(tmp_path / "windows.toml") == Sweep.load(tmp_path / "clean.toml")


def test_keys_can_be_replaced_and_a_lone_value_is_a_list_of_one(tmp_path):
    (tmp_path / "fork.toml").write_text(FORK)
    sweep = Sweep.load(tmp_path / "fork.toml", solvers="auto+results", matrix={"depth": 2}, memory_limit="1GiB")
    assert (sweep.solvers, sweep.matrix, sweep.memory_limit) == (("auto+results",), {"depth": (2,)}, 2**30)


def test_files_are_found_beside_the_sweep_and_then_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "study").mkdir()
    for file in folder / "a.json", folder / "b[1].json", tmp_path / "a.json", tmp_path / "c.json":
        file.touch()
    sweep = Sweep.from_dict({"trees": ["a*.json", "b[1].json", "c.json"], "bounds": ["min"]}, "study")
    assert sweep.trees == {
        "a.json": folder / "a.json",
        "b[1].json": folder / "b[1].json",
        "c.json": tmp_path / "c.json",
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("solvers", "solver", "unknown key 'solver'; did you mean 'solvers'"),
        ("[matrix]", "[matirx]", "did you mean 'matrix'"),
        ("depth", "dept", "did you mean 'depth'"),
        ("[4, 8, 16]", "[4, 8.5]", "whole number"),
        ("[4, 8, 16]", "[4, 4]", "listed twice"),
        ("[4, 8, 16]", "[[4]]", "'depth': [4] is not a finite number"),
        ('"fork"', '"frok"', "did you mean 'fork'"),
        ('"fork"', '"missing.py:f"', "no such file"),
        ('"fork"', "fork", "not valid TOML"),
        ('"fork"', '\N{NO-BREAK SPACE}"fork"', "retype the no-break space there"),
        ('"fork"', "\N{LEFT DOUBLE QUOTATION MARK}fork", "retype the left double quotation mark there"),
        ('"lmi"', '"lmii"', "did you mean 'lmi'"),
        ('"ip+results"', '"ip+result"', "did you mean 'ip+results'"),
        ('"ip+results"', '"ip-stretches+results"', "did you mean 'ip"),
        ('"ip+results"', '"revolve-stretches"', "nothing but stretches"),
        ('"ip+results"', '"lmi+results"', "key 'solvers'"),
        ("time_limit = 10", 'tie = "name"', "key 'solvers'"),
        ("time_limit = 10", 'tie = "nmae"', "did you mean 'name'"),
        ("time_limit = 10", "time_limit = 0", "more than 0"),
        ("time_limit = 10", 'time_limit = "10s"', "not a number"),
        ("time_limit = 10", "gap = -1", "key 'gap': -1 is not a number from 0 up"),
        ("time_limit = 10", "memory_limit = 4", "such as"),
        ("time_limit = 10", 'memory_limit = "4 gigs"', "not a size"),
        ("time_limit = 10", "bounds = [100]", "exactly one of the keys 'tightness' and 'bounds'"),
        ("time_limit = 10", 'trees = ["*.toml"]', "exactly one of the keys 'generator' and 'trees'"),
        ("time_limit = 10", 'trees = ["*.nothing"]', "no file matches"),
        ("width = [1, 4]", "time_limit = 5", "'time_limit' is inside [matrix]; move it above"),
        ("width = [1, 4]", "seed = [1]", "give `seeds`"),
        ("tightness = [0, 0.5, 1]", "tightness = [50]", "not between 0"),
        ("tightness = [0, 0.5, 1]", "tightness = []", "empty"),
        ("tightness = [0, 0.5, 1]", 'bounds = ["lots"]', "'lots' is not a number, a size"),
        ("[0, 1, 2]", "3", "3 is not a list"),
        ("[0, 1, 2]", "[-1]", "whole number"),
        ("[0, 1, 2]", str(list(range(20_000))), "1,440,000 cells are past the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, old, new, message):
    (file := tmp_path / "fork.toml").write_text(FORK.replace(old, new))
    result = CliRunner().invoke(main, ["sweep", str(file), "-o", str(tmp_path / "out.sqlite")])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("file", sorted((Path(__file__).parents[3] / "instances").glob("*.toml")), ids=lambda p: p.name)
def test_the_sweep_files_of_the_project_are_valid(file):
    assert len(Sweep.load(file)) > 1

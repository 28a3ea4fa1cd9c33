"""The C++ header on small programs, with CoDiPack and with a tool of the tests' own."""

import json
from dataclasses import replace
from itertools import combinations

import pytest

import ctr
from tests.ctr.simulation.native import compile_with, predicted_runs
from tests.ctr.simulation.programs import FIELDS_AT_WORK, HERE

pytestmark = pytest.mark.slow


def schemes_of(tree):
    """From each solver whose schemes have a form of their own."""
    for bound in ["min", *(ctr.bound_at(tree, tightness) for tightness in (0.997, 0.98, 0.9, 0.4, 0))]:
        for settings in {}, {"solver": "revolve"}, {"solver": "lmi"}:
            if (solution := ctr.solve(tree, bound, gap=0.2, time_limit=0.5, **settings)).fits:
                yield solution.scheme


@pytest.mark.parametrize("name", ["nested", "varying", "unequal"])
def test_loops_give_the_taped_gradient_with_the_predicted_peak_and_runs(programs, name):
    tree = programs.tree(name)
    schemes = list(schemes_of(tree))
    assert len(schemes) >= 10
    for scheme in schemes:
        programs.assert_obeys(name, tree, scheme)
        programs.assert_keeps(scheme.bound_bytes, name, "run", programs.saved(scheme))


def test_a_scheme_that_leaves_the_tape_many_times_keeps_the_peak_that_its_tree_predicts(programs):
    step, tree = "time@0/step@{}".format, programs.tree("unequal")
    stretches = [(step(8), step(9)), (step(11), step(13)), (step(15), step(16))]
    scheme = ctr.Scheme(map(step, [1, 3, 4, 7, 18]), stretches=stretches)
    bound = ctr.replay(tree, scheme).peak
    programs.assert_keeps(bound, "unequal", "run", programs.saved(replace(scheme, bound_bytes=bound)))


def test_a_scheme_that_is_stored_by_place_is_obeyed(programs):
    parts = [{"call": None}, {"call": None, "joint": True}, {"call": None, "inside": 1}]
    parts += [{"palette": [0, 2], "way": [0, 0, 1, 0] * 5, "checkpoints": [0, 4, 0, 9, 2, 2, 9, 6, 17, 1]}]
    parts += [{"call": None, "inside": 3}, {"call": None, "inside": 4}]
    (path := programs.folder / "placed.json").write_text(json.dumps({"format": "ctr-scheme/3", "parts": parts}))
    programs.assert_obeys("unequal", programs.tree("unequal"), ctr.load_scheme(path))


def test_every_scheme_of_calls_with_all_kinds_of_argument(programs):
    tree = programs.tree("arguments")
    calls = [call["id"] for call in tree.to_dict()["calls"][1:]]
    assert len(calls) == 8
    for joint in [*combinations(calls, 1), *combinations(calls, 2), *combinations(calls, 7), calls]:
        # Three joint calls may be open at once, and one has a result and an argument by value beside its working copy.
        programs.assert_obeys("arguments", tree, ctr.Scheme(joint), at_work=FIELDS_AT_WORK + 4)


@pytest.mark.parametrize(
    "loop",
    [
        [{"binomial": 0, "times": 60, "snapshots": 1}],
        [{"binomial": 0, "times": 60, "snapshots": 4}],
        [{"repeat": 0, "times": 4}, {"binomial": 1, "times": 15, "snapshots": 2}],
        [{"repeat": 0, "times": 3}, {"restarts": 1, "times": 19, "after": 1}],
        [{"repeat": 0, "times": 20}, {"stretch": 1}, {"repeat": 2, "times": 3}],
    ],
    ids=str,
)
def test_each_kind_of_part(programs, loop):
    """Its entries count from the step."""
    step = "time@1/step@0-59"
    inner = f"{step}/iterations@0/step@0-5"
    parts = [
        *({"call": call} for call in ("mix@0", "misfit@2", f"{step}/mix@1", f"{inner}/mix@0")),
        {"call": inner, "inside": 3},
        {"binomial": 4, "times": 6, "snapshots": 2},
        {"call": f"{step}/iterations@0", "inside": 5},
        {"series": [6, 2]},
        {"call": step, "inside": 7},
    ]
    parts += [{key: value + 8 * (key not in ("times", "snapshots")) for key, value in part.items()} for part in loop]
    last = len(parts)
    parts += [{"call": "time@1", "inside": last - 1}, {"series": [0, last, 1]}, {"call": "program", "inside": last + 1}]
    (path := programs.folder / "typed.json").write_text(json.dumps({"format": "ctr-scheme/2", "parts": parts}))
    programs.assert_obeys("nested", programs.tree("nested"), ctr.load_scheme(path))


def test_equal_steps_become_one_call_and_unequal_ones_stay_apart(programs):
    repeats = {call["id"]: call["repeat"] for call in programs.tree("nested").to_dict()["calls"] if "repeat" in call}
    assert repeats == {"time@1/step@0-59": 60, "time@1/step@0-59/iterations@0/step@0-5": 6}
    varying = programs.tree("varying")
    assert predicted_runs(varying, ctr.Scheme())["newton step"] == programs.output("varying", "tape")[0]["runs"]["mix"]
    assert len({call.get("repeat") for call in varying.to_dict()["calls"]}) > 4


def test_a_profile_leaves_the_tape_ready_for_a_gradient(programs):
    scheme = programs.saved(ctr.solve(programs.tree("varying"), "20%", gap=0.1).scheme)
    after = programs.output("varying", "run", scheme, programs.folder / "again.json")
    assert [each["gradient"] for each in after] == [
        each["gradient"] for each in programs.output("varying", "run", scheme)
    ]


def test_a_wide_tolerance_makes_unequal_steps_one_loop_that_keeps_its_bound(programs):
    assert programs.start("unequal", "profile", programs.folder / "wide.json", variant="tolerant").returncode == 0
    tree = ctr.load(programs.folder / "wide.json")
    assert [call.get("repeat") for call in tree.to_dict()["calls"]] == [None, None, 20, None]
    solution = ctr.solve(tree, "20%", gap=0.1)
    programs.assert_keeps(solution.bound, "unequal", "run", programs.saved(solution.scheme))


@pytest.mark.parametrize("bound", ["min", "3%", "100%"])
@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("longer", "call 'time@1/step@60': the program makes it, but the scheme has no call here"),
        ("shorter", "call 'time@1': it ends after 59 "),
        ("more iterations", "call 'time@1/step@17/iterations@0/step@6': the program makes it, but"),
        ("renamed", "call 'time@1/step@9/stir@1': the program makes it where the scheme has 'time@1/step@0-59/mix@1'"),
        ("mixing twice", "call 'time@1/step@3/mix@2': the program makes it, but"),
        ("no mixing", "call 'time@1/step@20': it ends after 1 call(s), but the scheme goes on to"),
    ],
)
def test_a_run_that_differs_from_its_profile_keeps_the_bound_or_without_one_is_refused(
    programs, variant, message, bound
):
    scheme = programs.scheme("nested", bound)
    programs.assert_keeps(scheme.bound_bytes, "nested", "run", programs.saved(scheme), variant=variant)
    stored = programs.saved(replace(scheme, bound_bytes=None))
    assert programs.error("nested", "run", stored, variant=variant).startswith(message)


@pytest.mark.parametrize("bound", ["3%", "60%", "100%"])
def test_tapes_that_are_larger_than_in_the_profile_keep_the_bound(programs, bound):
    scheme = programs.scheme("nested", bound)
    programs.assert_keeps(scheme.bound_bytes, "nested", "run", programs.saved(scheme), variant="larger tapes")


@pytest.mark.parametrize("bound", [90_000, 150_000, 400_000, 1_500_000, 3_000_000, 5_000_000])
def test_a_loop_of_any_length_is_reversed_nearly_optimally_with_a_profile_and_without(programs, bound):
    bound *= programs.scale
    scheme = programs.saved(programs.scheme("adaptive", bound, 200, gap=0.01))
    for steps in 160, 200, 240:
        tree = programs.tree("adaptive", steps)
        optimum = predicted_runs(tree, programs.scheme("adaptive", bound, steps, gap=0.01))["time step"]
        for way in ("run", scheme), ("within", bound):
            for found in programs.assert_keeps(bound, "adaptive", *way, variant=steps):
                assert found["runs"]["time step"] <= 1.15 * optimum, (steps, way)
                assert found["written"] == steps


def test_a_snapshot_holds_the_values_that_change_and_little_else(programs):
    [state] = {call["state"] for call in programs.tree("adaptive").to_dict()["calls"] if "state" in call}
    assert 100 * 8 < state < 100 * 8 + 512


@pytest.mark.parametrize("name", ["nested", "adaptive", "twice"])
def test_a_bound_that_is_too_small_is_refused_with_one_that_will_do(programs, name):
    needed = programs.needed(name)
    assert f"needs {needed} bytes" in programs.error(name, "within", int(0.9 * needed))
    programs.assert_keeps(needed, name, "within", needed)


@pytest.mark.parametrize("name", ["nested", "varying", "unequal", "adaptive", "twice", "arguments"])
def test_nothing_is_run_again_where_all_fits(programs, name):
    for found in programs.assert_keeps(2**30, name, "within", 2**30):
        assert not any(found["reruns"].values())


@pytest.mark.parametrize("bound", [100_000, 600_000, 2_000_000, 2_200_000])
def test_a_loop_leaves_room_for_the_next(programs, bound):
    tree = programs.tree("twice")
    runs = predicted_runs(tree, programs.scheme("twice", bound, gap=0.05))
    for found in programs.assert_keeps(bound, "twice", "within", bound):
        assert found["runs"]["time step"] <= 2 * (runs["spin-up step"] + runs["time step"])
        assert found["written"] == 320


def test_a_step_that_is_far_larger_than_all_before_is_reported_once_and_then_allowed_for(programs):
    bound = 120_000 * programs.scale
    first, second = programs.gradients("adaptive", "within", bound, variant="one long step")
    assert first["peak"] > bound >= second["peak"]
    assert programs.warning.startswith("ctr: call 'time@0/step@70': it took more than could be foreseen")
    assert programs.warning.endswith(f"{first['peak']} bytes were in use, and the bound is {bound}\n")


def test_a_step_that_is_a_little_larger_than_all_before_costs_few_more_runs(programs):
    bound = programs.needed("adaptive", "output") + 10_000
    even, uneven = (programs.gradients("adaptive", "within", bound, variant=each)[0] for each in ("", "output"))
    assert uneven["runs"]["time step"] <= 1.5 * even["runs"]["time step"]


def test_a_loop_whose_tape_is_less_than_a_snapshot_needs_none(programs):
    needed = programs.needed("sparing", 20)
    assert needed < 30 * 100 * 8
    assert all(found["peak"] <= needed for found in programs.gradients("sparing", "within", needed, variant=20))


@pytest.mark.parametrize("bound", range(1_000_000, 1_000_600, 200))
def test_tape_yields_to_snapshots_before_a_long_loop_runs_a_step_three_times(programs, bound):
    for found in programs.assert_keeps(bound, "sparing", "within", bound, variant=40_000):
        assert found["runs"]["time step"] <= 2 * 40_000


@pytest.mark.parametrize("seed", [*range(3, 12), 31, 86, 91, 148, 181, 274, 360])
def test_calls_and_loops_that_nest_at_random_are_right_from_the_least_bound_up(programs, seed):
    needed = programs.needed("random", seed)
    for bound in needed, 2 * needed, 8 * needed:
        first, second = programs.gradients("random", "within", bound, variant=seed)
        # Code that has never run can pass the bound by its own tape, and only in the first gradient.
        assert programs.warning.count("ctr: ") == (first["peak"] > bound)
        assert first["peak"] < bound + needed
        assert second["peak"] <= bound
    programs.assert_keeps(needed, "random", "least", variant=seed)


def test_a_scheme_of_plain_lists_without_a_bound_is_refused_by_another_program(programs):
    scheme = programs.saved(replace(ctr.solve(programs.tree("unequal"), "15%").scheme, bound_bytes=None))
    assert "stretches" in json.loads(scheme.read_text())
    assert "call 'time@0': it ends after 4 " in programs.error("unequal", "run", scheme, variant="shorter")
    assert "call 'advance@0': the program makes it where" in programs.error("arguments", "run", scheme)


@pytest.mark.parametrize(
    ("variant", "by_profile", "by_run"),
    [
        ("reads a global", "call 'careless@0': it uses an active value that is neither", None),
        ("writes a global", "call 'program': it uses an active value that is neither", None),
        ("counts its calls", "call 'program': it gave other values", "call 'careless@0': it gave other values"),
        ("shares an argument", *["call 'careless@0': an argument that it may change shares values"] * 2),
        ("switches the tape on", *["call 'careless@0': it switches the tape on"] * 2),
        ("throws", "call 'careless@0': an exception left", "an exception left a marked call"),
    ],
)
def test_a_call_that_cannot_be_run_again_is_refused(programs, variant, by_profile, by_run):
    (tree := programs.folder / "older.json").write_text("older")
    assert by_profile in programs.error("faulty", "profile", tree, variant=variant)
    assert [path.read_text() for path in programs.folder.glob("older*")] == ["older"]
    if by_run or programs.tool == "CoDiPack":  # The small tool has only the functions that an adapter must have.
        assert (by_run or by_profile) in programs.error(
            "faulty", "run", programs.saved(ctr.Scheme(["careless@0"])), variant=variant
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it ends too early"),
        (b'{"joint": ["advance@0"', "it ends too early"),
        ('{"joint": []}'.encode("utf-16"), "it is not JSON in UTF-8, at byte 0"),
        (b"[" * 100_000, "it is nested too deeply"),
        (b'{"format": "ctr-tree/2", "calls": []}', "its format is 'ctr-tree/2'"),
        (b'{"status": "infeasible", "joint": []}', "a solution that is 'infeasible' holds no scheme"),
        (b'{"joint": [], "stretch": []}', "unknown field 'stretch'"),
        (b'{"joint": ["h"]}', "call 'h': no profile has such an id"),
        (b'{"joint": [], "results": ["advance@0"]}', "call 'advance@0': the scheme stores its result"),
        (b'{"parts": [{"series": [0]}]}', "part 0: field 'series': it must be the place of an earlier part"),
        (b'{"stretches": [["a@0", "a@2"], ["a@1", "a@3"]]}', "call 'program': two of its stretches cross"),
        (
            b'{"joint": [], "disk": {"joint": ["advance@0"]}}',
            "call 'advance@0': it is on the disk, but it is not joint",
        ),
        (b'{"joint": [], "disk": {"tape": [["advance@0"]]}}', "field 'tape': it must be a list of [id, segment]"),
        (b'{"parts": [{"call": null, "disk": true}]}', "part 0: field 'disk': it must be left out"),
        (b'{"joint": [], "bound_bytes": "much"}', "field 'bound_bytes': it must be a number of bytes"),
        (b'{"parts": [{"call": null}, {"palette": [0], "way": [1]}]}', "part 1: field 'way': it must be a list of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_scheme_is_refused_with_its_cause(programs, content, message):
    (path := programs.folder / "bad.json").write_bytes(content)
    assert programs.error("arguments", "run", path).startswith(f"{path}: {message}")


def test_a_solution_s_json_as_an_editor_saves_it_is_a_scheme(programs):
    solution = ctr.solve(programs.tree("nested"), "5%", gap=0.5)
    text = json.dumps(solution.to_dict(), indent=2).replace("@", "\\u0040").replace("\n", "\r\n")
    (path := programs.folder / "solution.json").write_bytes(text.encode("utf-8-sig"))
    assert programs.output("nested", "run", path) == programs.output("nested", "run", programs.saved(solution.scheme))


def test_files_that_cannot_be_opened_are_named(programs):
    missing = programs.folder / "nowhere" / "file.json"
    for mode in "profile", "run":
        assert programs.error("nested", mode, missing) == f"{missing}: No such file or directory"
    assert "must end in .json" in programs.error("nested", "profile", programs.folder / "tree.csv")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('Adjoint::call("f", [&](Real& y) { y = x; }, x)', "it cannot capture anything"),
        ('Adjoint::call("f", [](Real* y) { *y = 1; }, &x)', "cannot save what a pointer leads to"),
        ('struct S { Real y; } s; Adjoint::call("f", [](S&) {}, s)', "give this type a member `auto fields()"),
        ('std::unique_ptr<int> p; Adjoint::call("f", [](std::unique_ptr<int>&) {}, p)', "cannot be copied"),
        ('Adjoint::loop("f", 3, [](Real, Real&) {}, x)', "a step takes its number first"),
    ],
)
def test_what_a_checkpoint_could_not_save_does_not_compile(tmp_path, call, message):
    preamble = '#include "small_tool.hpp"\nusing Real = SmallTool::Real;\nusing Adjoint = ctr::Adjoint<SmallTool>;\n'
    (source := tmp_path / "source.cpp").write_text(f"{preamble}int main() {{ Real x; {call}; }}\n")
    compiled = compile_with("-fsyntax-only", f"-I{HERE}", source)
    assert compiled.returncode
    assert message in compiled.stderr

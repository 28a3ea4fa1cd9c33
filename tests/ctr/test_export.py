from contextlib import suppress

import pytest
from click.testing import CliRunner

import ctr
from ctr.cli import main
from ctr.export import BinomialLoop, binomial_loops, split_groups, tapenade_option
from tests import tied_oracle
from tests.stretch_oracle import every_scheme, loop, written_out


def program(last_name="flux"):
    rows = [("s1", "main", "step", "a:1", 2), ("f1", "s1", "flux", "b:1", 1), ("s2", "main", "step", "a:2", 2)]
    rows.append(("f2", "s2", last_name, "b:1", 1))
    calls = [
        {"id": label, "parent": parent, "name": name, "site": site, "tape": [9] * segments}
        | {"checkpoint": 1, "result": 1, "cost": 1}
        for label, parent, name, site, segments in rows
    ]
    return ctr.Tree.from_dict({"calls": [{"id": "main", "tape": [1, 1, 1], "cost": 1}, *calls]})


def test_lists_what_is_split():
    assert tapenade_option(program(), ctr.Scheme(["s1", "s2"])) == '-nocheckpoint "flux"'
    assert tapenade_option(program(), ctr.Scheme()) == '-nocheckpoint "step flux"'
    assert tapenade_option(program(), ctr.Scheme(["s1", "s2", "f1", "f2"])) == ""
    assert split_groups(program(), ctr.Scheme(["s1"]), "site") == ["b:1", "a:2"]


@pytest.mark.parametrize(
    ("last_name", "scheme", "message"),
    [
        ("flux", ctr.Scheme(["s1"]), "not tied by name: of 'step', call 's1' is joint and call 's2' is split"),
        ("flux", ctr.Scheme(["s1", "s2", "f1", "f2"], ["f1", "f2"]), "stores results"),
        ('x" $(date)', ctr.Scheme(), "no Fortran or C identifier"),
        ("FLUX", ctr.Scheme(["f2"]), "in Fortran they are one routine"),
    ],
)
def test_refuses_what_the_list_cannot_say(last_name, scheme, message):
    with pytest.raises(ctr.InputError, match=message):
        tapenade_option(program(last_name), scheme)


def time_loop(steps, site="main.f90:20"):
    return loop(steps, tape=100, state=7, name="step", site=site)


@pytest.mark.parametrize(
    ("site", "line"),
    [
        ("main.f:20", "C$AD BINOMIAL-CKP 1001 12 1"),
        ("src.f90/main.F:20", "C$AD BINOMIAL-CKP 1001 12 1"),
        (None, "C$AD BINOMIAL-CKP 1001 12 1"),
        ("main.f90:20", "!$AD BINOMIAL-CKP 1001 12 1"),
        ("src/main.F90(20)", "!$AD BINOMIAL-CKP 1001 12 1"),
        ("main.f03", "!$AD BINOMIAL-CKP 1001 12 1"),
        ("main.c:20.5", "/* $AD BINOMIAL-CKP 1001 12 0 */"),
    ],
)
def test_a_directive_is_a_comment_in_the_language_of_its_site(site, line):
    assert BinomialLoop("step", site, 1000, 12).directive == line


@pytest.mark.parametrize("steps", [13, 14, 1000, 10**9])
def test_a_binomial_loop_is_found_by_whoever_solved_it_and_written_out_too(steps):
    tree = ctr.Tree.from_dict(time_loop(steps))
    cases = [(tree, ctr.solve(tree, 100 + 12 * 7, **how).scheme) for how in ({"tie": "name"}, {"solver": "revolve"})]
    for each in cases + ([ctr.unroll(*cases[0])] if steps <= 1000 else []):
        assert binomial_loops(*each, "site") == [BinomialLoop("step", "main.f90:20", steps, 12)]
        assert tapenade_option(*each) == '-nocheckpoint "step"'


def test_exactly_the_tied_schemes_pass():
    document = written_out(time_loop(4))
    tree, passed = ctr.Tree.from_dict(document), set()
    for joint, stretches in every_scheme(document):
        with suppress(ctr.InputError):
            split_groups(tree, ctr.Scheme(joint, (), stretches), "name")
            passed.add(frozenset([*joint, *stretches]))
    assert passed == {frozenset([*joint, *stretches]) for joint, stretches in tied_oracle.every_scheme(document)}


def test_a_long_loop_that_is_not_binomial_is_refused_at_once():
    tree = ctr.Tree.from_dict(loop(10**9, tape=9, state=7, name="step"))
    with pytest.raises(ctr.InputError, match=r"from call 'step' on are not those of a binomial loop.*--tie name"):
        tapenade_option(tree, ctr.solve(tree, 200, gap=0.01).scheme)


def test_loops_of_one_routine_must_have_the_same_snapshots():
    document = time_loop(60)
    document["calls"][0]["tape"].append(0)
    document["calls"].append(document["calls"][1] | {"id": "again", "site": "main.f90:30"})
    tree = ctr.Tree.from_dict(document)
    scheme = ctr.solve(tree, 2 * 100 + 5 * 7, tie="site").scheme
    assert sorted(each.snapshots for each in binomial_loops(tree, scheme, "site")) == [2, 3]
    with pytest.raises(ctr.InputError, match=r"not tied by name: of 'step', the loop at call .* has 2 snapshot"):
        tapenade_option(tree, scheme)


def test_the_command_says_where_each_directive_belongs(tmp_path):
    tree, files = ctr.Tree.from_dict(time_loop(1000)), [str(tmp_path / name) for name in ("tree.json", "scheme.json")]
    ctr.save(tree, files[0])
    ctr.save_scheme(ctr.solve(tree, 100 + 99 * 7, tie="site").scheme, files[1])
    run = CliRunner().invoke(main, ["export", *files, "--format", "sites"])
    where = "before the loop around the call of step at main.f90:20:"
    assert run.stdout.splitlines() == ["main.f90:20", where, "!$AD BINOMIAL-CKP 1001 99 1"]
    assert "Put !$AD NOCHECKPOINT" in run.stderr
    assert "room for 98 snapshots" in run.stderr

import pytest

import ctr
from ctr.export import split_groups, tapenade_option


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

import pytest

import fitting

POINTS = [(10, 0.5), (20, 2), (40, 8.25)]

SWEEP = """calls,solver,status,seconds,timed_out
10,ip,optimal,0.5,false
20,ip,crashed,3.0,false
,ip,memory,,
20,ip,timeout,61,false
40,ip,feasible,60.1,True
80,ip,timeout,70,true
160,ip,timeout,,
10,dp,optimal,0.1,false
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, **columns):
        (tmp_path / "runs").write_bytes(text.encode() if isinstance(text, str) else text)
        return fitting.read(tmp_path / "runs", **columns)

    return read_text


def pairs(series):
    return list(zip(series.sizes, series.times, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "( 10 ; 0.5 )\n( 20 ; 2 )\n( 40 ; 8.25 )\n",
        "\ufeff#( 5 ; 1 )\r\n\t(\t10\t,\t5e-1\t)\t10\r\n\r\n(20.0, 2) # again\r\n( 40 ; 8.25",
        "n\tseconds\n10\t0,5\n20\t2\n40\t8,25\n",
        "n,seconds\n10,0.5\n20,2\n40,8.25\n",
        "Timings;\n\ndim;wall;\n10;0,5;\n;;\n20;2;\n40;8,25;\n",
        'Time\tSize\tnote\n0.5\t10\t"a, b"\n2\t20\n8.25\t40\n',
        "# size, time\n10, 0.5\n20, 2\n40, 8.25\n",
        "# made by a script\nPARAMETER p\nPOINTS (10) (20)\nPOINTS 40\nDATA 0.5 # fast\nDATA 2\nDATA 8.25",
        "".join(f'{{"params": {{"p": {size}}}, "value": {time}}}\n' for size, time in POINTS),
    ],
)
def test_every_form_gives_the_same_points(read, text):
    (group,) = read(text).values()
    assert pairs(group.training) == POINTS


def test_added_points_are_held_out(read):
    group = read("(1;2)\n(2;4)\n#ADDPOINTS\n(3;6)\n(3;>7)")[""]
    assert pairs(group.held_out) == [(3, 6), (3, 7)]
    assert group.held_out.timed_out.tolist() == [False, True]
    assert pairs(group.holding_out_above(1).training) == [(1, 2)]


def test_a_sweep_export_needs_no_options(read):
    groups = read(SWEEP)
    assert list(groups) == ["ip", "dp"]
    assert pairs(groups["ip"].training) == [(10, 0.5), (40, 60.1), (80, 70), (160, 70)]
    assert groups["ip"].training.timed_out.tolist() == [False, True, True, True]
    assert groups["ip"].skipped_lines == [3, 4, 5]
    assert list(read(SWEEP, group=[])) == [""]


def test_chosen_columns(read):
    groups = read("a,b,x,y,cut\nu,v,1,2,yes\nu,w,3,4,no\n", size="x", time="y", group=["a", "b"], timed_out="cut")
    assert {name: pairs(group.training.finished) for name, group in groups.items()} == {"u/v": [], "u/w": [(3, 4)]}


def test_extra_p_has_a_group_for_each_region_and_metric(read):
    text = "PARAMETER p\nPOINTS 1 2\nMETRIC time\nREGION a->f#1\nDATA 1 2\nDATA 3\nREGION b\nDATA 4\nDATA 5\n"
    assert {name: pairs(group.training) for name, group in read(text).items()} == {
        "a->f#1/time": [(1, 1), (1, 2), (2, 3)],
        "b/time": [(1, 4), (2, 5)],
    }
    groups = read('{"params": {"p": 1}, "value": [2, 3], "callpath": "main", "metric": "time"}')
    assert pairs(groups["main/time"].training) == [(1, 2), (1, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no measurements"),
        ("(1;2)".encode("utf-16"), "the file is not UTF-8"),
        ("(1;2)\n\n(2;0)", "line 3: the time must be positive"),
        ("(1;2)\n(-2;1)", "line 2: the size must be positive"),
        ("(1;2)\n(2;nan)", "line 2: the time 'nan' is not a number"),
        ("(1;2)\n(2, 3,5)", "line 2: expected one point"),
        ("(1;2) (2;3)", "line 1: expected one point"),
        ("My timings\n(1;2)", "line 1: expected one point"),
        ("hello\n", "line 1: expected"),
        ("n,t\n1,2,5\n", "line 2: 3 cells under 2"),
        ("n,t\n1,\n", "line 2: the time is missing"),
        ("1,x\n2,3\n", "line 1: the time 'x' is not a number"),
        ("n;t\n1.000;2,5\n", "line 2: '2,5' and '1.000' have different decimal marks"),
        ("n;t\n1.000;4\n2.000;16\n", "line 2: '1.000' could be a decimal or a whole number"),
        ("a,b,c\n1,2,3\n", "line 1: name the column that holds the size.*'a', 'b', 'c'"),
        ("n,t,t\n1,2,3\n", "line 1: 2 columns are named 't'"),
        ("n,t,timed_out\n1,2,maybe\n", "line 2: .*true or false"),
        ("PARAMETER p q\n", "line 1: a model has one parameter"),
        ("PARAMETER p\nPOINTS 1 2\nDATA 1\nREGION b\n", "line 3: only 1 DATA lines for 2"),
        ("PARAMETER p\nPOINTS 1\nDATA 1\nDATA 2\n", "line 4: more DATA lines"),
        ("PARAMETER p\nPOINT 1\n", "line 2: expected one of"),
        ('{"params": {"p": 1}, "value": 1}\n{"params"', "line 2: not JSON"),
        ('{"params": {"p": 1}, "value": true}', "line 1: the time 'True' is not a number"),
        ('{"params": {"p": 1, "q": 2}, "value": 1}', "line 1: a model has one parameter"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_cause(read, text, message):
    with pytest.raises(fitting.InputError, match=f"runs: {message}"):
        read(text)

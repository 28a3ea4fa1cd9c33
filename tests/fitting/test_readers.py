import json

import pytest

import fitting

POINTS = [(10, 0.5), (20, 2), (40, 8.25)]

STATUSES = """n,algorithm,status,seconds,timed_out
10,a,ok,0.5,false
20,a,crashed,3.0,false
,a,memory,,
20,a,timeout,61,false
40,a,ok,60.1,True
80,a,timeout,70,true
160,a,timeout,,
10,b,ok,0.1,false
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
        "Timings, March 2024\nhost:,xeon\n\nn,seconds\n10,0.5\n20,2\n40,8.25\n",
        "Run 3; cores: 4, threads: 8\nfoo;bar\n10;0,5\n20;2\n40;8,25\n",
        "Time (s),Elements\n0.5,10\n2,20\n8.25,40\n",
        "elapsed_ms,time steps\n0.5,10\n2,20\n8.25,40\n",
        "run,n,mean time,stddev time,memory\n1,10,0.5,0.1,7\n1,20,2,0.1,7\n2,40,8.25,0.2,9\n",
        "(10;0.5)\n(20;2)\n(40;8.25)\n#STOPREADING\n(80;1)\nnotes",
        "(10;0.5)\n(20;2)\n(40;8.25)\n ! old runs\n(80;1)",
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


def test_failures_are_left_out_and_time_outs_are_bounds(read):
    groups = read(STATUSES)
    assert list(groups) == ["a", "b"]
    assert pairs(groups["a"].training) == [(10, 0.5), (40, 60.1), (80, 70), (160, 70)]
    assert groups["a"].training.timed_out.tolist() == [False, True, True, True]
    assert groups["a"].skipped_lines == [3, 4, 5]
    assert list(read(STATUSES, group=[])) == [""]


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("n;t\n500;0,5\n1.000;1.234,5\n", ",", [(500, 0.5), (1000, 1234.5)]),
        ('n,t\n"1,000,000",1.250\n', ".", [(1e6, 1.25)]),
        ("n;t\n1.000;4\n", ".", [(1, 4)]),
        ("n,t\n10.000,4.000\n", None, [(10, 4)]),
    ],
)
def test_a_stated_decimal_mark_settles_the_doubt(read, text, decimal, expected):
    assert pairs(read(text, decimal=decimal)[""].training) == expected


@pytest.mark.parametrize(
    ("heading", "cell", "names"),
    [
        ("kind", lambda n, run: "ab"[run], ["a", "b"]),
        ("threads", lambda n, run: 1 + run, ["threads=1", "threads=2"]),
        ("case", lambda n, run: f"{'ab'[run]}_{n}", ["a_{p}", "b_{p}"]),
        ("host", lambda n, run: "old" if n < 80 else "new", ["old", "new"]),
        ("merged", lambda n, run: "" if run else {10: "a", 80: "b"}.get(n, ""), ["a", "b"]),
        ("seed", lambda n, run: run, [""]),
        ("faults", lambda n, run: n + run, [""]),
        ("levels", lambda n, run: n // 100, [""]),
        ("log", lambda n, run: f"{hash((n, run)):x}.txt", [""]),
    ],
)
def test_a_column_that_tells_series_apart_is_used(read, heading, cell, names):
    rows = [f"{n},{cell(n, run)},{n / 7}" for n in (10, 20, 40, 80, 160, 320) for run in (0, 1)]
    assert list(read("\n".join([f"n,{heading},seconds", *rows]))) == names


@pytest.mark.parametrize("heading", ["cpu", "id", "max depth", ""])
def test_a_column_that_moves_the_times_is_used_whatever_its_name(read, heading):
    def table(slow):
        rows = (f"{label},{n},{time}" for n in (10, 20, 40, 80) for label, time in (("a", n), ("b", slow(n))))
        return "\n".join([f"{heading},n,seconds", *rows])

    assert list(read(table(lambda n: n * n))) == ["a", "b"]
    assert list(read(table(lambda n: n + 1))) == [""]


def test_a_table_of_names_and_times(read):
    groups = read("test;ms\nquick_10;0,5\nslow_10;3\nquick_20;2\nslow_20;9\nquick_40;8,25\nslow_40;81\n")
    assert (list(groups), pairs(groups["quick_{p}"].training)) == (["quick_{p}", "slow_{p}"], POINTS)


def test_a_bad_value_costs_only_its_own_series(read):
    groups = read("algorithm,n,t\na,1,2\nb,1,n/a\nb,2,3\na,0,1\n")
    assert (pairs(groups["a"].training), groups["a"].skipped_lines) == ([(1, 2)], [5])
    with pytest.raises(fitting.InputError, match="line 3: the time 'n/a' is not a number"):
        pairs(groups["b"].training)


def test_both_json_formats_of_extra_p(read):
    points = [{"point": [p, q], "values": [p * q, 0]} for p in (1, 2, 4) for q in (1, 3)]
    groups = read(json.dumps({"parameters": ["p", "q"], "measurements": {"main": {"time": points}}}))
    assert list(groups) == ["main/time q=1", "main/time q=3"]
    assert pairs(groups["main/time q=3"].training.finished) == [(1, 3), (2, 6), (4, 12)]
    numbered = {kind: [{"id": 1, "name": kind[0]}] for kind in ("parameters", "callpaths", "metrics")}
    numbered["coordinates"] = [
        {"id": n, "parameter_value_pairs": [{"parameter_id": 1, "parameter_value": n}]} for n, _ in POINTS
    ]
    numbered["measurements"] = [{"callpath_id": 1, "metric_id": 1, "coordinate_id": n, "value": t} for n, t in POINTS]
    assert pairs(read(json.dumps(numbered, indent=1))["c/m"].training) == POINTS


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
        ("(1;2)\n\n(2;-1)", "line 3: the time must be positive"),
        ("(1;2)\n(-2;1)", "line 2: the size must be positive"),
        ("(1;2)\n(2;nan)", "line 2: the time 'nan' is not a number"),
        ("(1;2)\n(2, 3,5)", "line 2: expected one point"),
        ("(1;2) (2;3)", "line 1: expected one point"),
        ("My timings\n(1;2)", "line 1: expected one point"),
        ("hello\n", "line 1: expected"),
        ("n,t\n1,2,5\n", "line 2: 3 cells under 2"),
        ("t,n\n#DIV/0!,1\n2,3\n", "line 2: the time '#DIV/0!' is not a number"),
        ("n,t\n1,\n", "line 2: the time is missing"),
        ("1,x\n2,3\n", "line 1: the time 'x' is not a number"),
        ("n;t\n1.000;2,5\n", "line 2: '2,5' and '1.000' have different decimal marks"),
        ("n;t\n1.000;4\n2.000;16\n", "line 2: '1.000' could be a decimal or a whole number"),
        ("n;t\n500;0.5\n1.000;1.25\n", "line 3: the size '1.000' could be.*--decimal"),
        ("n\tt\n1.000\t4\n2.000\t16\n", "line 2: the size '1.000' could be.*--decimal"),
        ('n,t\n"1,000",4\n', "line 2: '1,000' is not a plain number.*--decimal"),
        ("foo,bar\n1,100\n4,200\n", "line 1: name the column.*--size and --time"),
        ("0.1,100\n0.4,200\n", "line 1: name the column.*--size and --time"),
        ("n,time_a,time_b\n1,2,3\n", "line 1: name the column that holds the time, with --time"),
        ('{"runs": [1, 2]}', "this JSON is not from pytest-benchmark"),
        ('{"results": [{"mean": 1}]}', "this looks like a file of hyperfine, but.*`command`"),
        ('{\n"benchmarks": [{"name": "a"', "line 2, .*cut off"),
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

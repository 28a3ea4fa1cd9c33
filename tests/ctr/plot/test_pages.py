import base64
from html.parser import HTMLParser

import ctr
from ctr import plot
from ctr.plot import display
from tests.ctr.plot.examples import AWKWARD, chain, fan, svg_texts
from tests.support import instance


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.words, self.pictures, self.links = set(), [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "img":
            self.pictures.append(svg_texts(base64.b64decode(self.links[-1].partition(",")[2])))

    def handle_data(self, data):
        self.words.append(data)

    def after(self, word, count):
        start = self.words.index(word) + 1
        return self.words[start : start + count]


def report(solution, folder):
    plot.report(solution, folder / "report.html")
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_the_report_has_the_answer_the_pictures_and_the_peak_by_routine(tmp_path):
    page = report(ctr.solve(instance("thesis"), 250, "dp"), tmp_path)
    assert page.after("status", 5) == ["optimal", "bound", "250", "peak", "225"]
    assert page.after("share", 12) == ["h", "1", "200", "200", "88.9 %", "f", "1", "15", "15", "6.67 %", "g", "1"]
    titles = ["Memory over the reversal", "Recomputation against memory", "Reversal", "Call tree"]
    assert all(title in picture for title, picture in zip(titles, page.pictures, strict=True))
    assert all(link.startswith("data:") for link in page.links)


def test_many_routines_are_summed_up(tmp_path):
    page = report(ctr.solve(fan([f"leaf{n}" for n in range(30)]), "100%", "lmd"), tmp_path)
    assert page.after("17 other routines", 2) == ["17", "153"]
    assert page.after("all", 2) == ["31", "301"]


def test_a_report_without_a_scheme_shows_what_would_fit(tmp_path):
    page = report(ctr.solve(instance("thesis"), 100, "dp"), tmp_path)
    assert page.after("status", 5) == ["infeasible", "bound", "100", "least memory", "225"]
    assert "bound 100" in page.pictures[0]


def test_labels_never_become_markup(tmp_path):
    tree = fan(AWKWARD, description="<script>alert(1)</script>", units={"memory": '"><script>', "cost": "<script>"})
    solution = ctr.solve(tree, "min", "dp")
    shown = display.tree_html(tree), display.solution_html(solution), display.frontier_html(ctr.frontier(tree))
    for page in [report(solution, tmp_path), *map(Page, shown)]:
        assert page.pictures
        assert "script" not in page.tags
        assert "<script>" in "".join(page.words)


def test_jupyter_leaves_a_large_tree_undrawn():
    tree = chain(display.MOST_DRAWN + 1)
    solution = ctr.solve(tree, "100%", "dp")
    for source, advice in (
        (display.tree_html(tree), "tree(tree)"),
        (display.solution_html(solution), "memory(solution)"),
    ):
        assert len(source) < 3000
        assert f"ctr.plot.{advice}" in source


def test_small_shares_have_no_exponent(tmp_path):
    document = fan(["large", "small"]).to_dict()
    document["calls"][2] |= {"tape": [10**7], "cost": 10**7}
    solution = ctr.solve(ctr.Tree.from_dict(document), 10**7 + 5, "dp")
    page = report(solution, tmp_path)
    assert "< 0.01 %" in page.words
    assert page.after("recomputation", 1) == ["0.00002 %"]
    assert "e-0" not in "".join([*page.words, *(text for picture in page.pictures for text in picture)])

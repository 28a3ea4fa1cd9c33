"""Trees and schemes to draw, and ways to read a picture back."""

import io
import random
from xml.etree import ElementTree

import ctr
from tests.oracle import random_document
from tests.support import DATA

AWKWARD = ["$x^2$", "$\\frac{$", "<b>&amp;", '"><script>', "关键路径", "مرحبا", "नमस्ते"]


def random_case(seed, calls=9):
    """A tree with overheads and nested joint calls, and any scheme that it allows."""
    tree, rng = ctr.Tree.from_dict(random_document(seed, calls, names=3 * (seed % 2))), random.Random(seed)
    others = range(1, len(tree))
    joint = [c for c in others if tree.fixed[c] == "joint" or (not tree.fixed[c] and rng.random() < 0.6)]
    results = [c for c in others if tree.result[c] is not None and rng.random() < 0.5]
    return tree, ctr.Scheme([tree.ids[c] for c in joint], [tree.ids[c] for c in results])


def profiled(name):
    return ctr.load(DATA / "trees" / f"{name}.json")


def fan(labels, **top):
    leaves = [{"id": label, "parent": "root", "tape": 9, "checkpoint": 1, "cost": 2} for label in labels]
    return ctr.Tree.from_dict({**top, "calls": [{"id": "root", "tape": [1] * (len(labels) + 1), "cost": 1}, *leaves]})


def chain(calls):
    links = [{"id": n, "parent": n - 1, "tape": [2, 1], "checkpoint": 1, "cost": 1} for n in range(1, calls)]
    links[-1]["tape"] = [2]
    return ctr.Tree.from_dict({"calls": [{"id": 0, "tape": [2, 1], "cost": 1}, *links]})


def svg_texts(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def texts(figure):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return svg_texts(buffer.getvalue())


def artist(figure, label):
    (found,) = [child for child in figure.axes[0].get_children() if child.get_label() == label]
    return found

"""What a reader of the printed figure would object to."""

import re
from itertools import combinations

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text


def drawn_texts(figure):
    """The texts that are really drawn, with their boxes. An axis keeps labels for ticks that it does not show."""
    found, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            found[text] = Text.get_window_extent(text, renderer)

    Text.draw = record
    try:
        FigureCanvasAgg(figure).draw()
    finally:
        Text.draw = draw
    return found


def assert_legible(figure):
    boxes = {text: box.padded(-1) for text, box in drawn_texts(figure).items()}
    assert [text for text, box in boxes.items() if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
    assert min(text.get_fontsize() for text in boxes) >= 5


def assert_one_column_pdf(path):
    content = path.read_bytes()
    assert re.findall(rb"/MediaBox \[ 0 0 ([\d.]+) ", content) == [b"252"]
    assert b"/FontFile2" in content
    assert b"/Type3" not in content

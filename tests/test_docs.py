"""The README's and the manual's examples run, and print what a `text` or `json` block right below them shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE = re.compile(r"# file: (\S+)\n")
TIMED_PAGES = {"scaling.md", *(page.name for page in ROOT.glob("docs/pytorch*.md"))}
"""What these print depends on the machine's speed. So numbers are not compared, and further lines may come between."""
SECONDS = re.compile(r'[\d.]+(?= s\))|(?<="seconds": )[\d.e-]+')
NUMBER = re.compile(r"(\d+\.\d+(?:e-?\d+)?)")
NEXT_EXAMPLE = "\f"


def examples(page):
    """Each one's language, its code, and the output that is shown, if any. Of a `console` block, only such are run."""
    text, found = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        (language, code), below = block.groups(), BLOCK.match(text, block.end() + len("\n\n"))
        shown = below[2] if below and below[1] in ("text", "json") else None
        if language == "console" and shown and "-m ctr" in code:
            found.append(("sh", code.rpartition(".venv/bin/")[2], shown))
        elif language in ("python", "sh") or FILE.match(code):
            found.append((language, code, shown))
    return found


def comparable(output, close=float):
    """Its words. A fitted decimal may differ in its last digits from one machine to the next."""
    parts = NUMBER.split(" ".join(SECONDS.sub("", output).split()))
    return [close(float(part)) if place % 2 else part for place, part in enumerate(parts)]


def words(output):
    return re.findall(r"\b[a-zA-Z]{2,}\b", re.sub(r"\b[KMG]?i?B\b", "", output))


def missing(shown, printed):
    """The first shown word that is not printed in its turn, and all after it."""
    remaining = iter(words(printed))
    return [word for word in words(shown) if word not in remaining]


def as_python(language, code):
    if file := FILE.match(code):
        return f"__import__('pathlib').Path({file[1]!r}).write_text({code[file.end() :]!r}, encoding='utf-8')"
    return f"__import__('subprocess').run(['bash', '-ec', {code!r}], check=True)" if language == "sh" else code


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name != "paper.md"],  # test_install.py runs it from the wheel.
    ids=lambda page: page.name,
)
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    if page.name == "devito.md":
        pytest.importorskip("devito")  # The extra `dev` leaves it out, since it pins NumPy and pip.
    ending = f"\nprint({NEXT_EXAMPLE!r}, flush=True)\n"
    script = "".join(as_python(language, code) + ending for language, code, _ in examples(page))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), "MPLBACKEND": "agg", "OMP_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for (_, _, shown), printed in zip(examples(page), run.stdout.split(NEXT_EXAMPLE), strict=False):
        if shown and page.name in TIMED_PAGES:
            assert missing(shown, printed) == [], printed
        elif shown:
            assert comparable(printed) == comparable(shown, lambda number: pytest.approx(number, rel=0.01, abs=0))


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", prose(page))]
    assert links
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []

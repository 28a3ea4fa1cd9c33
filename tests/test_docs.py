"""The README's and the manual's examples run. Blocks marked `console` or `text` are only shown."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("instances/*.md")])
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE = re.compile(r"# file: (\S+)\n")
SLOW_PAGES = {"pytorch.md", "pictures.md", "scaling.md", "sweeps.md", "fitting.md"}


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for language, code in blocks if language in ("python", "sh") or FILE.match(code)]


def as_python(language, code):
    if file := FILE.match(code):
        return f"__import__('pathlib').Path({file[1]!r}).write_text({code[file.end() :]!r}, encoding='utf-8')"
    return f"__import__('subprocess').run(['bash', '-ec', {code!r}], check=True)" if language == "sh" else code


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [])
        for page in PAGES
        if examples(page)
    ],
)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "instances", tmp_path / "instances")
    script = "\n".join(as_python(*example) for example in examples(page))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"}
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^):#]+)[)#]", BLOCK.sub("", page.read_text(encoding="utf-8")))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []

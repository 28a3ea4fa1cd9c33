import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.figures import assert_one_column_pdf
from tests.support import ROOT
from tests.test_docs import as_python, examples

pytestmark = pytest.mark.slow


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"], check=True)


def _headers_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.hpp")}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_commands_run_outside_the_checkout(source, tmp_path):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
    site = tmp_path / "site"
    pip("install", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}", "--target", site)

    def output(*command):
        return subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)}, text=True)

    places = output(sys.executable, "-c", "import ctr, fitting, generators; print(ctr, fitting, generators)")
    assert places.count(str(site)) == 3
    solution = output(site / "bin" / "ctr", "solve", "thesis", "--bound", "250", "--json", "--report", "a.html")
    assert json.loads(solution)["joint"] == ["h"]
    include = Path(output(site / "bin" / "ctr", "include").strip())
    assert include.is_relative_to(site)
    assert _headers_in(include) == _headers_in(ROOT / "ctr" / "include") > {Path("ctr/codipack.hpp")}
    if source == "wheel":
        (folder := tmp_path / "empty").mkdir()
        script = "\n".join(as_python(language, code) for language, code, _ in examples(ROOT / "docs" / "paper.md"))
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = {**os.environ, "PYTHONPATH": str(site), "PATH": path}
        subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)
        for name in ("repeats.pdf", "solvers.pdf", "frontier.pdf"):
            assert_one_column_pdf(folder / name)

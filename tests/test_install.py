import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"], check=True)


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

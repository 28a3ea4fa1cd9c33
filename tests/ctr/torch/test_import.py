"""PyTorch is an optional extra."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


def run(code, root):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=root)


def test_the_solvers_do_not_import_torch(pytestconfig):
    assert run("import sys, ctr; print('torch' in sys.modules)", pytestconfig.rootpath).stdout == "False\n"


def test_without_torch_the_import_gives_the_install_command(pytestconfig):
    done = run("import sys; sys.modules['torch'] = None; import ctr.torch", pytestconfig.rootpath)
    assert 'pip install ".[torch]"' in done.stderr

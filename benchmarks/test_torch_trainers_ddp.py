"""Under DDP, each process keeps its budget, and the weights are as without one.

pytest benchmarks/test_torch_trainers_ddp.py    (its three processes take too long for the slow tests)
"""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")
pytest.importorskip("accelerate")
pytest.importorskip("lightning")


def test_two_processes_that_plan_at_different_times(tmp_path, pytestconfig):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "-m", "benchmarks.two_trainers", tmp_path]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": pytestconfig.rootpath}
    with subprocess.Popen(command, env=environment, **options) as launcher:
        try:
            output = launcher.communicate(timeout=300)[0]
        finally:
            launcher.terminate()  # Unlike a kill, this lets it end the two processes.
    assert launcher.returncode == 0, output

"""Where there is a CUDA device, tests run on it, unless they are marked `cpu_only`."""

import os
import sys
from unittest import mock

import pytest

os.environ.setdefault("HF_HUB_OFFLINE", "1")  # Importing bitsandbytes would look for a kernel there.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":16:8")  # With it, products give the same bits in every run.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # A trainer would spread its model over several.


def default_for(node):
    stays_on_host = node.get_closest_marker("cpu_only") or node.get_closest_marker("moved_by_trainer")
    return None if stays_on_host else "cuda"


@pytest.fixture(scope="module", autouse=True)
def has_cuda(request):
    """The device is the default for the module's own fixtures too."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available() or request.node.get_closest_marker("cpu_only"):
        yield False
        return
    torch.set_default_device(default_for(request.node))
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    # cuBLAS takes a workspace for each thread at its first product, which no measurement should hold.
    torch.nn.Linear(8, 8, device="cuda")(torch.ones(8, 8, device="cuda", requires_grad=True)).sum().backward()
    # Tests keep reference models beside the planned one, so a step is charged only with what it uses, as on CPU.
    with mock.patch("ctr.torch.runtime.ledger.COUNTING_DEVICES", ()):
        yield True
    torch.use_deterministic_algorithms(False)
    torch.set_default_device(None)


@pytest.fixture(autouse=True)
def device(request, has_cuda, monkeypatch):
    if has_cuda:
        sys.modules["torch"].set_default_device(default_for(request.node))
        if request.node.get_closest_marker("whole_device"):
            monkeypatch.setattr("ctr.torch.runtime.ledger.COUNTING_DEVICES", ("cuda",))
    yield
    if has_cuda:
        sys.modules["torch"].set_default_device(default_for(request.node.parent))


@pytest.fixture(autouse=True)
def short_timing(request, monkeypatch):
    """Each plan is timed in two pairs of steps. How precise its slowdown is, is a benchmark."""
    if request.node.get_closest_marker("slow"):
        monkeypatch.setattr("ctr.torch.measure.timing._MOST_PAIRS", 2)

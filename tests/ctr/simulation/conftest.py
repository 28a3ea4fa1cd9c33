import pytest

from tests.ctr.simulation.native import build, codipack
from tests.ctr.simulation.programs import HERE, Programs


@pytest.fixture(scope="session", params=["CoDiPack", "small tool"])
def programs(request, tmp_path_factory):
    options = codipack() if request.param == "CoDiPack" else ["-DSMALL_TOOL", "-fsanitize=address,undefined"]
    binary = tmp_path_factory.mktemp("header") / "programs"
    return Programs(build(HERE / "programs.cpp", binary, "-fno-sanitize-recover=all", *options), request.param)

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--runtimes", type=Path, metavar="FOLDER", help="SimAnMo's measurements, with peers.csv")


@pytest.fixture(scope="session")
def runtimes(request):
    folder = request.config.getoption("--runtimes")
    if folder is None:
        pytest.skip("needs --runtimes=FOLDER")
    if not (folder / "peers.csv").is_file():
        pytest.fail(f"{folder} has no peers.csv", pytrace=False)
    return folder

import gc
import os
import signal

import pytest

pytest.register_assert_rewrite("tests.support", "tests.figures")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test or module is skipped")


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts a background job with Ctrl-C ignored.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Else each of many commands compiles the package again.
    gc.set_threshold(20_000)  # Else the collector walks the imported libraries again and again.


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        reporter.write_line(
            f"\n--no-skips: skipped {[report.nodeid for report in reporter.stats['skipped']]}", red=True
        )
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

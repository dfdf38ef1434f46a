"""One cluster, one state folder and one rule about skips, for the whole suite."""

import atexit
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from mr_magics.core import settings

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it
    for name in [name for name in os.environ if name.startswith("MR_MAGICS_")]:
        del os.environ[name]
    home = tempfile.mkdtemp(prefix="mr-magics-tests-")
    os.environ.update(MR_MAGICS_HOME=home, MR_MAGICS_WORKERS="2")
    atexit.register(shutil.rmtree, home, ignore_errors=True)  # after the cluster has closed


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"a skip fails under CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _fresh_folder_and_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    settings.configure(**dict.fromkeys(settings.NAMES))


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED.is_dir():
        pytest.skip("the public test files in ../shared are absent")
    return SHARED / "data"

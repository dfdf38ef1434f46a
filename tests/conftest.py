"""One cluster, one state folder and one rule about skips, for each of the suite's processes."""

import atexit
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from mr_magics.core import settings
from tests.homes import copy_compiled

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it
    for name in [name for name in os.environ if name.startswith("MR_MAGICS_")]:
        del os.environ[name]
    home = tempfile.mkdtemp(prefix="mr-magics-tests-")
    os.environ.update(MR_MAGICS_HOME=home, MR_MAGICS_WORKERS="2", MR_MAGICS_REUSE="false")
    atexit.register(shutil.rmtree, home, ignore_errors=True)  # after the cluster has closed
    if hasattr(config, "cache"):
        kept = config.cache.mkdir("mr-magics")
        copy_compiled(kept, home)
        config.add_cleanup(lambda: _keep_compiled(config, home, kept))


def pytest_sessionfinish():
    """xdist may end its processes before their exit handlers have run."""
    if servers := sys.modules.get("tests.storage.servers"):
        servers.running.close()


def _keep_compiled(config, home, kept):
    """For the next run. Replacing the folder leaves it to the product's own limit on its size."""
    runs_tests = not config.pluginmanager.has_plugin("dsession")  # xdist's own process only hands them out
    if runs_tests and Path(home, "compiled").is_dir():
        shutil.rmtree(kept / "compiled", ignore_errors=True)
        copy_compiled(home, kept)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """The whole suite runs in two processes. A few tests are quicker in one, and can be debugged there."""
    is_whole = config.args_source == pytest.Config.ArgsSource.TESTPATHS and not config.option.keyword
    return 2 if is_whole else 0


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

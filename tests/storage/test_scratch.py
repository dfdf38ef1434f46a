"""A kernel's folder where there are no file locks: on a remote store, or on some network disks."""

import errno
import subprocess
import sys

import pytest

from mr_magics.core import settings
from mr_magics.storage import owners, scratch
from tests.storage.places import new_place

ELSEWHERE = "mr-magics-00000000-1-0123456789abcde"


@pytest.mark.parametrize("kind", ["s3", "webhdfs", "local"])
def test_dead_kernels_are_swept_and_nothing_else(kind, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    place = new_place(kind, tmp_path)
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        living = f"mr-magics-{owners.new_token()}"
        dead = f"mr-magics-{living.split('-')[2]}-{ended.pid}-{'0' * 16}"
    names = [dead, living, f"{ELSEWHERE}f", "mr-magics-notes"]
    for root, lease_seconds, left in [("a", 3600, names[1:]), ("b", -60, [living, "mr-magics-notes"])]:
        place.write({f"{root}/{name}/lease": b"." for name in names})
        monkeypatch.setattr(scratch, "LEASE_SECONDS", lease_seconds)
        own = scratch.kernel_folder(place.at(root))
        assert place.names(root) == sorted([own.name, *left])


def test_new_credentials_reach_the_kernels_folder():
    place = new_place("s3")
    first = scratch.kernel_folder(place.at())
    settings.configure(storage_options={"s3": {**first.options, "key": "renewed"}})
    second = scratch.kernel_folder(place.at())
    assert (second, second.options["key"]) == (first, "renewed")


def test_a_new_home_is_private_whoever_makes_it_first(tmp_path, monkeypatch):
    monkeypatch.setenv("MR_MAGICS_HOME", str(tmp_path / "home"))
    scratch.kernel_folder(scratch.root_of(settings.current()))
    assert (tmp_path / "home").stat().st_mode & 0o777 == 0o700

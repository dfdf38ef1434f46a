"""A home folder and a trash that belong to the test."""

import os
import sys

import pytest


@pytest.fixture
def trash(tmp_path_factory, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("only Linux's trash can be pointed at a temporary folder")
    from send2trash import plat_other

    home = tmp_path_factory.mktemp("users") / "me"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(plat_other, "XDG_DATA_HOME", os.fsencode(home))
    monkeypatch.setattr(plat_other, "HOMETRASH_B", os.fsencode(home / "Trash"))
    monkeypatch.setattr("send2trash.send2trash", plat_other.send2trash)
    return home / "Trash/files"

"""An empty folder on each store, as a fixture."""

import uuid
from dataclasses import dataclass

import pytest

from mr_magics.core import settings
from mr_magics.storage.backends import store_of
from mr_magics.storage.location import concurrently
from mr_magics.storage.paths import locate_outside
from mr_magics.storage.tree import Tree
from tests.storage import servers

REMOTE = ["azure", "s3", "gcs", "webhdfs"]


@dataclass
class Place:
    url: str
    mangled: str = ""  # what its test server gets wrong in a name

    def __truediv__(self, name):
        return f"{self.url}/{name}"

    def at(self, name=""):
        return locate_outside(self / name, settings.current())

    def write(self, files):
        def write_one(name):
            location = self.at(name)
            if store_of(location).has_folders:
                store_of(location).make_folder(location.parent)
            location.write(files[name])

        concurrently(write_one, files)

    def files(self, name=""):
        """Every file below, hidden ones too, with its content."""
        top = self.at(name)
        found = [entry.location for entry in Tree().walk(top) if not entry.is_folder]
        return {location.path[len(top.path) + 1 :]: location.read() for location in found}

    def names(self, name=""):
        return [entry.name for entry in Tree().children(self.at(name))]


def new_place(kind, tmp_path=None, account="first"):
    """It also adds the store's credentials to the settings."""
    name, options = uuid.uuid4().hex, {}
    if kind == "local":
        url = (tmp_path / name).as_posix()
    elif kind == "azure":
        url, options = f"wasb://data@{account}.blob.core.windows.net/{name}", servers.azure()
    elif kind == "s3":
        url, options = f"s3://data/{name}", servers.s3()
    elif kind == "gcs":
        url, options = f"gs://data/{name}", servers.gcs()
    elif kind == "webhdfs":
        server = servers.hdfs().name_node
        url, options = f"webhdfs://{server}/tmp/{name}", {server: {"user": "ada"}}
    else:
        server = servers.newer_hdfs().name_node
        url, options = f"webhdfs://{server}/{name}", {server: {"token": servers.HDFS_TOKEN}}
    settings.configure(storage_options={**settings.current().storage_options, **options})
    # Our DataNode decodes a path twice, and Google's emulator cuts one at a semicolon.
    made = Place(url, {"webhdfs": "%", "gcs": ";"}.get(kind, ""))
    store_of(made.at()).make_root(made.at())
    store_of(made.at()).make_folder(made.at())
    return made


@pytest.fixture(params=["local", *REMOTE])
def place(request, tmp_path):
    return new_place(request.param, tmp_path)


@pytest.fixture(params=REMOTE)
def remote(request):
    return new_place(request.param)

"""Fails when a release of fsspec, s3fs or adlfs moves a private part that we use or override."""

import inspect
import subprocess
import sys

import pytest

from mr_magics.storage.backends import fsspec_internals as internals


@pytest.mark.parametrize(
    ("library", "ours", "signatures"),
    [
        (
            "s3fs",
            internals.s3_class,
            {"_call_s3": "self method akwarglist kwargs", "split_path": "self path"},
        ),
        (
            "adlfs",
            internals.azure_class,
            {
                "_strip_protocol": "path",
                "do_connect": "self",
                "_get_credential_from_service_principal": "self",
            },
        ),
        (
            "requests",
            internals.webhdfs_class,
            {
                "_strip_protocol": "path",
                "_call": "self op method path data redirect kwargs",
                "_apply_proxy": "self location",
            },
        ),
        ("pyarrow", internals.libhdfs_class, {"_strip_protocol": "path"}),
    ],
)
def test_the_methods_are_where_they_were(library, ours, signatures):
    pytest.importorskip(library)
    theirs = ours().__bases__[-1]
    assert {
        name: " ".join(inspect.signature(getattr(theirs, name)).parameters) for name in signatures
    } == signatures


def test_azures_retries_can_be_shortened():
    pytest.importorskip("adlfs")
    options = {"account_name": "acc", "account_key": "a2V5"}
    theirs, ours = (kind(**options) for kind in (internals.azure_class().__base__, internals.azure_class()))
    assert theirs.service_client._config.retry_policy.initial_backoff > 0
    assert ours.service_client._config.retry_policy.initial_backoff == 0


def test_s3s_error_code_is_kept():
    core = pytest.importorskip("s3fs.core")
    error = core.ClientError({"Error": {"Code": "ExpiredToken"}}, "GetObject")
    assert internals.s3_error_code(core.translate_boto_error(error)) == "ExpiredToken"


def test_fsspecs_own_thread_is_known():
    from fsspec.asyn import get_loop, sync

    async def ask():
        return internals.is_fsspec_thread()

    assert (sync(get_loop(), ask), internals.is_fsspec_thread()) == (True, False)


def test_no_stores_library_is_imported_before_it_is_used():
    script = """
import sys
from mr_magics.storage.urls import parse_url
for url in ("s3://b/k", "abfs://c@a/k", "gs://b/k", "webhdfs://n/k", "hdfs://n/k", "https://h/k"):
    parse_url(url, {})
assert not {"s3fs", "adlfs", "gcsfs", "requests", "fsspec"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)

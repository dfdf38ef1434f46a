"""fsspec's file systems, mended where they would lose or confuse data, and imported on first use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import fsspec

from mr_magics.core.errors import UsageError, import_extra, unknown_name


def connect(protocol: str, options: Mapping[str, Any]) -> Any:
    return _driver(protocol)(**{**options, "use_listings_cache": False})


def _driver(protocol: str) -> Any:
    if protocol == "abfs":
        import_extra("adlfs", "azure")
        from mr_magics.storage.drivers.azure import AzureFileSystem

        return AzureFileSystem
    if protocol == "webhdfs":
        import_extra("requests", "hdfs")
        from mr_magics.storage.drivers.webhdfs import WebHdfsFileSystem

        return WebHdfsFileSystem
    if protocol == "hdfs":
        from mr_magics.storage.drivers.hdfs import HdfsFileSystem

        return HdfsFileSystem
    if protocol == "s3":
        import_extra("s3fs", "s3")
        from mr_magics.storage.drivers.s3 import S3FileSystem

        return S3FileSystem
    try:
        return fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        raise UsageError(f"{protocol}:// needs another package: {error}") from None
    except ValueError:
        raise unknown_name("store", protocol, ("file", "s3", "abfs", "wasb", "webhdfs", "hdfs")) from None

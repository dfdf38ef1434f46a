"""The few operations that differ between a disk, HDFS and an object store."""

from __future__ import annotations

from mr_magics.storage.location import Location
from mr_magics.storage.stores.azure import AzureStore
from mr_magics.storage.stores.base import Store
from mr_magics.storage.stores.local import LocalStore
from mr_magics.storage.stores.s3 import S3Store

_STORES = {"file": LocalStore(), "abfs": AzureStore(), "s3": S3Store()}


def store_of(location: Location) -> Store:
    return _STORES.get(location.protocol) or Store()

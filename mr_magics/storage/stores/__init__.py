"""The few operations that differ between a disk, HDFS and an object store."""

from __future__ import annotations

from mr_magics.storage.location import Location
from mr_magics.storage.stores.local import LocalStore


def store_of(location: Location) -> LocalStore:
    return LocalStore()

"""One file for each kind of store."""

from mr_magics.storage.backends.azure import AzureStore
from mr_magics.storage.backends.local import LocalStore
from mr_magics.storage.backends.s3 import S3Store
from mr_magics.storage.location import Location
from mr_magics.storage.store import Store

_STORES = {"file": LocalStore(), "abfs": AzureStore(), "s3": S3Store()}


def store_of(location: Location) -> Store:
    return _STORES.get(location.protocol) or Store()

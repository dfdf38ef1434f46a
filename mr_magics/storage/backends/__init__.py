"""One file for each kind of store. To add one, add a file here that sets `STORES`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import Any, cast

from mr_magics.core.errors import UsageError, unknown_name
from mr_magics.storage.backends.local import LocalStore
from mr_magics.storage.location import Location
from mr_magics.storage.store import Store

_LOCAL = LocalStore()


def store_of(location: Location) -> Store:
    return cast("Store", location.remote or _LOCAL)


def store_for(scheme: str) -> Store:
    return known_stores().get(scheme) or _OtherStore(scheme)


@functools.cache
def known_stores() -> dict[str, Store]:
    """By scheme."""
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    stores = (store for module in modules for store in getattr(module, "STORES", ()))
    return {scheme: store for store in stores for scheme in store.schemes}


class _OtherStore(Store):
    """Any other protocol is passed on to fsspec."""

    def __init__(self, scheme: str) -> None:
        self.schemes = (scheme,)

    def connect(self, location: Location) -> Any:
        import fsspec

        try:
            file_system = fsspec.get_filesystem_class(location.protocol)
        except ImportError as error:
            raise UsageError(f"{location.protocol}:// needs another package: {error}") from None
        except ValueError:
            raise unknown_name("store", location.protocol, ["file", *known_stores()]) from None
        return file_system(**{**location.options, "use_listings_cache": False})

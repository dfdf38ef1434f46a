"""From a URL to its store, which knows the rest."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from mr_magics.storage.backends import known_stores, store_for
from mr_magics.storage.location import Location
from mr_magics.storage.store import Store, Url

_URL = re.compile(r"([a-z][a-z0-9+.-]+)://(.*)", re.IGNORECASE | re.DOTALL)


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def parse_url(text: str, storage_options: Mapping[str, Any]) -> Location:
    store, url = _split(text)
    return store.locate(url, storage_options)


def path_on_default_server(text: str) -> str | None:
    """The path of a URL such as `hdfs:///user` or `wasb:///example`, by which Hadoop means `default_fs`."""
    store, url = _split(text)
    return url.path if not url.authority and url.scheme in known_stores() and store.can_list else None


def without_credentials(text: str) -> str:
    """
    >>> without_credentials("s3://id:top/secret@bucket/books")
    's3://bucket/books'
    """
    if not is_url(text):
        return text
    store, url = _split(text)
    return "{}://{}{}".format(*store.without_credentials(url))


def _split(text: str) -> tuple[Store, Url]:
    found = _URL.match(text)
    assert found
    store = store_for(found[1].lower())
    return store, store.split(found[1].lower(), found[2])

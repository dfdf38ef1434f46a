"""The fsspec file system for a protocol and its options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import fsspec


def connect(protocol: str, options: Mapping[str, Any]) -> Any:
    return fsspec.filesystem(protocol, **{**options, "use_listings_cache": False})

"""A step written in JavaScript."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class JavaScript:
    """A script that defines `map`, `reduce` or both, and perhaps `combine`. Errors call it `name`."""

    source: str = field(repr=False)
    name: str

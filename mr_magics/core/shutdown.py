"""What happens as the kernel ends, in order: jobs stop, then clusters, and then scratch goes."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable

JOBS, CLUSTERS, SCRATCH = range(3)

_actions: dict[Callable[[], None], int] = {}
_owner = os.getpid()


def is_owner() -> bool:
    """False in a forked child, which must leave the kernel's things alone."""
    return os.getpid() == _owner


def at_exit(turn: int, action: Callable[[], None]) -> None:
    """`turn` is one of `JOBS`, `CLUSTERS` and `SCRATCH`."""
    _actions[action] = turn
    # The newest handler runs first, and ours must run before Dask's.
    atexit.unregister(_end)
    atexit.register(_end)


def _end() -> None:
    if is_owner():
        for action in sorted(_actions, key=_actions.__getitem__):
            action()

"""The functions that Dask calls on a worker."""

from __future__ import annotations

import random
import sys
from functools import cache
from types import SimpleNamespace

from distributed import get_worker

from mr_magics.engine.worker.attempt import Host, run_attempt


@cache
def spare_the_global_generator() -> None:
    """Dask draws from `random` at any time, as in sizing a message, and would shift the user's numbers."""
    own = random.Random()
    functions = {name: getattr(own, name) for name in random.__all__ if hasattr(own, name)}
    stand_in = SimpleNamespace(**{**vars(random), **functions})
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] == "distributed" or name in ("dask.sizeof", "tornado.ioloop"):
            for alias, value in vars(module).copy().items():
                if value is random or (alias in functions and value is getattr(random, alias)):
                    setattr(module, alias, stand_in if value is random else functions[alias])


def run_on_worker(launch_id: str, payload: bytes, topic: str) -> bytes:
    spare_the_global_generator()
    worker = get_worker()
    host = Host(str(worker.name), worker.local_directory, lambda message: worker.log_event(topic, message))
    return run_attempt(launch_id, payload, host)

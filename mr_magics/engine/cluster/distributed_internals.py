"""All that we use of the private parts of `distributed`."""

from __future__ import annotations

import asyncio
import random
import sys
from collections import deque
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import distributed.scheduler
from distributed import Client, Scheduler, SchedulerPlugin, Security, Worker
from distributed.http.utils import get_handlers
from distributed.scheduler import DEFAULT_EXTENSIONS
from tornado.ioloop import IOLoop

_UNWANTED_EXTENSIONS = ("stealing", "amm")  # they move tasks, and their results, between workers


class PrivateScheduler(Scheduler):
    """On loopback, with no web server. It lives in the kernel, whose Dask settings are the user's.

    So what Dask would take from those settings is set here, on the object.
    """

    def __init__(self, folder: str, security: Security, on_arrival: Callable[[str], None]) -> None:
        vars(IOLoop.current())["profile"] = deque()  # or Dask starts a thread that samples this one
        super().__init__(
            host="127.0.0.1",
            port=0,
            protocol="tls",
            security=security,
            dashboard=False,
            local_directory=folder,
            allowed_failures=0,  # Dask's retries would multiply ours
            extensions={
                name: kind for name, kind in DEFAULT_EXTENSIONS.items() if name not in _UNWANTED_EXTENSIONS
            },
            plugins=[_Arrivals(on_arrival)],
        )
        # The user's code may hold the GIL for long, and the notebook may idle for days.
        for timeout in ("worker-ttl", "idle-timeout", "no-workers-timeout"):
            self.periodic_callbacks.pop(timeout, None)
        self.monitor.close()  # which stops a thread that contends for the GIL in order to measure that
        self.monitor.monitor_gil_contention = False

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        """It would serve logs and exceptions to every local user."""

    def stop_batching(self, client: Client) -> None:
        """Dask holds messages back for up to 10 ms. Our few tasks would each pay that, several times."""
        assert client.scheduler_comm
        for stream in (client.scheduler_comm, *self.client_comms.values()):
            stream.interval = 0

    def running_workers(self) -> set[str]:
        return {str(worker.name) for worker in self.running.copy()}

    def worker_of(self, key: str) -> str | None:
        task = self.tasks.get(key)
        return str(task.processing_on.name) if task and task.processing_on else None


def _web_pages(server: Any, **options: Any) -> Any:
    """Dask would import all that its settings name, which takes time and logs, only for us to drop them."""
    return [] if isinstance(server, PrivateScheduler) else get_handlers(server, **options)


vars(distributed.scheduler)["get_handlers"] = _web_pages


class _Arrivals(SchedulerPlugin):
    def __init__(self, on_arrival: Callable[[str], None]) -> None:
        self._on_arrival = on_arrival

    def add_worker(self, scheduler: Any, worker: str) -> None:
        scheduler.stream_comms[worker].interval = 0
        self._on_arrival(str(scheduler.workers[worker].name))


def make_private(worker: Worker) -> None:
    """As the scheduler: with no web server, and no batching."""
    worker.http_server.stop()
    worker.batched_stream.interval = 0


def event_loop(client: Client) -> asyncio.AbstractEventLoop:
    loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop  # type: ignore[union-attr]
    return loop


async def worker_info(client: Client) -> dict[str, dict[str, Any]]:
    """By address. An asynchronous client's `scheduler_info` is stale, and lists only a few."""
    assert client.scheduler is not None
    workers: dict[str, dict[str, Any]] = (await client.scheduler.identity(n_workers=-1))["workers"]
    return workers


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

"""A Dask cluster that the user runs. Its workers are never restarted."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
from distributed import Client

from mr_magics.compiler import host
from mr_magics.core.errors import UsageError
from mr_magics.core.settings import Settings
from mr_magics.core.text import counted
from mr_magics.engine.cluster.base import Cluster, ClusterError
from mr_magics.engine.cluster.distributed_internals import worker_info
from mr_magics.engine.worker.messages import UNLIKE_HASHING, Report
from mr_magics.storage.location import Location
from mr_magics.version import __version__

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 1
_ASSUMED_MEMORY = 2 * 10**9
_TASKS_FOR_EACH_THREAD = 2  # one waits, which hides the network and lets an adaptive cluster grow


class ExternalCluster(Cluster):
    is_ours = False

    def __init__(self, scheduler: Any) -> None:
        self._owns_client = isinstance(scheduler, str)
        client: Any = (
            Client(scheduler, set_as_default=False, timeout=_CONNECT_SECONDS)
            if self._owns_client
            else scheduler
        )
        if client.asynchronous or client.status != "running":
            raise UsageError("scheduler: give a Client that is open and not asynchronous")
        self._address = client.scheduler.address
        self._workers: dict[str, dict[str, Any]] = {}
        self._counted = 0.0
        super().__init__(client)
        self._wait(self._recount())

    def describe(self) -> str:
        return f"Dask cluster at {self._address}, {counted(len(self._workers), 'worker')}"

    def threads(self) -> int:
        return max(1, sum(worker["nthreads"] for worker in self._workers.values()))

    def memory_for_each_task(self, settings: Settings) -> tuple[int, int]:
        sizes = [
            (settings.worker_memory or worker["memory_limit"] or _ASSUMED_MEMORY, worker["nthreads"])
            for worker in self._workers.values()
        ]
        default = settings.worker_memory or _ASSUMED_MEMORY, 1
        return min(sizes, key=lambda size: size[0] / size[1], default=default)

    def check(self, paths: Sequence[tuple[str, Location]], *, hashes: bool) -> None:
        self._wait(self._recount())
        probe = _probe(__version__, sys.version_info[:2], cloudpickle.dumps(paths))
        for address, problem in self._client.run(probe, on_error="return").items():
            if problem and not isinstance(problem, OSError):  # a worker may leave while we ask
                raise ClusterError(f"the worker at {address} {problem}")
        self.not_compiled = max(self._client.run(host.obstacle, on_error="ignore").values(), default="")
        answers = self._client.run(hash, UNLIKE_HASHING, on_error="ignore") if hashes else {}
        if len(set(answers.values())) > 1:
            raise ClusterError(UNLIKE_HASHING)
        self.hashing = next(iter(answers.values()), self.hashing)

    def raise_if_broken(self) -> None:
        if not self.is_open:
            raise ClusterError(f"the connection to the scheduler at {self._address} was lost")
        if time.monotonic() > self._counted + _RECOUNT_SECONDS:
            self._counted = time.monotonic()
            self._start(self._recount())

    def force_stop(self, launch_ids: Sequence[str]) -> None:
        """They end when the call that blocks them returns."""

    def close(self) -> None:
        if self._owns_client:
            self._client.close()

    async def _recount(self) -> None:
        self._workers = await worker_info(self._client)
        self.slots.wake_next()

    def _capacity(self) -> int:
        return self.threads() * _TASKS_FOR_EACH_THREAD

    def _report_death(self, launch_id: str, worker: str) -> Report:
        return Report(launch_id, worker, error=f"the worker {worker} died", may_be_crash=True)


def _probe(version: str, python: tuple[int, int], paths: bytes) -> Callable[[], Any]:
    """An inner function travels by value, so it also runs where this package is missing."""

    def inspect() -> str | None:
        import importlib.util
        import pickle
        import sys

        if sys.version_info[:2] != python:
            return (
                f"runs Python {sys.version.split()[0]}; start the workers with Python {python[0]}.{python[1]}"
            )
        found = (
            importlib.util.find_spec("mr_magics") and importlib.import_module("mr_magics.version").__version__
        )
        if found != version:
            has = f"mr-magics {found}" if found else "no mr-magics"
            return f"has {has}; install version {version} on every worker"
        from mr_magics.storage.tree import stat

        for advice, location in pickle.loads(paths):
            if not stat(location):
                return f"cannot see {location}; {advice}"
        return None

    async def probe() -> str | None:
        import asyncio

        try:
            return await asyncio.to_thread(inspect)
        except Exception as error:
            return f"cannot run the job: {type(error).__name__}: {error}"

    return probe

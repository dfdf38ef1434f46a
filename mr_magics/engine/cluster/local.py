"""The private cluster: a scheduler in this process and workers beside it, on loopback, behind TLS."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from distributed import Client, Security

from mr_magics.core.limits import machine_memory
from mr_magics.core.settings import Settings
from mr_magics.core.text import counted
from mr_magics.engine.cluster.base import ANSWER_SECONDS, Cluster, ClusterError, WorkerStatus, task_key
from mr_magics.engine.cluster.distributed_internals import PrivateScheduler
from mr_magics.engine.cluster.processes import Loss, WorkerProcesses
from mr_magics.engine.worker.messages import Report
from mr_magics.storage.location import Location

_THREAD = "mr-magics-scheduler"
_MEMORY_SHARE = 0.6


class LocalCluster(Cluster):
    is_ours = True

    def __init__(self, processes: WorkerProcesses, folder: Path) -> None:
        self._processes = processes
        self._forgotten: set[str] = set()  # workers that were lost before a restart
        loop = asyncio.SelectorEventLoop()  # which Dask needs, and is not the default on Windows
        threading.Thread(target=loop.run_forever, name=_THREAD, daemon=True).start()
        super().__init__(asyncio.run_coroutine_threadsafe(self._open(folder), loop).result(ANSWER_SECONDS))

    async def _open(self, folder: Path) -> Client:
        _silence_scheduler()
        security = Security.temporary()
        self._scheduler = PrivateScheduler(str(folder), security, self._welcome)
        await self._scheduler
        address = self._scheduler.address
        client: Client = await Client(address, security=security, asynchronous=True, set_as_default=False)
        self._scheduler.stop_batching(client)
        keys = {
            name: getattr(security, name) for name in ("tls_ca_file", "tls_worker_key", "tls_worker_cert")
        }
        self._processes.introduce({"address": address, "folder": str(folder), "keys": keys})
        return client

    def apply(self, count: int, settings: Settings) -> None:
        self._processes.count = count
        self._processes.memory = self.memory_for_each_task(settings)[0]
        self._processes.try_again()
        self._processes.adjust()

    def _welcome(self, name: str) -> None:
        self._processes.joined(name)
        self.slots.wake_next()

    def describe(self) -> str:
        return f"local cluster, {counted(self._processes.count, 'worker')}"

    def threads(self) -> int:
        return self._processes.count

    def memory_for_each_task(self, settings: Settings) -> tuple[int, int]:
        return settings.worker_memory or int(machine_memory() * _MEMORY_SHARE / self._processes.count), 1

    def workers(self) -> list[WorkerStatus]:
        live = [replace(worker, memory_limit=self._processes.memory) for worker in super().workers()]
        losses = dict(self._processes.losses)
        lost = [
            WorkerStatus(name, lost=loss.reason)
            for name, loss in losses.items()
            if not loss.on_purpose and name not in self._forgotten
        ]
        return [worker for worker in live if worker.name not in losses] + lost

    def check(self, paths: Sequence[tuple[str, Location]], *, hashes: bool) -> None:
        """Our workers run this code and see what we see."""

    def raise_if_broken(self) -> None:
        if self._processes.problem:
            raise ClusterError(self._processes.problem)

    def restart(self) -> None:
        for name in self._processes.names():
            self._processes.end(name, Loss("restarted on request", on_purpose=True))
        self._forgotten = set(self._processes.losses)
        self._processes.adjust()

    def force_stop(self, launch_ids: Sequence[str]) -> None:
        for launch_id in launch_ids:
            if worker := self._scheduler.worker_of(task_key(launch_id)):
                self._processes.end(worker, Loss("restarted to stop a job", on_purpose=True))

    def close(self) -> None:
        self._processes.close()
        with contextlib.suppress(Exception):  # the process is ending, and the workers are gone
            self._wait(self._close())

    async def _close(self) -> None:
        await self._client.close()
        await self._scheduler.close()

    def _capacity(self) -> int:
        return len(self._scheduler.running_workers().intersection(self._processes.names()))

    def _report_death(self, launch_id: str, worker: str) -> Report:
        loss = self._processes.loss_of(worker)
        error = f"{worker} died: {loss.reason}"
        return Report(launch_id, worker, error=error, blameless=loss.on_purpose, may_be_crash=loss.is_crash)


def _silence_scheduler() -> None:
    """The driver reports what matters. The user's own Dask clusters go on logging."""
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado"):
            logging.getLogger(name).addFilter(lambda record: record.threadName != _THREAD)

"""What the driver needs of any Dask cluster: slots to take turns in, and attempts to launch and stop."""

from __future__ import annotations

import asyncio
import contextlib
import pickle
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from distributed import Client, KilledWorker, get_worker

from mr_magics.core.settings import Settings
from mr_magics.engine.cluster.distributed_internals import event_loop, spare_the_global_generator, worker_info
from mr_magics.engine.worker import attempt, workspace
from mr_magics.engine.worker.attempt import Host, run_attempt
from mr_magics.engine.worker.messages import Heartbeat, Report
from mr_magics.storage.location import Location

Wake = Callable[[], None]
T = TypeVar("T")

ANSWER_SECONDS = 30


class Slots:
    """Jobs take turns. As no task waits on a worker, a worker's death costs only the task that it ran."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._taken = 0
        self._waiting: dict[Wake, None] = {}
        self._lock = threading.Lock()

    def take(self, wake: Wake) -> bool:
        """Take a slot, or join the queue for one."""
        with self._lock:
            self._waiting[wake] = None
            if self._taken >= self._capacity() or next(iter(self._waiting)) != wake:
                return False
            self._taken += 1
        self.leave_queue(wake)
        return True

    def leave_queue(self, wake: Wake) -> None:
        with self._lock:
            self._waiting.pop(wake, None)
        self.wake_next()

    def give_back(self) -> None:
        with self._lock:
            self._taken -= 1
        self.wake_next()

    def wake_next(self) -> None:
        with self._lock:
            if self._waiting and self._taken < self._capacity():
                next(iter(self._waiting))()


class ClusterError(Exception):
    """The cluster cannot run the job. The message says what to do."""


@dataclass(frozen=True)
class WorkerStatus:
    name: str
    threads: int = 0
    memory: int = 0
    memory_limit: int | None = None
    cpu_percent: float = 0.0
    lost: str | None = None  # why it is gone


class Cluster(ABC):
    """Every call to Dask runs on its client's event loop; these methods serve any other thread."""

    is_ours: bool
    not_compiled = ""
    """After `check`: why some worker cannot run compiled code."""
    hashing: int | None = None
    """After `check`: it tells how the workers hash text, unless they do as ours."""

    def __init__(self, client: Client) -> None:
        spare_the_global_generator()
        self.slots = Slots(self._capacity)
        self._client = client
        self._topic = f"mr-magics-{uuid.uuid4().hex}"
        self._listeners: dict[str, Callable[[Heartbeat], None]] = {}
        self._wait(self._subscribe())

    @property
    def is_open(self) -> bool:
        return bool(self._client.status == "running")

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def threads(self) -> int:
        """How many tasks it runs at once."""

    @abstractmethod
    def memory_for_each_task(self, settings: Settings) -> tuple[int, int]:
        """A worker's memory, and the threads that share it."""

    @abstractmethod
    def check(self, paths: Sequence[tuple[str, Location]], *, hashes: bool) -> None:
        """Before a job: raise `ClusterError` unless every worker is fit for it and sees these paths.

        If the job has Python code that `hashes`, they must also agree on that.
        """

    @abstractmethod
    def raise_if_broken(self) -> None: ...

    @abstractmethod
    def force_stop(self, launch_ids: Sequence[str]) -> None:
        """Deal with tasks that did not stop when they were asked to."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _capacity(self) -> int: ...

    @abstractmethod
    def _report_death(self, launch_id: str, worker: str) -> Report: ...

    def workers(self) -> list[WorkerStatus]:
        return [
            WorkerStatus(
                str(info["name"]),
                info["nthreads"],
                info["metrics"].get("memory", 0),
                info["memory_limit"] or None,
                info["metrics"].get("cpu", 0.0),
            )
            for info in self._wait(worker_info(self._client)).values()
        ]

    @contextlib.contextmanager
    def serving(self, job_id: str, listener: Callable[[Heartbeat], None]) -> Iterator[None]:
        """Pass on a job's heartbeats, and afterwards free what the workers hold for it."""
        self._listeners[job_id] = listener
        try:
            yield
        finally:
            del self._listeners[job_id]
            self._start(self._tell_workers(workspace.release, job_id))

    def launch(self, launch_id: str, payload: bytes, done: Callable[[Report], None]) -> None:
        """Run an attempt in a slot that the caller took. `done` is called once, from another thread."""
        self._start(self._attempt(launch_id, payload, done))

    def ask_to_stop(self, launch_ids: Sequence[str]) -> None:
        self._start(self._tell_workers(attempt.cancel, list(launch_ids)))

    async def _attempt(self, launch_id: str, payload: bytes, done: Callable[[Report], None]) -> None:
        try:
            future = self._client.submit(
                run_on_worker, launch_id, payload, self._topic, key=task_key(launch_id)
            )
            report = pickle.loads(await future)
        except KilledWorker as death:
            report = await asyncio.to_thread(self._report_death, launch_id, str(death.last_worker.name))
        except BaseException as error:  # Dask cancels with an exception that is no `Exception`
            report = Report(launch_id, error=f"{type(error).__name__}: {error}")
        done(report)
        self.slots.give_back()

    async def _subscribe(self) -> None:
        self._client.subscribe_topic(self._topic, self._hear)

    def _hear(self, event: tuple[float, dict[str, Any]]) -> None:
        heartbeat = pickle.loads(event[1]["heartbeat"])
        if listener := self._listeners.get(heartbeat.job_id):
            listener(heartbeat)

    async def _tell_workers(self, function: Callable[..., object], *arguments: object) -> None:
        # A worker that is gone or stuck holds nothing that we could free.
        with contextlib.suppress(Exception):
            await self._client.run(function, *arguments, on_error="ignore")

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, event_loop(self._client))

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._start(coroutine).result(ANSWER_SECONDS)


def task_key(launch_id: str) -> str:
    return f"mapreduce-{launch_id}"


def run_on_worker(launch_id: str, payload: bytes, topic: str) -> bytes:
    spare_the_global_generator()
    worker = get_worker()
    host = Host(str(worker.name), worker.local_directory, lambda message: worker.log_event(topic, message))
    return run_attempt(launch_id, payload, host)

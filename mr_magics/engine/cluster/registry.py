"""Starts or connects to the cluster that the settings name, once, and ends it with the kernel."""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING, Any

from mr_magics.core import shutdown
from mr_magics.core.settings import Settings
from mr_magics.engine.cluster.processes import WorkerProcesses
from mr_magics.engine.scratch import private_folder

if TYPE_CHECKING:
    from mr_magics.engine.cluster.base import Cluster
    from mr_magics.engine.cluster.local import LocalCluster

_UNTIL_KNOWN = 1 << 62

_processes: WorkerProcesses | None = None
_local: LocalCluster | None = None
_external: dict[Any, Cluster] = {}
_spawning, _connecting = threading.Lock(), threading.Lock()


def _worker_count(settings: Settings) -> int:
    from dask.system import CPU_COUNT

    return settings.workers or int(CPU_COUNT)


def _spawn(settings: Settings) -> WorkerProcesses:
    global _processes
    with _spawning:
        if _processes is None:
            _processes = WorkerProcesses(_worker_count(settings), _UNTIL_KNOWN)
            shutdown.at_exit(shutdown.CLUSTERS, _close)
        return _processes


def warm_up(settings: Settings) -> None:
    """Start the local cluster in the background, if the settings mean it and it is not up."""

    def start() -> None:
        with contextlib.suppress(Exception):  # the first job meets the same problem, and reports it
            cluster_for(settings)

    if settings.scheduler is None and _processes is None:
        _spawn(settings)
        threading.Thread(target=start, name="mr-magics-start", daemon=True).start()


def cluster_for(settings: Settings) -> Cluster:
    if settings.scheduler is not None:
        return _connect(settings.scheduler)
    return local_cluster(settings)


def local_cluster(settings: Settings) -> LocalCluster:
    global _local
    processes = _spawn(settings)  # first, so that the workers import while we do
    from mr_magics.engine.cluster.local import LocalCluster

    with _connecting:
        _local = _local or LocalCluster(processes, private_folder(settings))
        _local.apply(_worker_count(settings), settings)
        return _local


def _connect(scheduler: Any) -> Cluster:
    from mr_magics.engine.cluster.base import ClusterError
    from mr_magics.engine.cluster.external import ExternalCluster

    with _connecting:
        if scheduler not in _external or not _external[scheduler].is_open:
            try:
                _external[scheduler] = ExternalCluster(scheduler)
            except OSError as error:
                raise ClusterError(f"no scheduler answers at {scheduler}; check that setting") from error
            shutdown.at_exit(shutdown.CLUSTERS, _close)
        return _external[scheduler]


def _close() -> None:
    for cluster in (_local or _processes, *_external.values()):
        if cluster:
            cluster.close()

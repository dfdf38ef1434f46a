"""The cluster's workers, and its scratch space."""

from __future__ import annotations

import os
import shutil
import time

from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask
from mr_magics.core.settings import Settings
from mr_magics.core.text import columns, dotted, size
from mr_magics.display import markup as m
from mr_magics.display.view import View
from mr_magics.engine.cluster.base import ClusterError, WorkerStatus
from mr_magics.engine.cluster.local import LocalCluster
from mr_magics.engine.cluster.registry import cluster_for
from mr_magics.engine.scratch import bytes_in_scratch, scratch_root

_TITLES = ("Worker", "State", "Threads", "Memory", "CPU")
_START_SECONDS = 20
_MOST_LOST = 10


class ClusterView(View):
    seconds = 1

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        try:
            self._cluster = cluster_for(settings)
        except ClusterError as error:
            raise UsageError(mask(str(error), settings)) from None

    def restart(self) -> None:
        if not isinstance(self._cluster, LocalCluster):
            raise UsageError(
                "only the local cluster can be restarted here; restart this one where it was started"
            )
        self._cluster.restart()

    def wait_for_workers(self) -> None:
        """Just after a start, the list would else be empty."""
        deadline = time.monotonic() + _START_SECONDS
        while self._cluster.is_ours and time.monotonic() < deadline:
            workers, problem = self._workers()
            if problem or sum(not worker.lost for worker in workers) >= self._cluster.threads():
                return
            time.sleep(0.1)

    def text(self) -> str:
        workers, problem = self._workers()
        rows = [
            (one.name, f"lost: {one.lost}", "", "", "") if one.lost else (one.name, "live", *_figures(one))
            for one in workers
        ]
        lines = [self._title(), columns([_TITLES, *rows], "<<>>>"), f"Scratch: {self._scratch()}", problem]
        return "\n".join(filter(None, lines))

    def html(self) -> m.Html:
        workers, problem = self._workers()
        restart = self._cluster.is_ours and m.button("Restart", "restart")
        return m.joined(
            [
                m.heading([m.titled("Cluster", self._title())], [restart]),
                m.table(_TITLES, map(_row, workers), "<<>>>"),
                m.div("margin-top:8px", m.span("margin-right:10px", "Scratch"), m.muted(self._scratch())),
                m.note(problem, m.RED) if problem else None,
            ]
        )

    def act(self, action: str, argument: str) -> None:
        self.restart()

    def _title(self) -> str:
        return mask(self._cluster.describe(), self._settings)

    def _workers(self) -> tuple[list[WorkerStatus], str]:
        """The live ones and the latest lost ones; and what is wrong, if anything is."""
        workers: list[WorkerStatus] = []
        problem = ""
        try:
            workers = self._cluster.workers()
            self._cluster.raise_if_broken()
        except Exception as error:  # Dask has many ways to say that the scheduler is gone
            problem = str(error) if isinstance(error, ClusterError) else "The scheduler does not answer."
        live = sorted((one for one in workers if not one.lost), key=lambda one: (len(one.name), one.name))
        return live + [one for one in workers if one.lost][-_MOST_LOST:], mask(problem, self._settings)

    def _scratch(self) -> str:
        root = scratch_root(self._settings)
        name = mask(str(root), self._settings)
        if not root.is_local or not os.path.isdir(root.path):
            return name
        used, free = bytes_in_scratch(root.path), shutil.disk_usage(root.path).free
        return dotted(f"{size(used)} used", f"{size(free)} free", name)


def _figures(worker: WorkerStatus) -> tuple[str, str, str]:
    limit = f" of {size(worker.memory_limit)}" if worker.memory_limit else ""
    return str(worker.threads), size(worker.memory) + limit, f"{worker.cpu_percent:.0f}%"


def _row(worker: WorkerStatus) -> list[object]:
    if worker.lost:
        return [m.muted(worker.name), [m.span(f"color:{m.RED}", "● lost "), m.muted(worker.lost)], "", "", ""]
    threads, memory, cpu = _figures(worker)
    return [
        worker.name,
        m.span(f"color:{m.GREEN}", "● live"),
        threads,
        _gauge(memory, worker.memory / worker.memory_limit) if worker.memory_limit else memory,
        _gauge(cpu, worker.cpu_percent / 100 / max(1, worker.threads)),
    ]


def _gauge(label: str, share: float) -> m.Html:
    return m.row(
        m.span("min-width:36px", label), m.bar(share, width="70px"), style="justify-content:flex-end"
    )

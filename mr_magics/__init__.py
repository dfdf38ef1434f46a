"""MapReduce in a Jupyter cell: `%load_ext mr_magics`, or `import mr_magics as mr`.

Names load on first use, so that importing is quick and a worker never loads what only a notebook needs.
"""

from __future__ import annotations

import importlib
import logging
from typing import TYPE_CHECKING, Any

from mr_magics import handle as _handle
from mr_magics.core import snapshot as _snapshot
from mr_magics.core.errors import JobFailed
from mr_magics.core.settings import configure
from mr_magics.handle import Job, last_job
from mr_magics.version import __version__

if TYPE_CHECKING:
    from mr_magics.display import chart
    from mr_magics.history import jobs
    from mr_magics.languages.mrjob.importing import import_mrjob
    from mr_magics.languages.streaming.build import Streaming
    from mr_magics.pipeline import Pipeline, from_, from_records, read
    from mr_magics.recall import job
    from mr_magics.step import Step

__all__ = [
    "Job",
    "JobFailed",
    "Pipeline",
    "Step",
    "Streaming",
    "__version__",
    "chart",
    "configure",
    "from_",
    "from_records",
    "import_mrjob",
    "job",
    "jobs",
    "last_job",
    "read",
]

_HOMES = {
    "Step": "step",
    "Streaming": "languages.streaming.build",
    "import_mrjob": "languages.mrjob.importing",
    "job": "recall",
    "jobs": "history",
    **dict.fromkeys(["Pipeline", "from_", "from_records", "read"], "pipeline"),
}


def _load(module: str) -> Any:
    return importlib.import_module(f"mr_magics.{module}")


def __getattr__(name: str) -> Any:
    if name == "chart":
        return _load("display.chart")
    if name not in _HOMES:
        raise AttributeError(f"module 'mr_magics' has no attribute {name!r}")
    return getattr(_load(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    _load("magics.extension").load(shell)


def _show(first: _snapshot.Snapshot, waits: bool) -> Any:
    return _load("display.job.progress").observe(first, waits)


def _record(first: _snapshot.Snapshot, waits: bool) -> Any:
    def kill() -> None:
        if job := _handle.find_job(first.id):
            job.kill()

    return _load("history").record(first, kill)


def _guarded(observe: _snapshot.Observer) -> _snapshot.Observer:
    def guarded(first: _snapshot.Snapshot, waits: bool) -> _snapshot.Watcher | None:
        try:
            return observe(first, waits)
        except Exception:  # a broken card or history must not fail the job
            logging.getLogger(__name__).exception("a view of %s could not start", first.id)
            return None

    return guarded


_handle.observers[:] = map(_guarded, [_show, _record])  # %reload_ext runs this again
_snapshot.renderers["trace"] = lambda trace: _load("display.trace").render(trace)

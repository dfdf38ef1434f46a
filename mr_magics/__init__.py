"""MapReduce in a Jupyter cell: `%load_ext mr_magics`, or `import mr_magics as mr`.

Names load on first use, so that importing is quick and a worker never loads what only a notebook needs.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from mr_magics.errors import JobFailed
from mr_magics.settings import configure
from mr_magics.version import __version__

if TYPE_CHECKING:
    from mr_magics.display import chart
    from mr_magics.engine.code.step import Step
    from mr_magics.job import Job, last_job
    from mr_magics.pipeline import Pipeline, from_, from_records, read

__all__ = [
    "Job",
    "JobFailed",
    "Pipeline",
    "Step",
    "__version__",
    "chart",
    "configure",
    "from_",
    "from_records",
    "last_job",
    "read",
]

_HOMES = {
    "Step": "engine.code.step",
    **dict.fromkeys(["Job", "last_job"], "job"),
    **dict.fromkeys(["Pipeline", "from_", "from_records", "read"], "pipeline"),
}


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module("mr_magics.magics.extension").load(shell)


def __getattr__(name: str) -> Any:
    if name == "chart":
        return importlib.import_module("mr_magics.display.chart")
    if name not in _HOMES:
        raise AttributeError(f"module 'mr_magics' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mr_magics.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

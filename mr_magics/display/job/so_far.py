"""The chart or the top rows for the input read so far, under the card of a cell that waits for its job."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle

from mr_magics.core.errors import UsageError
from mr_magics.display import markup as m
from mr_magics.display import view
from mr_magics.handle import Job, while_waiting

if TYPE_CHECKING:
    import pandas as pd

SECONDS, _WORK_FOR_EACH = 1.0, 10


class SoFar:
    """`draw` makes a chart of some rows. Without it they are shown as a table."""

    def __init__(self, draw: Callable[[pd.DataFrame], Any] | None) -> None:
        self._draw, self._share, self._has_looked = draw, 0.0, False
        self._output: DisplayHandle | None = None
        self._due: float | None = None

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """For the job that the block runs. If that is stopped, what it last showed stays."""
        token = while_waiting.set(self._look if view.is_notebook() else None)
        try:
            yield
        finally:
            while_waiting.reset(token)

    def _look(self, job: Job) -> None:
        """A quick job shows nothing, and one with very many keys is redrawn less often."""
        self._due = self._due or time.monotonic() + SECONDS
        if time.monotonic() < self._due:
            return
        started, began = time.monotonic(), time.thread_time()
        rows = job.so_far()
        is_first = rows is not None and not self._has_looked  # it loads libraries, and may compile
        self._has_looked |= is_first
        is_news = rows is not None and len(rows) and rows.attrs["share"] != self._share
        if rows is not None and is_news:
            self._share = rows.attrs["share"]
            with contextlib.suppress(UsageError):  # it may suit the whole result
                if self._draw:
                    self._show_chart(self._draw(rows).marked(rows.attrs["note"]), not _plotly_redraws())
                else:
                    self._show(_table(rows))
        took = 0.0 if is_first else time.thread_time() - began
        self._due = started + max(SECONDS if is_news else SECONDS / 4, _WORK_FOR_EACH * took)

    def settle(self, chart: Any = None) -> bool:
        """The job has succeeded. The chart, or nothing, replaces what was shown. Whether anything was."""
        if self._output and chart is not None:
            self._show_chart(chart, afresh=True)  # the server's Plotly may be older than the kernel's
        elif self._output:
            self._show({"text/plain": "", "text/html": ""})
        return bool(self._output)

    def _show_chart(self, chart: Any, afresh: bool) -> None:
        forms = chart.forms()
        if afresh and self._output:
            self._show({"text/plain": "", "text/html": m.div(f"height:{chart.layout.height}px")})
        self._show(forms)

    def _show(self, forms: view.Bundle) -> None:
        if self._output:
            self._output.update(forms, raw=True)
        else:
            self._output = DisplayHandle()
            self._output.display(forms, raw=True)


def _plotly_redraws() -> bool:
    """Before 7.2 its JupyterLab extension ignores a chart that comes in place of another."""
    import plotly

    return tuple(map(int, plotly.__version__.split(".")[:2])) >= (7, 2)


def _table(rows: pd.DataFrame) -> view.Bundle:
    note, shown = rows.attrs["note"], view.shell().display_formatter.format(rows)[0]
    html = m.joined([m.note(note), m.Html(shown.get("text/html", ""))])
    return view.bundle(f"{note}\n{shown['text/plain']}", html)

"""What the console shows, and where: in a notebook, terminal IPython or a script. Asking imports nothing."""

from __future__ import annotations

import sys
import time
from abc import ABC, abstractmethod
from typing import Any

from mr_magics.core.text import moment, printable
from mr_magics.display import markup as m

Bundle = dict[str, Any]
"""An output's forms, by MIME type."""


class View(ABC):
    """Something that changes, or has buttons. `live.show` keeps it true, and brings it the clicks."""

    seconds: float | None = None
    """Between redraws. Without it, only a click changes the view."""

    is_of_a_job = False
    """If so, it is redrawn even if unseen, and shown again after a reload or a new run of its cell."""

    blocks_cell = False

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def html(self) -> m.Html:
        """What its frame holds."""

    def act(self, action: str, argument: Any) -> object:
        """Answers a click, or a request of the browser's script, which gets what this returns."""
        return None

    def is_final(self) -> bool:
        """Whether it will never change again."""
        return False

    def still(self, html: m.Html, *, orphaned: bool) -> tuple[str, m.Html]:
        """Its text and its `html` as they are saved: true whenever they are read.

        The `orphaned` form is for when the kernel has gone.
        """
        reason = ", before the kernel stopped" if orphaned else ""
        stamp = f"As it was at {moment(time.time())}{reason}. Run the cell again to renew it."
        return self.text(), m.joined(
            [m.without_controls(html), m.div("margin-top:6px;font-size:11px", m.muted(stamp))]
        )

    def bundle(self, text: str, framed: m.Html) -> Bundle:
        return bundle(text, framed)

    def lose_cell(self, *, ran_again: bool) -> None:
        """The cell has run again, or its page was reloaded. What else it had to show will not appear."""
        return

    def close(self) -> None:
        """No more clicks will come."""
        return


def shell() -> Any:
    """IPython's shell, or `None` in a script."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def is_notebook() -> bool:
    return getattr(shell(), "kernel", None) is not None


def bundle(text: str, html: str) -> Bundle:
    return {"text/plain": printable(text), "text/html": str(html)}


def show_static(forms: Bundle) -> None:
    if not is_notebook():
        print(forms["text/plain"])
        return
    from IPython.display import display

    display(forms, raw=True)

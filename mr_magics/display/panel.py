"""A live output: HTML that the kernel replaces, with buttons that call back. It can end as static HTML."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from mr_magics.display.surface import bundle

_ASSETS = Path(__file__).with_name("assets")
_LINGER_SECONDS = 10
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def asset(name: str) -> Any:
    """A file beside this one, as a trait for the browser."""
    return traitlets.Unicode((_ASSETS / name).read_text(encoding="utf-8")).tag(sync=True)


class Widget(anywidget.AnyWidget):
    _css = asset("controls.css")

    def show(self, text: str, html: str) -> None:
        """The text and the HTML are for where widgets do not work. Call it in the cell's own thread."""
        view = {"version_major": 2, "version_minor": 1, "model_id": self.model_id}
        self._handle = display({**bundle(text, html), _WIDGET_VIEW: view}, raw=True, display_id=True)

    def freeze(self, text: str, html: str) -> None:
        """A saved widget reopens as "model not found", so static HTML takes its place."""
        self._handle.update(bundle(text, html), raw=True)
        # The browser may still be setting up the widget of a quick job, and would report its loss.
        closing = threading.Timer(_LINGER_SECONDS, self._release)
        closing.daemon = True
        closing.start()

    def _release(self) -> None:
        self.layout.close()
        self.close()


class Panel(Widget):
    _esm = asset("panel.js")
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, text: str, html: str, act: Callable[[str, str], None]) -> None:
        """`act` gets each click's action and argument, and "seen" each minute that the output shows."""
        super().__init__(html=str(html))
        self.on_msg(lambda _, message, buffers: act(message["action"], message.get("argument", "")))
        self.show(text, html)

"""The widget of an upload: it passes the browser's messages on, and sends each answer back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import traitlets

from mr_magics.display import markup as m
from mr_magics.display.panel import Widget, asset

Answer = Callable[[Mapping[str, Any], Sequence[Any]], dict[str, Any]]


class UploadDialog(Widget):
    _esm = asset("upload.js")
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, folder_name: str, answer: Answer) -> None:
        zone = m.tag(
            "div",
            "Drop files or folders here, or ",
            m.tag("button", "Choose files"),
            m.tag("input", type="file", multiple=True, hidden=True),
            class_="mr-drop",
        )
        title = m.heading([m.span("margin-right:10px", m.strong("Upload")), m.muted(f"into {folder_name}")])
        super().__init__(html=str(m.frame(title, zone, m.tag("div", class_="mr-files"))))
        self.on_msg(
            lambda _, message, buffers: self.send({"file": message["file"], **answer(message, buffers)})
        )

"""Messages to and from the browser, also while a cell runs. All use of ipykernel's private parts is here.

A widget's own messages wait behind the running cell. So the widget only loads our script (`assets/live.js`)
and carries messages *to* it. The script answers on the kernel's control channel, which has its own thread.
That is no standard use of the channel, so the widget's ordinary messages remain as the fallback.
"""

from __future__ import annotations

import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from mr_magics.display.view import Bundle, shell

Message = Mapping[str, Any]

_CONTROL_MESSAGE = "mr_magics_request"
_SILENT_SECONDS = 2  # with no word about our last message, the page may have been reloaded or closed
_CALLING_SECONDS = 60  # how long after our last message a new page is still looked for
_LINGER_SECONDS = 10
_MOST_WIDGETS = 3

_channels: dict[str, Channel] = {}
_comms: set[str] = set()


def _asset(*names: str) -> Any:
    texts = (Path(__file__).with_name("assets").joinpath(name).read_text("utf-8") for name in names)
    return traitlets.Unicode("\n".join(texts)).tag(sync=True)


class _Loader(anywidget.AnyWidget):
    _esm = _asset("upload.js", "live.js")
    _css = _asset("controls.css")
    about = traitlets.Dict().tag(sync=True)
    layout = None  # it would be a second widget, with no use here


class Channel:
    """One serves a whole page of JupyterLab or Notebook 7, where a widget needs no view to run its script.

    Elsewhere each output has its own, and is that widget's view; `output` then has its id and first HTML.
    """

    def __init__(self, receive: Callable[[Channel, Message], None], output: Message | None = None) -> None:
        self.is_for_page = output is None
        self._receive, self._id = receive, uuid.uuid4().hex
        self._about = {"channel": self._id, "control": _open_control_channel(), "output": output}
        self._widgets: list[_Loader] = []
        self._is_greeted = False
        self.is_direct = False  # whether a page has reached the control channel
        self._sent, self._unanswered_since = 0.0, math.inf
        _channels[self._id] = self
        self._load_script()

    def as_view(self, forms: Bundle, metadata: Bundle) -> tuple[Bundle, Bundle]:
        """An output with the widget added, for the front ends that prefer it."""
        own_forms, own_metadata = self._widgets[-1]._repr_mimebundle_() or ({}, {})
        return own_forms | forms, own_metadata | metadata

    @property
    def is_heard(self) -> bool:
        """Whether a script is there to draw what is sent."""
        return self._is_greeted and time.monotonic() < self._unanswered_since + _SILENT_SECONDS

    def send(self, message: Message, *, expects_receipt: bool = False) -> None:
        if not self._is_greeted:
            return
        if expects_receipt and self.is_direct:
            self._sent = time.monotonic()
            self._unanswered_since = min(self._unanswered_since, self._sent)
        self._widgets[-1].send({**message, "channel": self._id})

    def answer(self, request: Message, value: object = None) -> None:
        self.send({"answer": request["id"], "value": value})

    def close(self) -> None:
        """Not at once: the browser may still be setting up the widget of a quick job, and would complain."""

        def release() -> None:
            del _channels[self._id]
            self._close_widgets(keep=0)

        closing = threading.Timer(_LINGER_SECONDS, release)
        closing.daemon = True
        closing.start()

    def hear(self, message: Message, buffers: Sequence[Any]) -> None:
        if message["action"] == "goodbye":
            self._sent = time.monotonic()
            self._unanswered_since = self._sent - _SILENT_SECONDS
            return
        self._unanswered_since = math.inf
        if message["action"] == "hello":
            self._is_greeted = True
            if self.is_for_page and message["argument"]["direct"] and not self.is_direct:
                self.is_direct = True
                threading.Thread(target=self._look_for_page, name="mr-magics-page", daemon=True).start()
        if buffers:
            message = {**message, "argument": {**message["argument"], "data": bytes(buffers[0])}}
        self._receive(self, message)

    def _look_for_page(self) -> None:
        """A reloaded page cannot ask a busy kernel for its widgets, but it does run a new widget's script."""
        while threading.main_thread().is_alive():
            pause, now = 1.0, time.monotonic()
            if not self.is_heard and now < self._sent + _CALLING_SECONDS:
                self._load_script()
                pause = min(15, 2 + (now - min(now, self._unanswered_since)) / 10)
            time.sleep(pause)

    def _load_script(self) -> None:
        widget = _Loader(about=self._about)
        widget.on_msg(lambda _, message, buffers: self.hear(message, buffers))
        _comms.add(widget.model_id)
        self._widgets.append(widget)
        self._close_widgets(keep=_MOST_WIDGETS)

    def _close_widgets(self, keep: int) -> None:
        while len(self._widgets) > keep:
            widget = self._widgets.pop(0)
            self._is_greeted &= bool(self._widgets)
            _comms.remove(widget.model_id)
            widget.close()


@cache
def _open_control_channel() -> str | None:
    """The type of message that reaches us while a cell runs, if this kernel can have one."""
    kernel = shell().kernel
    with suppress(AttributeError):
        publish, handlers, parent_on = kernel._publish_status, kernel.control_handlers, kernel.get_parent

        def publish_status(status: str, channel: str, parent: Message | None = None) -> None:
            # The kernel says "idle" after every message, even in mid-cell, and servers cull idle kernels.
            if parent := _parent_of_status(parent or parent_on(channel)):
                publish(status, channel, parent)

        kernel._publish_status, handlers[_CONTROL_MESSAGE] = publish_status, _hear_control_message
        return _CONTROL_MESSAGE
    return None


def _parent_of_status(request: Message) -> Message | None:
    """Our control messages get no status. Those that loading a widget causes get one that nobody tracks."""
    header = request.get("header", {})
    kind = header.get("msg_type", "")
    if kind == _CONTROL_MESSAGE:
        return None
    is_upkeep = kind.endswith("_subshell_request") or (kind == "comm_close" and header.get("subshell_id"))
    if is_upkeep or request.get("content", {}).get("comm_id") in _comms:
        return {"header": {**header, "msg_type": "comm_info_request"}}
    return request or {"header": {}}


def _hear_control_message(stream: object, identity: object, message: Message) -> None:
    if channel := _channels.get(message["content"]["channel"]):
        channel.hear(message["content"], message["buffers"])

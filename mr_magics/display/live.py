"""Live output: a view that is redrawn, hears its clicks, and ends as static HTML.

The notebook itself holds only a static form, which says when it was true. So it can be saved at any moment.

- In JupyterLab and Notebook 7, the page's script lays the live form over the static one.
- In another front end, the same script runs in a widget, which takes the static form's place until the end.
- While no script answers, display updates renew the static form once a second.
"""

from __future__ import annotations

import queue
import threading
import time
import uuid
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from mr_magics.core import settings
from mr_magics.core.secrets import mask
from mr_magics.display import markup as m
from mr_magics.display.view import Bundle, View, is_notebook, shell, show_static

if TYPE_CHECKING:
    from mr_magics.display.channel import Channel, Message

_UPDATE_SECONDS = 1
_WIDGET_SECONDS = 5  # that a widget has to load, before display updates take its place
_UNSEEN_SECONDS = 600  # after which a view that was cleared, closed or hidden rests
_MOST_OUTPUTS, _MOST_ANSWERS = 100, 64

_outputs: dict[str, LiveOutput] = {}  # also ended ones, for a page that was away when they ended


def show(view: View) -> None:
    """Call it in the cell's own thread."""
    if not is_notebook() or view.is_final() or not (CellRun.current().has_user or view.is_of_a_job):
        text, html = _last_form(view, view.html())
        show_static(view.bundle(text, m.frame(html)))
        return
    _watch_cells()
    spare = [one for one in _outputs.copy().values() if not (one.view and one.view.is_of_a_job)]
    for output in sorted(spare, key=lambda one: bool(one.view))[:-_MOST_OUTPUTS]:
        output.end()
        _outputs.pop(output.id, None)
    LiveOutput(view)


def redraw(view: View) -> None:
    """At once, in this thread: a job's last state must be out before its cell ends."""
    for output in _outputs_of(view):
        output.redraw()


def is_in_this_cell(view: View) -> bool:
    return any(output.cell.run == CellRun.current().run for output in _outputs_of(view))


def _last_form(view: View, html: m.Html) -> tuple[str, m.Html]:
    return (view.text(), view.html()) if view.is_final() else view.still(html, orphaned=False)


def _outputs_of(view: View) -> list[LiveOutput]:
    return [output for output in _outputs.copy().values() if output.view is view]


@dataclass(frozen=True)
class CellRun:
    """One run of a cell, as the front end asked for it."""

    id: str | None
    run: str | None
    client: str | None
    has_user: bool  # not under nbconvert and its kin
    is_in_jupyterlab: bool  # or in Notebook 7

    @classmethod
    def current(cls) -> CellRun:
        request = shell().get_parent() or {}
        header, metadata, content = (request.get(part) or {} for part in ("header", "metadata", "content"))
        return cls(
            metadata.get("cellId") or content.get("code"),
            header.get("msg_id"),
            header.get("session"),
            content.get("allow_stdin", True),
            "deletedCells" in metadata,
        )


class LiveOutput:
    """It has a thread of its own, so that a slow listing in one view holds up no Cancel in another."""

    def __init__(self, view: View) -> None:
        self.id, self.cell = uuid.uuid4().hex, CellRun.current()
        self.view: View | None = view  # until the end
        self._requests: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._answers: OrderedDict[str, object] = OrderedDict()
        self._lock = threading.RLock()
        self._problem = ""
        self._last_words: Message = {}
        self._end_was_seen = False
        self._born = self._seen = self._updated = self._saved_at = time.monotonic()
        self._painted = self._displayed = html = view.html()
        self._channel: Channel | None = None
        self._shows_widget = False
        with self._lock:
            self._begin(view, html)
        threading.Thread(target=self._serve, args=(view,), name="mr-magics-view", daemon=True).start()

    def _begin(self, view: View, html: m.Html) -> None:
        from IPython.display import display

        still, metadata = self._still(view, html), self._metadata
        if self.cell.is_in_jupyterlab:
            self._channel = _page()
        elif self.cell.has_user and not view.blocks_cell:  # else it could not answer
            from mr_magics.display.channel import Channel

            self._channel = Channel(_receive, {"id": self.id, "html": still["text/html"]})
            self._shows_widget = True
            still, metadata = self._channel.as_view(still, metadata)
        _outputs[self.id] = self
        self._paint(view, html, whole=True)  # first, so that the static form never flashes up
        display(still, metadata=metadata, raw=True, display_id=self.id)

    def redraw(self) -> None:
        with self._lock:
            if not (view := self.view):
                return
            if view.is_final():
                self.end()
                return
            html, now = self._html(view), time.monotonic()
            if html != self._painted:
                self._paint(view, html, whole=now >= self._saved_at + _UPDATE_SECONDS or not view.seconds)
            due = self._born + _WIDGET_SECONDS if self._shows_widget else self._updated + _UPDATE_SECONDS
            if html != self._displayed and now >= due and not (self._channel and self._channel.is_heard):
                self._displayed, self._updated, self._shows_widget = html, now, False
                self._update(self._still(view, html), self._metadata)

    def end(self) -> None:
        with self._lock:
            if not (view := self.view):
                return
            self.view = None
            self._requests.put(None)
            view.close()
            text, html = _last_form(view, self._painted)
            saved = self._static(view, text, html)
            self._last_words = {"html": m.frame(html), "saved": saved, "final": True}
            self._end_was_seen = not view.is_of_a_job
            self._send(self._last_words)
            self._update(saved, {})
            if self._channel and not self._channel.is_for_page:
                self._channel.close()

    def greet(self, channel: Channel, client: str, known: list[str]) -> None:
        """A script has started, or has its connection back. It may have missed anything."""
        if channel is not self._channel:
            return
        is_new_page = channel.is_for_page and client != self.cell.client
        if self.view:
            self._requests.put({"action": "hello", "argument": is_new_page})
        elif self.id in known or not self._end_was_seen:
            self._send({**self._last_words, "cell": is_new_page and self.cell.id})

    def hear(self, request: Message) -> bool:
        """Whether an answer will follow, if it needs one."""
        if request["action"] == "seen":
            self._seen = time.monotonic()
            self._end_was_seen |= bool(request.get("argument"))
        elif self.view:
            self._requests.put(request)
        return bool(self.view) or request["action"] == "seen"

    def _serve(self, view: View) -> None:
        while self.view and threading.main_thread().is_alive():
            try:
                request = self._requests.get(timeout=view.seconds)
            except queue.Empty:
                request = None
            if request or view.is_of_a_job or self._may_be_blocked():
                self._seen = time.monotonic()
            if request and request["action"] == "hello":
                self._paint_afresh(view, is_new_page=request["argument"])
            elif request:
                self._act(view, request)
            elif time.monotonic() < self._seen + _UNSEEN_SECONDS:
                self.redraw()

    def _may_be_blocked(self) -> bool:
        """Word that the view is seen could be waiting behind a running cell."""
        return not (self._channel and self._channel.is_direct) and shell().displayhook.exec_result is not None

    def _paint_afresh(self, view: View, *, is_new_page: bool) -> None:
        assert self._channel
        with self._lock:
            if not self.view:
                return
            if is_new_page:
                view.lose_cell(ran_again=False)
            html = self._html(view)
            if not self._channel.is_for_page and not self._shows_widget:
                self._shows_widget = True
                self._update(*self._channel.as_view(self._still(view, html), self._metadata))
            self._paint(view, html, whole=True, cell=is_new_page and view.is_of_a_job and self.cell.id)

    def _act(self, view: View, request: Message) -> None:
        """After a cut, the browser repeats what had no answer. It is done once."""
        assert self._channel
        if request["id"] not in self._answers:
            answer, self._problem = None, ""
            try:
                answer = view.act(request["action"], request.get("argument"))
            except Exception as error:  # there is no cell to raise it in
                self._problem = mask(str(error) or repr(error), settings.current())
            self._answers[request["id"]] = answer
            if len(self._answers) > _MOST_ANSWERS:
                self._answers.popitem(last=False)
        self._saved_at = 0
        self.redraw()
        self._channel.answer(request, self._answers[request["id"]])

    def _html(self, view: View) -> m.Html:
        return m.joined([view.html(), m.note(self._problem, m.RED) if self._problem else None])

    @property
    def _metadata(self) -> dict[str, str]:
        """By which the script finds an output that has not ended, in the notebook."""
        return {"mr_magics": self.id}

    def _still(self, view: View, html: m.Html, *, orphaned: bool = False) -> Bundle:
        return self._static(view, *view.still(html, orphaned=orphaned))

    def _static(self, view: View, text: str, html: m.Html) -> Bundle:
        """By its class, the script finds it on the page."""
        return view.bundle(text, m.tag("div", m.frame(html), class_=f"mr-static mr-output-{self.id}"))

    def _paint(self, view: View, html: m.Html, *, whole: bool, **more: Any) -> None:
        """The `whole` has the static forms too, for the script to keep when the kernel cannot."""
        self._painted = html
        if not self._channel:
            return
        if whole:
            self._saved_at = time.monotonic()
            more |= {"saved": self._still(view, html), "orphaned": self._still(view, html, orphaned=True)}
        self._send({"html": m.frame(html), **more})

    def _send(self, message: Message) -> None:
        if self._channel:
            self._channel.send({"output": self.id, **message}, expects_receipt=True)

    def _update(self, forms: Bundle, metadata: dict[str, str]) -> None:
        from IPython.display import update_display

        update_display(forms, metadata=metadata, raw=True, display_id=self.id)


@cache
def _page() -> Channel:
    from mr_magics.display.channel import Channel

    return Channel(_receive)


def _receive(channel: Channel, request: Message) -> None:
    """In the kernel's control thread, which interrupts need too, so it does nothing slow."""
    if request["action"] == "hello":
        channel.answer(request)
        for output in _outputs.copy().values():
            output.greet(channel, request["argument"]["client"], request["argument"]["known"])
    elif not ((asked := _outputs.get(request["output"])) and asked.hear(request)) and "id" in request:
        channel.answer(request)


@cache
def _watch_cells() -> None:
    shell().events.register("pre_run_cell", _before_cell)


def _before_cell(_: object = None) -> None:
    """Running a cell clears its outputs. A job that goes on must not lose its card with them."""
    cell = CellRun.current()
    for output in _outputs.copy().values():
        if (view := output.view) and cell.id and output.cell.id == cell.id and output.cell.run != cell.run:
            with suppress(OSError):  # its store may be gone by now
                output.end()
            if view.is_of_a_job:
                view.lose_cell(ran_again=True)
                show(view)

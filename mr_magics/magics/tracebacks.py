"""How a magic's errors look. Each is still raised, so that Run All stops and `%debug` works."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import TracebackType
from typing import TYPE_CHECKING

from mr_magics.core import settings
from mr_magics.core.errors import UsageError, shown_as
from mr_magics.core.secrets import mask

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_PLUMBING = ("mr_magics", "IPython", "contextlib")


@contextmanager
def one_line_errors() -> Iterator[None]:
    """For a missing file, say, or an interrupt, where a traceback would show only our own code."""
    try:
        yield
    except UsageError as error:
        with suppress(UsageError):  # a setting may be what is wrong
            error.args = (mask(str(error), settings.current()),)
        raise
    except (OSError, KeyboardInterrupt) as error:
        if not hasattr(error, "_render_traceback_"):
            reason = "; ".join(filter(None, [str(error), *getattr(error, "__notes__", ())])) or "stopped"
            shown_as(error, [f"{type(error).__name__}: {mask(reason, settings.current())}"])
        raise


@contextmanager
def users_frames_only(shell: InteractiveShell) -> Iterator[None]:
    """For an exception in the user's code, whose traceback then starts there."""
    try:
        yield
    except Exception as error:
        if hasattr(error, "_render_traceback_"):
            raise
        if start := first_users_frame(error.__traceback__):
            shown_as(error, shell.InteractiveTB.structured_traceback(type(error), error, start, tb_offset=0))
        elif type(error).__module__.startswith("mr_magics."):  # such as one from JavaScript
            shown_as(error, f"{type(error).__name__}: {error}".splitlines())
        raise


def first_users_frame(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and str(traceback.tb_frame.f_globals.get("__name__")).partition(".")[0] in _PLUMBING:
        traceback = traceback.tb_next
    return traceback

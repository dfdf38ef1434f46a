"""Turns an exception in the user's code into a `Failure`."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable
from dataclasses import replace
from types import FrameType

from mr_magics.errors import Failure, Frame, brief
from mr_magics.modules import is_installed
from mr_magics.pickling import freeze

_MOST_FRAMES = 4
_LONGEST_REASON = 2000


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "mr_magics"


def _user_frames(error: BaseException, function: Callable[..., object] | None) -> tuple[Frame, ...]:
    calls = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not _is_ours(frame)]
    frames = [Frame(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in calls]
    frames = [frame for frame in frames if not is_installed(frame.file)]
    if not frames and (code := getattr(function, "__code__", None)):
        frames = [Frame(code.co_filename, code.co_firstlineno, code.co_name)]
    return tuple(frames if len(frames) <= _MOST_FRAMES else frames[:1] + frames[1 - _MOST_FRAMES :])


def failure_from(error: BaseException, role: str, function: Callable[..., object] | None = None) -> Failure:
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    ours = type(error).__module__.startswith("mr_magics.")
    reason = str(error) if ours else "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, TypeError) and re.search(r"\bValues\b", reason):
        reason += "\nA reducer's values are a read-only sequence; use list(values) or iter(values)."
    return Failure(reason[:_LONGEST_REASON], role, frames=_user_frames(error, function))


def with_pair(failure: Failure, key: object, record: object) -> Failure:
    failure = replace(failure, shown_key=brief(key), shown_record=brief(record))
    with contextlib.suppress(Exception):  # the user's code may have left it unpicklable
        failure = replace(failure, pair=freeze((key, record)))
    return failure

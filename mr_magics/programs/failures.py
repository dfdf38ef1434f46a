"""Turns an exception in the user's code into a `Failure` that names its frames and its record."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

from mr_magics.core import columns
from mr_magics.core.batch import Batch, Groups
from mr_magics.core.errors import Failure, Frame, brief
from mr_magics.core.modules import is_installed
from mr_magics.core.pickling import freeze
from mr_magics.core.text import shortened
from mr_magics.programs.values import StoredValues

VALUES_KEPT, BYTES_KEPT = 10_000, 4 << 20
_MOST_FRAMES = 4
_LONGEST_REASON = 2000


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "mr_magics"


def definition_of(function: object) -> tuple[Frame, ...]:
    """Its first line, for a failure that no line of it raised."""
    code = getattr(function, "__code__", None)
    return (Frame(code.co_filename, code.co_firstlineno, code.co_name),) if code else ()


def _user_frames(error: BaseException, function: Callable[..., object] | None) -> tuple[Frame, ...]:
    calls = [(frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not _is_ours(frame)]
    frames = [Frame(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in calls]
    frames = [frame for frame in frames if not is_installed(frame.file)]
    if not frames:
        return definition_of(function)
    return tuple(frames if len(frames) <= _MOST_FRAMES else frames[:1] + frames[1 - _MOST_FRAMES :])


def failure_from(error: BaseException, role: str, function: Callable[..., object] | None = None) -> Failure:
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    ours = type(error).__module__.startswith("mr_magics.")
    reason = str(error) if ours else "".join(traceback.format_exception_only(error)).strip()
    reason = shortened(reason, _LONGEST_REASON) + _stored_values_note(error)
    return Failure(reason, role, frames=_user_frames(error, function))


def _stored_values_note(error: BaseException) -> str:
    """Some C code, such as that of `json` and `heapq`, takes nothing but a real list."""
    if isinstance(error, TypeError) and re.search("list|StoredValues", str(error)):
        for frame, _ in traceback.walk_tb(error.__traceback__):
            for value in frame.f_locals.values():
                if type(value) is StoredValues:
                    return f"\n{value.why_no_list()} If memory allows, list(values) makes a real list."
    return ""


def with_pair(failure: Failure, key: object, record: object) -> Failure:
    failure = replace(failure, shown_key=brief(key), shown_record=brief(record))
    with contextlib.suppress(Exception):  # the user's code may have left it unpicklable
        failure = replace(failure, pair=freeze((key, record)))
    return failure


def with_record(batch: Batch | Groups, failure: Failure, row: int) -> Failure:
    """Adds the record or the group at this position to a failure."""
    if isinstance(batch, Groups):
        return _with_group(batch, failure, row)
    failure = with_pair(failure, *batch.pair(row))
    return replace(failure, file=batch.file, line=batch.line(row))


def _with_group(batch: Groups, failure: Failure, row: int) -> Failure:
    start, size = int(batch.sizes[:row].sum()), batch.sizes[row]
    values: list[Any] = []
    room = BYTES_KEPT
    for frame in batch.frames:
        if "value" not in frame or len(values) == VALUES_KEPT or room <= 0:
            break
        values += columns.decode(frame["value"].slice(start, min(size, VALUES_KEPT - len(values))))
        room -= columns.size_of(frame)
    return with_pair(failure, columns.value_at(batch.keys, row), values or None)

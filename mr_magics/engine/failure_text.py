"""A failure in about ten lines: where, the user's own frames with their source, and what."""

from __future__ import annotations

import linecache
import os
import sys

from mr_magics.errors import Failure, Frame


def describe(failure: Failure) -> str:
    subject = f"the {failure.role}" if failure.role else "the job"
    lines = [f"{subject} failed" + (f" in step {failure.step}" if failure.step else "")]
    lines += (f"  {line}" for line in failure.whereabouts())
    for frame in failure.frames:
        lines.append(f"  {_place(frame)}, in {frame.function}")
        if source := (frame.source or linecache.getline(frame.file, frame.line)).strip():
            lines.append(f"    {source}")
    return "\n".join([*lines, failure.reason])


def _place(frame: Frame) -> str:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if cell := shell and shell.compile.format_code_name(frame.file):
        return f"{' '.join(cell)}, line {frame.line}"
    return f'File "{frame.file.removeprefix(os.getcwd() + os.sep)}", line {frame.line}'

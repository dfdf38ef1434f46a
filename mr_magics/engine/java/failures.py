"""Why a Java job failed, from the stack trace in its log: the root cause and the user's own frames."""

from __future__ import annotations

import re

from mr_magics.engine.java.program import Program
from mr_magics.errors import Failure, Frame
from mr_magics.wording import shortened

_STARTS = (re.compile(r"LocalJobRunner\W+job_local\w+\s+"), re.compile(r'Exception in thread "main" '))
_FRAME = re.compile(r"^\s+at (?:\S+/)?([\w.$<>]+)\(([^:)]*)(?::(\d+))?\)", re.MULTILINE)
_NOT_THE_USERS = ("java.", "javax.", "jdk.", "sun.", "com.sun.", "org.apache.hadoop.", "mrmagics.")
_ROLES = {"CombinerRunner.": "combiner", ".MapTask.": "mapper", ".ReduceTask.": "reducer"}
_MOST_FRAMES, _MOST_LINES, _LONGEST_REASON = 3, 8, 1000


def failure_in(stderr: str, stdout: str, program: Program, ending: str, step: int | None) -> Failure:
    """`ending` says how the JVM ended, for when it left no stack trace."""
    start = next(filter(None, (pattern.search(stderr) for pattern in _STARTS)), None)
    if not start:
        lines = f"{stdout}\n{stderr}".splitlines()
        told = [
            shortened(line, _LONGEST_REASON)
            for line in lines
            if line.strip() and not line.startswith(("WARN", "\tat "))
        ]
        return Failure("\n".join([f"{program.main_class} {ending}", *told[-_MOST_LINES:]]), step=step)
    trace = re.split(r"\n(?=Exception in thread |(?:WARN|ERROR) )", stderr[start.end() :])[0]
    causes = trace.split("\nCaused by: ")
    reason = shortened(_FRAME.split(causes[-1])[0].partition("\n\t... ")[0].strip(), _LONGEST_REASON)
    role = next((role for mark, role in _ROLES.items() if mark in trace), "")
    frames = next(filter(None, (_own_frames(cause, program) for cause in reversed(causes))), ())
    return Failure(reason, role, step, frames=frames)


def _own_frames(cause: str, program: Program) -> tuple[Frame, ...]:
    lines, frames = program.source.splitlines(), list[Frame]()
    for method, file, number in _FRAME.findall(cause):
        function, line = re.sub(r".*[.$](?=[^.$]+\.[^.]+$)", "", method), int(number or 0)
        # The compiler adds a bridge of the same name around a method with generic types.
        if not method.startswith(_NOT_THE_USERS) and not (frames and frames[-1].function == function):
            source = lines[line - 1] if file == program.source_file and 0 < line <= len(lines) else None
            frames.append(Frame(file, line, function, source))
    return tuple(reversed(frames[:_MOST_FRAMES]))

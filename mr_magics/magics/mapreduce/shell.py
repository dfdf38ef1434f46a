"""`mr-magics run`: the line of `%mapreduce --script`, from a shell."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from mr_magics.core import settings
from mr_magics.core.errors import JobFailed, TaskFailed, UsageError, describe
from mr_magics.core.secrets import mask, masked_command
from mr_magics.core.text import printable
from mr_magics.formats.write.parts import WriteOptions, write_part
from mr_magics.handle import Job
from mr_magics.magics.line import Word
from mr_magics.magics.mapreduce import options
from mr_magics.magics.mapreduce.request import Request

_OURS = os.path.join(Path(__file__).parents[2], "")
_ONLY_IN_A_NOTEBOOK = ("into", "chart", "x", "y", "color", "title", "background", "lang", "script")
_HELP = f"""usage: mr-magics run JOB INPUT... [options]

Run the job in a .py or .js file over files, folders, globs or URLs.

Without -o, the result goes to stdout: pairs as lines of text, and rows as JSON lines, unless
--output-format says otherwise. Progress and what the job prints go to stderr. A failure exits with 1.
Settings come from the environment, as in MR_MAGICS_WORKERS=4.
{options.reference(without=_ONLY_IN_A_NOTEBOOK)}"""


def run_command(arguments: Sequence[str]) -> int:
    """The exit status. `kill` stops the job as an interrupt does, so it writes no output."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stdout = sys.stdout
    try:
        with contextlib.redirect_stdout(sys.stderr):  # the script may print as it is loaded
            _run(arguments, stdout.buffer)
        stdout.flush()
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
    except KeyboardInterrupt:
        print("mr-magics: stopped", file=sys.stderr)
        return 128 + signal.SIGINT
    except (UsageError, OSError, JobFailed, TaskFailed) as error:
        log = error.job.log if isinstance(error, JobFailed) and error.job else ""
        reason = describe(error.failure) if isinstance(error, TaskFailed) else str(error)
        print(printable(mask(f"{log}mr-magics: {reason}", settings.current())), file=sys.stderr)
        return 1
    except Exception as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not frame.filename.startswith(_OURS)
        ]
        if not frames and not isinstance(error, SyntaxError):  # so it is not the script's
            raise
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        print(printable(mask("".join(lines), settings.current())), end="", file=sys.stderr)
        return 1
    return 0


def _run(arguments: Sequence[str], stdout: IO[bytes]) -> None:
    inputs, given = options.parse(
        [Word(((text, True),), {}) for text in arguments]
    )  # the shell has expanded them
    if "help" in given:
        stdout.write(f"{_HELP}\n".encode())
        return
    if unfit := [name for name in _ONLY_IN_A_NOTEBOOK if name in given]:
        raise UsageError(f"{options.spelled(unfit[0])} is only for a notebook; see mr-magics run --help")
    if len(inputs) < 2:
        raise UsageError("name a job and its input: mr-magics run JOB INPUT... [options]")
    printing = {
        name: given.pop(name, None) for name in ("output_format", "compression") if "output" not in given
    }
    form = WriteOptions(*printing.values())
    request = Request(inputs[1:], {**given, "script": inputs[0]})
    pipeline = request.pipeline(request.steps_without_a_cell())
    if given.keys() & {"explain", "trace"}:
        shown = pipeline.explain() if "explain" in given else pipeline.trace(request.traced)
        stdout.write(f"{printable(str(shown))}\n".encode())
        return
    line = " ".join(masked_command(argument) for argument in arguments)
    job = request.run(pipeline, f"%mapreduce --script {line}\n")
    sys.stderr.write(printable(job.log))
    if "output" not in given:
        is_json = job.result.kinds.are_rows and not printing["output_format"]
        _print_result(job, replace(form, format="jsonl") if is_json else form, stdout)


def _print_result(job: Job, form: WriteOptions, stdout: IO[bytes]) -> None:
    result = job.result
    write_part(result.rows, stdout, form, result.kinds.schema(result.schema), result.kinds)

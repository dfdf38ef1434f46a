"""The magics, as IPython sees them. Each loads its work on first use, so that `%load_ext` returns quickly."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from types import FrameType
from typing import TYPE_CHECKING, Any

from IPython.core.magic import Magics, line_cell_magic, line_magic, magics_class, no_var_expand

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import masked_command
from mr_magics.engine.cluster.registry import warm_up
from mr_magics.magics.completion import add_completion
from mr_magics.magics.line import (
    Word,
    first_line,
    join_continued_magics,
    refuse_empty_variables,
    split,
)
from mr_magics.magics.mapreduce import options
from mr_magics.magics.tracebacks import one_line_errors

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_BRACED = re.compile(r"(?<!\$)\{([^\W\d]\w*)\}")
_MAPREDUCE_HELP = f"""Run the cell's mapper and reducer over files, and give the result as a DataFrame.

    %%mapreduce books --schema "word, count:long" --order-by "count DESC" --take 15 --chart bar
    def mapper(key, line):
        for word in line.split():
            yield word.lower(), 1

    def reducer(word, counts):
        yield word, sum(counts)

Usage:
  %%mapreduce INPUT... [options]
  %mapreduce INPUT... --script FILE [options]

An INPUT is a file, folder, glob or URL, or $name for a path, list, DataFrame, Job or Pipeline.
$name and ${{name}} come from the notebook, else the environment; single quotes protect a $.

The cell may define, or assign as in `reducer = reducer`:
  mapper(key, value)      yields pairs, or dicts as rows; for text, it gets a byte offset and a line
  reducer(key, values)    yields pairs; without one, the job is map only
  combiner(key, values)   shrinks each map's output, and keeps the key
  batch_mapper(keys, values), worker_init()   for a model: lists of records, one load for each worker
  mapper_init, mapper_final, reducer_init, reducer_final
  steps = [mr.Step(...), ...], or an MRJob class
A third parameter, context, has .count(group, name, n), .write(key, value), .input_file and .conf.
{options.reference()}

After a failure, %mr debug replays the record in the debugger. %mr jobs lists all jobs.
"""


@magics_class
class MapReduceMagics(Magics):
    shell: InteractiveShell

    @no_var_expand
    @line_cell_magic
    def mapreduce(self, line: str, cell: str | None = None) -> object:
        from mr_magics.magics.mapreduce.request import Request
        from mr_magics.magics.mapreduce.run import run_mapreduce

        source = f"%mapreduce {masked_command(line)}\n"
        if cell is not None:
            lines = f"{line}\n{cell}".splitlines(keepends=True)
            line, count = first_line(lines)
            body = "".join(lines[count:])
            source = f"%%mapreduce {masked_command(''.join(lines[:count]))}{body}"
            cell = "\n" * count + body  # so that its lines keep their numbers
        with self._errors(line):
            inputs, given = options.parse(words := self._split(line))
            if "overwrite" in given:
                refuse_empty_variables(_output_words(words), "--overwrite could replace the wrong folder")
            if "help" in given:
                print(_MAPREDUCE_HELP)
                return None
            return run_mapreduce(self.shell, Request(inputs, given), cell, source)

    mapreduce.__doc__ = _MAPREDUCE_HELP

    @no_var_expand
    @line_magic
    def hdfs(self, line: str) -> object:
        """Hadoop's file commands, on the local disk, S3, Azure or HDFS.

            %hdfs ls books              a DataFrame, as from du and count
            %hdfs put notes.txt books   with no source, an upload dialog
            %hdfs browse                a file browser
            %hdfs help [COMMAND]        all commands and their options

        $name and ${name} come from the notebook, else the environment; single quotes protect a $.
        """
        from mr_magics.magics.hdfs.command import run_hdfs
        from mr_magics.magics.hdfs.syntax import file_arguments

        with self._errors(line):
            return run_hdfs(file_arguments(self._split(line)), shows=_is_a_statement())

    @no_var_expand
    @line_magic
    def hadoop(self, line: str) -> object:
        """A Hadoop command line, pasted unchanged. It prints what Hadoop prints.

        %hadoop fs -ls books
        %hadoop jar hadoop-streaming.jar -input books -output counts -mapper cat -reducer wc
        %hadoop job -list
        %hadoop classpath
        """
        from mr_magics.magics.hadoop.command import run_hadoop

        with self._errors(line):
            return run_hadoop(self._split(line), line)

    @no_var_expand
    @line_magic
    def mr(self, line: str) -> None:
        """The console. An ID may be cut to its last number; without one, the newest job is meant.

        %mr jobs                  all jobs, live; choose one to see it
        %mr job [ID]              one job: its source, counters, tasks and errors
        %mr log [ID]              what its tasks printed
        %mr debug [ID]            replay the record that it failed on, in the debugger
        %mr kill [ID]             stop it; another kernel's job needs its whole id
        %mr cluster [restart]     the workers, their memory and CPU, and the scratch space
        %mr cache [clear]         the finished work that is kept for later jobs
        %mr config [NAME=VALUE]   show or change settings; NAME= restores the default
        """
        from mr_magics.magics.console import run_console

        with one_line_errors():
            run_console(self.shell, self._split(line))

    @contextmanager
    def _errors(self, line: str) -> Iterator[None]:
        """IPython's other magics fill in `{day}`. Here it is a glob, which then finds nothing."""
        with one_line_errors():
            try:
                yield
            except FileNotFoundError as error:
                names = [name for name in _BRACED.findall(line) if name in self.shell.user_ns]
                if names:
                    error.add_note(f"for the variable {names[0]}, write ${{{names[0]}}}")
                    vars(error).pop("_render_traceback_", None)  # it was made without the note
                raise

    def _split(self, line: str) -> list[Word]:
        return split(line, self.shell.user_ns)


def _is_a_statement() -> bool:
    """Whether the running magic has its line to itself, as opposed to `files = %hdfs ls`."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "run_line_magic":
        frame = frame.f_back
    if not (caller := frame and frame.f_back):
        return False
    line = linecache.getline(caller.f_code.co_filename, caller.f_lineno).strip()
    return line.startswith("get_ipython().run_line_magic(") and line.endswith(("')", '")'))


def _output_words(words: list[Word]) -> list[Word]:
    apart = [word for option, word in pairwise(words) if option.typed in ("-o", "--output")]
    return apart + [word for word in words if word.typed.startswith(("-o=", "--output="))]


def _misplaced_cell_magic(line: str) -> None:
    """`%%mapreduce` works only on the first line of a cell."""
    raise UsageError("%%mapreduce must be the first line of its cell; move what is above it, comments too")


def load(shell: Any) -> None:
    with suppress(OSError, UsageError):  # the first job reports it, and by then %mr config is there to help
        warm_up(settings.current())
    shell.register_magics(MapReduceMagics)
    # Further down a cell, IPython takes `%%mapreduce` for a line magic of this name.
    shell.register_magic_function(no_var_expand(_misplaced_cell_magic), "line", "%mapreduce")
    if join_continued_magics not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(join_continued_magics)
    add_completion(shell)

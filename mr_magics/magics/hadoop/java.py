"""`%hadoop jar` for a user's own jar, and `%%mapreduce --lang java`."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mr_magics.core import settings
from mr_magics.core.errors import UsageError
from mr_magics.core.secrets import mask, masked_command, remember
from mr_magics.formats.schema.fields import parse_schema
from mr_magics.handle import Job, start
from mr_magics.languages.hadoop import as_text
from mr_magics.languages.java import paths
from mr_magics.languages.java.build import code_only, from_jar, from_source
from mr_magics.languages.java.run import JavaCellRunner, JavaRun, JavaRunner, java_folder
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.paths import find_resource, locate_new


def run_jar(jar: str, arguments: list[str], source: str) -> Job:
    """Waits for `main` to end, and prints what it printed."""
    current = settings.current()
    location, folder = find_resource(jar, current), java_folder(current)
    program, own = from_jar(location, paths.reachable(arguments, current), Path(folder.location.path))
    masked_command(shlex.join(arguments))  # which remembers the secrets that variables have put there
    runner = JavaRunner(JavaRun(program, own, folder, program.main_class, source), current)
    job = start(runner, wait=True)
    print(mask(runner.stdout, current), end="")
    return job


def run_java_cell(
    source: str,
    inputs: list[str],
    output: str | None,
    schema: str | None = None,
    conf: Mapping[str, Any] | None = None,
    name: str | None = None,
    overwrite: bool = False,
    wait: bool = True,
    cell: str | None = None,
) -> Job:
    """Compiles `source`, and runs its `main` with the input and an output folder as arguments.

    `cell` is what the history shows.
    """
    current = settings.current()
    if not inputs:
        raise UsageError("name an input: a file, a folder or a glob")
    paths.local_root(current)
    given = [paths.CellInput.of(path, current) for path in inputs]
    destination = None
    if output is not None:
        files = [file for one in given for file in one.files]
        destination = OutputFolder(
            paths.local(locate_new(output, current)), overwrite=overwrite, inputs=files
        )
        destination.check()
    parsed, folder = None if schema is None else parse_schema(schema), java_folder(current)
    program = from_source(source, Path(folder.location.path))
    properties = {setting: as_text(value) for setting, value in (conf or {}).items()}
    remember(properties)
    # Most programs take `args[1]` for the output, and some delete it first, so it must never be an input.
    groups = [[one] for one in given] if _looks_past(len(given), source) else [given]
    arguments = [paths.one_path(group, folder.location / f"input-{i}") for i, group in enumerate(groups)]
    title = name or program.main_class
    run = JavaRun(
        program, arguments, folder, title, cell or source, properties, parsed, tuple(inputs), output
    )
    return start(JavaCellRunner(run, current, destination), wait)


def _looks_past(inputs: int, source: str) -> bool:
    """Whether the code reads the argument that would follow this many inputs."""
    return bool(re.search(rf"(?i)arg[sv]\s*\[\s*({inputs}|\w+\.length\s*-\s*1)\s*\]", code_only(source)))

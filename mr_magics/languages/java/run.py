"""Runs a Java program's `main`, and follows the Hadoop jobs that it submits."""

from __future__ import annotations

import contextlib
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mr_magics.core.counters import NO_RECORDS
from mr_magics.core.errors import Failure, Frame, TaskFailed, UsageError
from mr_magics.core.processes import how_it_ended
from mr_magics.core.settings import Settings
from mr_magics.core.snapshot import Snapshot, StepSnapshot, new_job_id
from mr_magics.core.task import TaskContext
from mr_magics.core.text import shortened
from mr_magics.engine.driver.monitor import Monitor, Stopping
from mr_magics.engine.driver.so_far import AnswerSoFar
from mr_magics.engine.result import Result
from mr_magics.engine.reuse.job import JobCache
from mr_magics.engine.scratch import ScratchFolder
from mr_magics.formats.schema.fields import Schema
from mr_magics.languages.java import paths
from mr_magics.languages.java.build import JavaProgram, hadoop_jars, our_classes
from mr_magics.languages.java.jvm import (
    STATUS,
    HadoopJob,
    JavaProgress,
    Printed,
    read_status,
    start_jvm,
    without_routine_warnings,
)
from mr_magics.languages.java.output import as_result, clear_unfinished, output_files
from mr_magics.storage.commit.output import OutputFolder
from mr_magics.storage.urls import is_url

_POLL_SECONDS = 0.1
_STARTS = (re.compile(r"LocalJobRunner\W+job_local\w+\s+"), re.compile(r'Exception in thread "main" '))
_FRAME = re.compile(r"^\s+at (?:\S+/)?([\w.$<>]+)\(([^:)]*)(?::(\d+))?\)", re.MULTILINE)
_NOT_THE_USERS = ("java.", "javax.", "jdk.", "sun.", "com.sun.", "org.apache.hadoop.", "mrmagics.")
_ROLES = {"CombinerRunner.": "combiner", ".MapTask.": "mapper", ".ReduceTask.": "reducer"}
_MOST_FRAMES, _MOST_LINES, _LONGEST_REASON = 3, 8, 1000


def java_folder(settings: Settings) -> ScratchFolder:
    """For the program and the JVM's own files. It is on this machine, wherever `scratch` is."""
    is_remote = is_url(settings.scratch or "")
    return ScratchFolder(replace(settings, scratch=None) if is_remote else settings, "java")


@dataclass(frozen=True)
class JavaRun:
    program: JavaProgram
    arguments: Sequence[str]
    folder: ScratchFolder
    name: str
    source: str
    conf: Mapping[str, str] = field(default_factory=dict)
    schema: Schema | None = None
    inputs: tuple[str, ...] = ()
    output: str | None = None


class JavaRunner:
    """The result is the output of the last job."""

    def __init__(self, run: JavaRun, settings: Settings) -> None:
        self.stopping = Stopping()
        self.preview: AnswerSoFar | None = None
        self.stdout = ""
        self._run, self._settings, self._root = run, settings, paths.local_root(settings)
        self._folder = Path(run.folder.location.path)
        self._jobs: list[HadoopJob] = []
        our_classes(hadoop_jars())  # what is missing is said before the job starts
        step = StepSnapshot(1, "map/reduce", run.program.main_class, inputs=run.inputs, counters=NO_RECORDS)
        first = Snapshot(
            new_job_id(),
            run.name,
            "running",
            time.time(),
            inputs=run.inputs,
            output=run.output,
            cluster="one JVM on this machine",
            source=run.source,
            steps=(step,),
        )
        self._progress = JavaProgress(first)
        self.monitor = Monitor(self._progress, settings)

    def run(self) -> Result:
        try:
            self.stopping.check()
            result = self._produce()
            JobCache(self._settings, self._run.name, ()).keep_result(self.monitor.latest.id, result, ())
            return result
        finally:
            self._run.folder.remove()

    def user_step(self, number: int | None) -> None:
        return None

    def _produce(self) -> Result:
        self._run_main(self._run.arguments)
        return self._result(self._last_output())

    def _run_main(self, arguments: Sequence[str]) -> None:
        run, task = self._run, TaskContext(cancelled=self.stopping)
        jvm = start_jvm(run.program, arguments, run.conf, self._root, self._folder, self._settings.folder)
        stdout, stderr = Printed(jvm.process.stdout), Printed(jvm.process.stderr)
        try:
            while jvm.process.poll() is None:
                task.check()
                self._look(stdout, stderr)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    jvm.process.wait(_POLL_SECONDS)
        finally:
            jvm.end()
            for printed in (stdout, stderr):
                printed.reader.join(1)
            self._look(stdout, stderr)
            for folder in (self._on_disk(job) for job in self._jobs if not job.succeeded):
                if folder:
                    clear_unfinished(folder)
        code = jvm.process.returncode
        step = next((number for number, job in enumerate(self._jobs, 1) if not job.succeeded), None)
        if code or step:
            ending = how_it_ended(code) + (" before its job had succeeded" if step else "")
            raise TaskFailed(failure_in(stderr.end, stdout.end, run.program, ending, step))

    def _look(self, stdout: Printed, stderr: Printed) -> None:
        self._jobs, self.stdout = read_status(self._folder / STATUS), str(stdout.start)
        self._progress.update(self._jobs, without_routine_warnings(str(stderr.start)) + self.stdout)
        self.monitor.publish_if_due()

    def _on_disk(self, job: HadoopJob) -> Path | None:
        location = paths.on_disk(job.output, self._root)
        return Path(location.path) if location else None

    def _last_output(self) -> Path | None:
        if not self._jobs:
            self._progress.note(f"{self._run.program.main_class} submitted no job")
        return self._on_disk(self._jobs[-1]) if self._jobs else None

    def _result(self, folder: Path | None) -> Result:
        separator = self._jobs[-1].separator if self._jobs else "\t"
        task = TaskContext(step=len(self._jobs), cancelled=self.stopping)
        result = as_result(output_files(folder), separator, self._run.schema, self._settings, task)
        self._progress.note(*result.notes)
        return result


class JavaCellRunner(JavaRunner):
    """Gives `main` a private folder as its last argument, and publishes that only after success."""

    def __init__(self, run: JavaRun, settings: Settings, output: OutputFolder | None) -> None:
        super().__init__(run, settings)
        self._output = output

    def _produce(self) -> Result:
        try:
            staging = self._output.begin() if self._output else self._run.folder.location
            self._run_main([*self._run.arguments, paths.as_argument(staging / "output")])
            return self._publish(Path(staging.path))
        finally:
            if self._output:
                self._output.abort()

    def _publish(self, staging: Path) -> Result:
        written, last = staging / "output", self._last_output()
        # A chain of jobs may keep its stages in subfolders, or the code may name a folder of its own.
        result = self._result(last if last and last.exists() else written)
        if self._output:
            if not written.is_dir():
                raise UsageError(
                    f"the Java code wrote nothing to its last argument, so there is no {self._run.output}"
                )
            entries = [path for path in written.iterdir() if not path.name.startswith(("_SUCCESS", "."))]
            self._output.commit(
                {path.name: f"output/{path.name}" for path in entries}, self.stopping.last_chance
            )
        return result


def failure_in(stderr: str, stdout: str, program: JavaProgram, ending: str, step: int | None) -> Failure:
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


def _own_frames(cause: str, program: JavaProgram) -> tuple[Frame, ...]:
    lines, frames = program.source.splitlines(), list[Frame]()
    for method, file, number in _FRAME.findall(cause):
        function, line = re.sub(r".*[.$](?=[^.$]+\.[^.]+$)", "", method), int(number or 0)
        # The compiler adds a bridge of the same name around a method with generic types.
        if not method.startswith(_NOT_THE_USERS) and not (frames and frames[-1].function == function):
            source = lines[line - 1] if file == program.source_file and 0 < line <= len(lines) else None
            frames.append(Frame(file, line, function, source))
    return tuple(reversed(frames[:_MOST_FRAMES]))

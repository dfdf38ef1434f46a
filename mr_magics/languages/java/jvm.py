"""The JVM: how Hadoop is set up in it, what it prints, and what it reports of its jobs."""

from __future__ import annotations

import codecs
import json
import os
import re
import shlex
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from mr_magics.core import counters
from mr_magics.core.counters import Counters
from mr_magics.core.processes import ProcessGroup
from mr_magics.core.snapshot import Phase, Snapshot, StepSnapshot
from mr_magics.core.task import Log
from mr_magics.core.text import ending
from mr_magics.engine.driver.progress import Progress
from mr_magics.languages.java.build import JavaProgram, hadoop_jars, jdk_tool, our_classes
from mr_magics.storage.location import Location

STATUS = "status.json"
_TAIL = 1 << 16
_DEFAULTS = {
    "mapreduce.framework.name": "local",
    "mapreduce.client.completion.pollinterval": "50",
    "mapreduce.client.progressmonitor.pollinterval": "50",
    "mapreduce.task.progress-report.interval": "250",
    "mapreduce.fileoutputcommitter.algorithm.version": "1",  # no part appears before the job has succeeded
    "mapreduce.input.fileinputformat.input.dir.recursive": "true",
}
# Warnings and errors on stderr, with the logger of pyspark's jars or with that of a Hadoop installation.
_LOGGING = {
    "log4j2.loggerContextFactory": "org.apache.logging.log4j.simple.SimpleLoggerContextFactory",
    "org.apache.logging.log4j.simplelog.level": "WARN",
}
_LOG4J = """log4j.rootLogger=WARN,err
log4j.appender.err=org.apache.log4j.ConsoleAppender
log4j.appender.err.target=System.err
log4j.appender.err.layout=org.apache.log4j.PatternLayout
log4j.appender.err.layout.ConversionPattern=%p %c{1} %m%n
"""
_ROUTINE = re.compile(
    r"^WARN (NativeCodeLoader|Metrics\w+|JobResourceUploader (Hadoop command-line|No job jar)).*\n",
    re.MULTILINE,
)
_UNSEEN = StepSnapshot(0, "", "")


def start_jvm(
    program: JavaProgram,
    arguments: Sequence[str],
    conf: Mapping[str, str],
    root: Location | None,
    folder: Path,
    cwd: str,
) -> ProcessGroup:
    """`folder` is for its temporary files, and for `STATUS`."""
    jars = hadoop_jars()
    class_path = [_site_folder(conf, root, folder), our_classes(jars), *jars, *program.class_path]
    system = {**_LOGGING, "java.io.tmpdir": folder, "mrmagics.status": folder / STATUS}
    system |= dict.fromkeys(["file.encoding", "stdout.encoding", "stderr.encoding"], "UTF-8")
    system |= {"mrmagics.root": root.path} if root else {}
    options = [f"-D{name}={value}" for name, value in system.items()]
    options += shlex.split(os.environ.get("HADOOP_CLIENT_OPTS", ""))
    java = [jdk_tool("java"), "-XX:-UsePerfData", *options, "-cp", os.pathsep.join(map(str, class_path))]
    pipe, command = subprocess.PIPE, [*java, program.main_class, *arguments]
    return ProcessGroup(command, bufsize=0, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)


def _site_folder(conf: Mapping[str, str], root: Location | None, folder: Path) -> Path:
    properties = {
        **_DEFAULTS,
        "hadoop.tmp.dir": str(folder / "hadoop"),
        "mapreduce.jobtracker.staging.root.dir": str(folder / "staging"),
        **({"fs.defaultFS": "hdfs:///", "fs.hdfs.impl": "mrmagics.RootedFileSystem"} if root else {}),
        **conf,
    }
    configuration = ElementTree.Element("configuration")
    for name, value in properties.items():
        entry = ElementTree.SubElement(configuration, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = value
    (site := folder / "site").mkdir()
    for name in ("core-site.xml", "mapred-site.xml"):  # mapred-default.xml is loaded between them
        ElementTree.ElementTree(configuration).write(site / name, encoding="utf-8")
    (site / "log4j.properties").write_text(_LOG4J)
    return site


def without_routine_warnings(log: str) -> str:
    """Hadoop prints these for every local job."""
    return _ROUTINE.sub("", log)


class Printed:
    """The start and the end of what comes through a pipe."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        assert pipe
        self.start, self.end = Log(), ""
        self.reader = threading.Thread(target=self._read, args=(pipe,), name="mr-magics-jvm", daemon=True)
        self.reader.start()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for text in codecs.iterdecode(iter(partial(pipe.read, _TAIL), b""), "utf-8", "replace"):
                self.start.write(text)
                self.end = ending(self.end + text, _TAIL)


@dataclass(frozen=True)
class HadoopJob:
    """The fields are those of WatchedJob.java."""

    name: str
    state: str
    inputs: list[str]
    output: str
    separator: str
    classes: dict[str, str]  # by role
    bypassed: list[str]  # the roles whose method overrides nothing
    maps: int
    reduces: int
    size: int
    map_share: float
    reduce_share: float
    counts: list[tuple[str, str, int]]

    @property
    def succeeded(self) -> bool:
        return self.state == "SUCCEEDED"

    def notes(self) -> list[str]:
        reduce = "reduce(key, Iterable<...> values, Context context), with Iterable and not Iterator,"
        return [
            f"The {role} {self.classes[role]} overrides nothing, so Hadoop passes its records through "
            f"unchanged. Declare {'map(key, value, Context context)' if role == 'mapper' else reduce} "
            "and mark it @Override"
            for role in self.bypassed
        ]


def read_status(file: Path) -> list[HadoopJob]:
    return [HadoopJob(**job) for job in json.loads(file.read_bytes())] if file.exists() else []


class JavaProgress(Progress):
    def __init__(self, first: Snapshot) -> None:
        super().__init__(first)
        self._steps: Sequence[StepSnapshot] = first.steps
        self._log = ""

    def update(self, jobs: Sequence[HadoopJob], log: str) -> None:
        earlier = {step.number: step for step in self._steps}
        steps = [_as_step(number, jobs, earlier.get(number, _UNSEEN)) for number in range(1, len(jobs) + 1)]
        self._steps, self._log = steps or self._steps, log
        self.note(*(note for job in jobs for note in job.notes()))

    def steps(self) -> Sequence[StepSnapshot]:
        return self._steps

    def logs(self) -> list[str]:
        return [self._log]


def _as_step(number: int, jobs: Sequence[HadoopJob], earlier: StepSnapshot) -> StepSnapshot:
    job = jobs[number - 1]
    # Hadoop ends the names of two of its groups with a space.
    counts = Counters(counters.NO_RECORDS, *({(group.rstrip(), name): n} for group, name, n in job.counts))
    sources = {other.output: place for place, other in enumerate(jobs[: number - 1], 1)}
    # Hadoop calls each map done for a moment as it ends, so only a reducer's start shows that all are.
    maps_done = job.succeeded or job.reduce_share > 0
    phases = [_phase("map", job.maps, job.size, job.map_share, maps_done, earlier.maps)]
    if job.reduces and maps_done:
        size, before = counts.get(counters.MAP_MATERIALIZED_BYTES, 0), earlier.reduces
        phases.append(_phase("reduce", job.reduces, size, job.reduce_share, job.succeeded, before))
    elif job.reduces:
        phases.append(Phase("reduce", job.reduces))
    return StepSnapshot(
        number,
        "map/reduce" if job.reduces else "map only",
        " → ".join(job.classes.values()) or job.name or "pass through",
        after=tuple(sources[path] for path in job.inputs if path in sources),
        inputs=tuple(path for path in job.inputs if path not in sources),
        functions=tuple(f"{role}: Java" for role in job.classes),
        phases=tuple(phases),
        counters=counts,
        records_in=counts[counters.MAP_INPUT_RECORDS],
        records_out=counts[counters.REDUCE_OUTPUT_RECORDS if job.reduces else counters.MAP_OUTPUT_RECORDS],
        bytes_in=counts[counters.BYTES_READ],
        bytes_out=counts[counters.BYTES_WRITTEN],
    )


def _phase(name: str, tasks: int, size: int, share: float, ended: bool, earlier: Phase | None) -> Phase:
    earlier, now = earlier or Phase(name), time.time()
    share = 1.0 if ended else min(share, 1.0) if share > 0 else 0.0  # it may be NaN
    return Phase(
        name,
        tasks,
        max(earlier.tasks_done, int(tasks * share + 1e-4)),  # Hadoop's share can go back
        size,
        max(earlier.bytes_done, int(size * share)),
        earlier.started or now,
        earlier.ended or (now if ended else None),
    )

"""The JVM: how Hadoop is set up in it, and what it prints."""

from __future__ import annotations

import codecs
import os
import re
import shlex
import subprocess
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

from mr_magics.engine.java.program import Program
from mr_magics.engine.java.toolchain import hadoop_jars, jdk_tool, our_classes
from mr_magics.family import Family
from mr_magics.storage.location import Location
from mr_magics.task import Log
from mr_magics.wording import ending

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


def start_jvm(
    program: Program,
    arguments: Sequence[str],
    conf: Mapping[str, str],
    root: Location | None,
    folder: Path,
    cwd: str,
) -> Family:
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
    return Family(command, bufsize=0, cwd=cwd, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)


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

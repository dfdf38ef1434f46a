"""Finds the JDK and Hadoop's jars, and compiles Java."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import importlib.util
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mr_magics.engine.scratch import private_folder
from mr_magics.errors import UsageError
from mr_magics.family import Family
from mr_magics.secrets import mask
from mr_magics.settings import cache_folder, current
from mr_magics.wording import shortened

_PYSPARK_JARS = (
    *("hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*"),
    *("log4j-api-*", "log4j-core-*", "log4j-slf4j*", "log4j-1.2-api-*"),
    *("snappy-java-*", "lz4-java-*", "zstd-jni-*"),
)
_HADOOP_PARTS = ("common", "hdfs", "mapreduce", "yarn")
_PROVIDERS = "META-INF/services/org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider"
_LONGEST_COMPLAINT = 2000


def jdk_tool(name: str) -> str:
    home = os.environ.get("JAVA_HOME")
    if found := (home and shutil.which(name, path=os.path.join(home, "bin"))) or shutil.which(name):
        return found
    raise UsageError(
        f"Java jobs need a JDK, and there is no {name}; install one (apt install default-jdk, "
        "brew install openjdk, conda install openjdk) or set JAVA_HOME"
    )


def hadoop_jars() -> list[str]:
    """From HADOOP_HOME and HADOOP_CLASSPATH; if Hadoop is in neither, from an installed pyspark too."""
    entries = [entry for entry in os.environ.get("HADOOP_CLASSPATH", "").split(os.pathsep) if entry]
    if home := os.environ.get("HADOOP_HOME"):
        folders = (Path(home, "share", "hadoop", part, lib) for part in _HADOOP_PARTS for lib in ("", "lib"))
        entries[:0] = [str(folder / "*") for folder in folders if folder.is_dir()]
    jars = (jar for entry in entries for jar in (glob.glob(f"{entry}.jar") if entry[-1] == "*" else [entry]))
    if any(os.path.basename(jar).startswith(("hadoop-common", "hadoop-client-api")) for jar in jars):
        return list(map(os.path.abspath, entries))
    spark = importlib.util.find_spec("pyspark")
    if not spark or not spark.origin:
        raise UsageError("Java jobs need Hadoop's jars; run: pip install pyspark, or set HADOOP_HOME")
    folder = Path(spark.origin).with_name("jars")
    found = [str(jar) for pattern in _PYSPARK_JARS for jar in sorted(folder.glob(pattern))]
    return [*found, *map(os.path.abspath, entries)]


def compile_java(sources: Sequence[Path], folder: Path, jars: Sequence[str]) -> None:
    options = ["-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-nowarn", "-proc:none", "-Xmaxerrs", "3"]
    arguments = [jdk_tool("javac"), *options, "-cp", os.pathsep.join(jars), "-d", str(folder)]
    with Family(
        [*arguments, *(source.name for source in sources)],
        cwd=sources[0].parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as javac:
        complaint = javac.process.communicate()[0].decode(errors="replace")
    if javac.process.returncode:
        complaint = shortened(mask(complaint.strip(), current()), _LONGEST_COMPLAINT)
        raise UsageError(f"the Java code does not compile:\n{complaint}")


def our_classes(jars: Sequence[str]) -> Path:
    """Compiled once for each JDK and Hadoop."""
    sources = sorted(Path(__file__).with_name("sources").glob("*.java"))
    setting = repr((os.path.realpath(jdk_tool("javac")), jars)).encode()
    digest = hashlib.sha256(b"".join([setting, *map(Path.read_bytes, sources)])).hexdigest()
    folder = cache_folder() / "java" / digest[:16]
    with contextlib.suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
    if not folder.is_dir() and not os.access(folder.parent, os.W_OK):
        folder = private_folder(current()) / f"java-{folder.name}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            (classes := Path(draft, "classes")).joinpath(_PROVIDERS).parent.mkdir(parents=True)
            (classes / _PROVIDERS).write_text("mrmagics.WatchingProvider\n")
            compile_java(sources, classes, jars)
            try:
                classes.rename(folder)
            except OSError:
                if not folder.is_dir():  # else another kernel was quicker
                    raise
    return folder

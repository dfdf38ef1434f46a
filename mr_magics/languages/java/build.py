"""The user's Java code, from a jar or a cell, and the JDK and Hadoop jars that it is compiled with."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mr_magics.core.errors import UsageError, unknown_name
from mr_magics.core.processes import ProcessGroup
from mr_magics.core.secrets import mask
from mr_magics.core.settings import cache_folder, current
from mr_magics.core.text import shortened
from mr_magics.engine.scratch import private_folder
from mr_magics.storage.location import Location

_NOT_CODE = re.compile(r'""".*?"""|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TOKEN = re.compile(r"[{}]|\bpublic\s+(?:\w+\s+)*?(?:class|interface|enum|record)\s+([\w$]+)")
_MAIN = (b"\x01\x00\x04main", b"\x01\x00\x16([Ljava/lang/String;)V")  # in a class file's constants
_PYSPARK_JARS = (
    *("hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*"),
    *("log4j-api-*", "log4j-core-*", "log4j-slf4j*", "log4j-1.2-api-*"),
    *("snappy-java-*", "lz4-java-*", "zstd-jni-*"),
)
_HADOOP_PARTS = ("common", "hdfs", "mapreduce", "yarn")
_PROVIDERS = "META-INF/services/org.apache.hadoop.mapreduce.protocol.ClientProtocolProvider"
_LONGEST_COMPLAINT = 2000


@dataclass(frozen=True)
class JavaProgram:
    class_path: Sequence[str]
    main_class: str
    source: str = ""
    source_file: str = ""


def from_jar(jar: Location, arguments: Sequence[str], folder: Path) -> tuple[JavaProgram, list[str]]:
    """The program and its arguments. The first of these names the class, unless the manifest does."""
    path = Path(jar.path) if jar.is_local else folder / jar.name
    if not jar.is_local:
        path.write_bytes(jar.read())
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{jar} is not a jar")
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        manifest = archive.read("META-INF/MANIFEST.MF") if "META-INF/MANIFEST.MF" in names else b""
        archive.extractall(folder, [name for name in names if name.startswith(("lib/", "classes/"))])
    classes = [_class_name(name.removeprefix("classes/")) for name in names if name.endswith(".class")]
    unfolded = re.sub(r"\r?\n ", "", manifest.decode(errors="replace"))
    declared = re.search(r"^Main-Class: *(\S+)", unfolded, re.MULTILINE)
    if not declared and not arguments:
        raise UsageError(f"{jar.name} has no Main-Class; name the class after the jar")
    main, *rest = [declared[1], *arguments] if declared else arguments
    main = main.replace("/", ".")
    if not declared and main not in classes and not (folder / "lib").exists():
        raise unknown_name("class", main, [name for name in classes if "$" not in name][:20])
    return JavaProgram([str(path), str(folder / "classes"), str(folder / "lib" / "*")], main), rest


def from_source(source: str, folder: Path) -> JavaProgram:
    public = _public_class(source)
    file, classes = folder / f"{public or 'Cell'}.java", folder / "classes"
    file.write_text(source, encoding="utf-8")
    classes.mkdir()
    compile_java([file], classes, hadoop_jars())
    compiled = sorted(classes.rglob("*.class"), key=lambda path: (path.stem != public, path))
    for path in compiled:
        if all(constant in path.read_bytes() for constant in _MAIN):
            return JavaProgram(
                [str(classes)], _class_name(path.relative_to(classes).as_posix()), source, file.name
            )
    raise UsageError("the Java code has no `public static void main(String[] args)` to start the job")


def code_only(source: str) -> str:
    return _NOT_CODE.sub(" ", source)


def _class_name(file: str) -> str:
    return file.removesuffix(".class").replace("/", ".")


def _public_class(source: str) -> str | None:
    """The one that the file must be named after."""
    depth = 0
    for token in _TOKEN.finditer(code_only(source)):
        depth += (token[0] == "{") - (token[0] == "}")
        if token[1] and not depth:
            return token[1]
    return None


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
    with ProcessGroup(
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

"""The user's Java code: a jar, or the source of a cell."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mr_magics.engine.java.toolchain import compile_java, hadoop_jars
from mr_magics.errors import UsageError, unknown_name
from mr_magics.storage.location import Location

_NOT_CODE = re.compile(r'""".*?"""|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])*\'|//[^\n]*|/\*.*?\*/', re.DOTALL)
_TOKEN = re.compile(r"[{}]|\bpublic\s+(?:\w+\s+)*?(?:class|interface|enum|record)\s+([\w$]+)")
_MAIN = (b"\x01\x00\x04main", b"\x01\x00\x16([Ljava/lang/String;)V")  # in a class file's constants


@dataclass(frozen=True)
class Program:
    class_path: Sequence[str]
    main_class: str
    source: str = ""
    source_file: str = ""


def from_jar(jar: Location, arguments: Sequence[str], folder: Path) -> tuple[Program, list[str]]:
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
    return Program([str(path), str(folder / "classes"), str(folder / "lib" / "*")], main), rest


def from_source(source: str, folder: Path) -> Program:
    public = _public_class(source)
    file, classes = folder / f"{public or 'Cell'}.java", folder / "classes"
    file.write_text(source, encoding="utf-8")
    classes.mkdir()
    compile_java([file], classes, hadoop_jars())
    compiled = sorted(classes.rglob("*.class"), key=lambda path: (path.stem != public, path))
    for path in compiled:
        if all(constant in path.read_bytes() for constant in _MAIN):
            return Program(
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

"""What a pure function may use of Python and its libraries. Anything that is not listed here is not proved.

A function can reach a file, the clock or a random generator only through some name, so it is pure if every
name that it spells, and every value that it captures, is. The settings that these read, such as the time
zone, are part of each key.
"""

from __future__ import annotations

_WHOLLY_PURE = {
    *("math", "cmath", "decimal", "fractions", "numbers", "statistics"),
    *("re", "string", "textwrap", "unicodedata", "difflib", "fnmatch", "reprlib"),
    *("collections", "collections.abc", "itertools", "functools", "operator", "heapq", "bisect", "array"),
    *("abc", "copy", "dataclasses", "enum", "typing"),
    *("datetime", "calendar"),
    *("json", "json.decoder", "json.encoder", "csv", "html", "html.parser", "urllib.parse", "ipaddress"),
    *("base64", "binascii", "hashlib", "struct", "zlib"),
    *("mrjob.job", "mrjob.protocol", "mrjob.step"),
}
_PATHS = {"basename", "dirname", "join", "normpath", "split", "splitext", "sep"}
_PURE_MEMBERS = {
    "ast": {"literal_eval"},
    "contextlib": {"suppress"},
    "email.utils": {"parseaddr", "getaddresses", "parsedate", "parsedate_tz", "parsedate_to_datetime"},
    "io": {"StringIO", "BytesIO"},
    "ntpath": _PATHS,
    "os": {"sep", "linesep"},
    "pathlib": {"PurePath", "PurePosixPath", "PureWindowsPath"},
    "posixpath": _PATHS,
    "shlex": {"split", "quote"},
    "sys": {"maxsize", "intern", "float_info", "stdout", "stderr"},
    "time": {"strptime", "mktime", "struct_time"},
    "types": {"SimpleNamespace", "MappingProxyType", "GenericAlias", "UnionType"},
    "xml.etree.ElementTree": {"fromstring", "XML", "tostring", "ParseError"},
    "zoneinfo": {"ZoneInfo"},
}
_IMPURE_BUILT_INS = {
    *("open", "input", "breakpoint", "id", "hash", "dir"),
    *("eval", "exec", "compile", "__import__", "globals", "locals", "vars", "getattr", "setattr", "delattr"),
}
# The programs that hold the user's functions. The rest of this package reads files and runs jobs.
_OUR_PROGRAMS = tuple(
    f"mr_magics.{name}."
    for name in ("compiler", "languages", "programs", "shuffle", "formats.schema", "storage.location")
)

IMPURE_NAMES = frozenset(
    {
        *("now", "utcnow", "today", "samples", "random", "kde_random", "urlopen", "urlretrieve"),
        *("register_dialect", "unregister_dialect", "field_size_limit", "setfirstweekday", "methodcaller"),
        *("stdin", "make_runner", "environ"),
        *("__globals__", "__builtins__", "__subclasses__", "__self__", "__getattribute__"),
        *("__code__", "__annotations__", "get_type_hints", "tb_lineno", "tb_frame", "gi_frame", "gi_code"),
    }
)
"""Of any object or module: an attribute's owner is not known until the function runs."""

PRINTING = frozenset({("builtins", "print"), ("sys", "stdout"), ("sys", "stderr")})
"""These count as pure because the work of a task that did print is not kept."""


def is_pure(module: str, name: str | None = None) -> bool:
    """Whether one member of a module is, or without a `name` all of it.

    >>> is_pure("re"), is_pure("time"), is_pure("time", "strptime"), is_pure("builtins", "open")
    (True, False, True, False)
    """
    module = module.removeprefix("_").removesuffix("._local")  # what a public module takes from its C twin
    if name is None:
        return module in _WHOLLY_PURE
    if name in IMPURE_NAMES:
        return False
    if module == "builtins":
        return name not in _IMPURE_BUILT_INS
    is_ours = f"{module}.".startswith(_OUR_PROGRAMS)
    return is_ours or module in _WHOLLY_PURE or name.partition(".")[0] in _PURE_MEMBERS.get(module, ())

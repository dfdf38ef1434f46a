"""The settings: what `configure` was given, else `MR_MAGICS_<NAME>`, else the default."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import platformdirs

from mr_magics.core.errors import UsageError, about, unknown_name


@dataclass(frozen=True)
class Settings:
    """The settings as one job or command sees them. `None` leaves the choice to the engine."""

    workers: int | None = None
    worker_memory: int | None = None
    max_record_size: int | None = None
    scheduler: Any = None
    scratch: str | None = None
    default_fs: str | None = None
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    attempts: int = 4
    compile: Literal["all", "reducers", "none"] = "all"
    reuse: bool | Literal["auto"] = "auto"
    cache_size: int | None = None
    folder: str = field(default_factory=os.getcwd)


def parse_size(size: object) -> int:
    """Bytes, from a number or from text such as `"64MB"` or `"1.5 GiB"`.

    >>> parse_size("64MB"), parse_size("1.5 KiB")
    (64000000, 1536)
    """
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if found:
        number, prefix, binary = found.groups()
        total = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
        if total > 0:
            return total
    raise UsageError(f"{size!r} is not a size; give bytes, or text such as '64MB'")


def parse_count(count: object, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]+", str(count).strip()) or int(str(count)) < least:
        raise UsageError(f"{count!r} is not a whole number of {least} or more")
    return int(str(count))


def _compile_level(level: object) -> object:
    if level not in ("all", "reducers", "none"):
        raise UsageError(f"{level!r} is not one of 'all', 'reducers', 'none'")
    return level


def parse_reuse(choice: object) -> bool | Literal["auto"]:
    word = str(choice).strip().lower()
    if word not in ("auto", "true", "false", "1", "0", "on", "off"):
        raise UsageError(f"{choice!r} is not one of 'auto', True, False")
    return "auto" if word == "auto" else word in ("true", "1", "on")


def _scheduler(scheduler: object) -> object:
    if not isinstance(scheduler, str) and not hasattr(scheduler, "submit"):
        raise UsageError("give a scheduler's address or a dask.distributed Client")
    return scheduler


def _storage_options(options: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(options) if isinstance(options, str) else options)
    except (TypeError, ValueError):
        # The value may hold a secret, so the message leaves it out.
        raise UsageError("give a dict, or a JSON object as text") from None


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "workers": parse_count,
    "worker_memory": parse_size,
    "max_record_size": parse_size,
    "scheduler": _scheduler,
    "scratch": str,
    "default_fs": str,
    "storage_options": _storage_options,
    "attempts": parse_count,
    "compile": _compile_level,
    "reuse": parse_reuse,
    "cache_size": parse_size,
}
NAMES = tuple(_PARSERS)
_configured: dict[str, Any] = {}


def _parse(name: str, value: object, source: str) -> Any:
    with about(source):
        return _PARSERS[name](value)


def configure(**changes: Any) -> None:
    """Change settings for later jobs; `None` restores a default.

    workers          processes of the local cluster (one per core)
    worker_memory    memory for each worker, such as "2GB" (a share of the machine's)
    max_record_size  the largest record or pair (an eighth of worker_memory)
    scheduler        the address or Client of a Dask cluster to use instead of the local one
    scratch          the folder or URL for temporary files (the user's cache folder)
    default_fs       the folder or URL that paths are relative to (the working folder)
    storage_options  credentials and options for each store or account
    attempts         tries for a task that meets a dead worker or a storage fault (4)
    compile          "all", "reducers" or "none": which functions may be compiled ("all")
    reuse            whose finished work later jobs take: "auto" pure functions, True any, False none ("auto")
    cache_size       the most work that is kept, such as "5GB" (a tenth of the free disk, up to 20GB)
    """
    if unknown := changes.keys() - _PARSERS.keys():
        raise unknown_name("setting", min(unknown), NAMES)
    parsed = {name: _parse(name, value, name) for name, value in changes.items() if value is not None}
    for name in changes:
        _configured.pop(name, None)
    _configured.update(parsed)


def current() -> Settings:
    variables = {name: f"MR_MAGICS_{name.upper()}" for name in NAMES if name not in _configured}
    inherited = {
        name: _parse(name, os.environ[variable], variable)
        for name, variable in variables.items()
        if os.environ.get(variable)
    }
    return Settings(**inherited, **_configured)


def state_folder() -> Path:
    """Where the job history lives."""
    return Path(os.environ.get("MR_MAGICS_HOME") or platformdirs.user_state_dir("mr-magics")).expanduser()


def cache_folder() -> Path:
    """Where scratch lives by default. The system's temporary folder is often a RAM disk."""
    return Path(os.environ.get("MR_MAGICS_HOME") or platformdirs.user_cache_dir("mr-magics")).expanduser()


def is_private(folder: Path) -> bool:
    """Whoever can write to a folder of code or pickles can run code as this user."""
    status = folder.lstat()
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)

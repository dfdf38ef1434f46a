"""One job's dealings with the cache, and its result for `mr.job` in a later kernel."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mr_magics.core.pickling import known_classes, known_tokens, register_class
from mr_magics.core.secrets import mask
from mr_magics.core.settings import Settings
from mr_magics.core.task import TaskContext
from mr_magics.engine.result import Result
from mr_magics.engine.reuse.cache import Cache, Delivery
from mr_magics.engine.reuse.keys import our_version
from mr_magics.engine.scratch import ScratchFolder, scratch_root
from mr_magics.engine.worker.messages import Skipped


def keeps_work(settings: Settings) -> bool:
    """With scratch on a store, each file would have to be fetched from there, which only `True` asks for."""
    return settings.reuse is True or bool(settings.reuse and scratch_root(settings).is_local)


class JobCache:
    """`classes` are the notebook's own, of which the job's values may be instances."""

    def __init__(self, settings: Settings, name: str, classes: Iterable[type]) -> None:
        self.cache, self.settings = Cache(settings), settings
        self.tokens = list(map(register_class, classes))
        self._name = mask(name, settings)

    def put(self, family: str, covers: str, value: object) -> None:
        self.cache.put(family, covers, value, self._name, self.tokens)

    def keep_result(self, job_id: str, result: Result, skipped: Sequence[Skipped]) -> None:
        if keeps_work(self.settings):
            self.put(our_version(), job_id, (detached(result), skipped, self.tokens))


def detached(result: Result) -> Any:
    """Without what only this kernel has."""
    nothing: Any = None
    return replace(result, folder=nothing, classes=frozenset())


def kept_result(job_id: str, settings: Settings) -> tuple[Result, Sequence[Skipped]] | None:
    folder = ScratchFolder(settings, "kept")
    delivery = Delivery(folder.location, folder.location, known_tokens(), TaskContext())
    if not (found := Cache(settings).take(our_version(), job_id, delivery)):
        return None
    result, skipped, tokens = found
    return replace(result, folder=folder, classes=frozenset(known_classes(tokens))), skipped

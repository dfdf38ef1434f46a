"""`mr.job`: a job by its id or name, also one of an earlier kernel."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from mr_magics import history
from mr_magics.core import settings
from mr_magics.core.errors import Failure, JobFailed, UsageError
from mr_magics.core.snapshot import Snapshot, is_of_this_kernel, job_number
from mr_magics.engine.result import Result
from mr_magics.engine.reuse.job import kept_result
from mr_magics.handle import Job, find_job


def job(id_or_name: str | int) -> Job:
    """The job with this id, or the newest with this name. It has `.df` for as long as its result is kept.

    This kernel's jobs also go by their number, the end of the id.
    """
    text, entries = str(id_or_name), history.entries()
    found = chain(
        (one for one in entries if text in (one.id, one.name)),
        (one for one in entries if is_of_this_kernel(one.id) and job_number(one.id) == text.lstrip("0")),
    )
    entry = next(found, None)
    if held := find_job(entry.id if entry else text):
        return held
    if not (snapshot := entry and history.find(entry.id)):
        raise UsageError(f"no job has the id or name {text!r}; mr.jobs() lists them")
    if snapshot.state == "running":
        raise UsageError(f"{snapshot.id} is still running in another kernel; %mr job {snapshot.id} shows it")
    return PastJob(snapshot)


class PastJob(Job):
    """One that has ended, from the history and the cache."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._kept = kept_result(snapshot.id, settings.current()) if snapshot.state == "succeeded" else None

    @property
    def snapshot(self) -> Snapshot:
        return self._snapshot

    @property
    def result(self) -> Result:
        if self.wait().state == "killed":
            raise JobFailed(f"{self.id} was killed, so it has no result", job=self)
        if not self._kept:
            raise self._lost()
        return self._kept[0]

    def wait(self, timeout: float | None = None) -> Job:
        if self.state == "failed":
            raise JobFailed(self.snapshot.error or "", job=self)
        return self

    def kill(self) -> None:
        return

    def _skipped(self) -> Iterable[Failure]:
        if not self._kept:
            raise self._lost()
        return chain.from_iterable(self._kept[1])

    def _lost(self) -> UsageError:
        written = (
            f', or load what it wrote with mr.read("{self.snapshot.output}")' if self.snapshot.output else ""
        )
        return UsageError(f"the result of {self.id} is not kept; run the job again{written}")

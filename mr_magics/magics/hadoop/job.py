"""`%hadoop job`: the history, in Hadoop's layouts."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from mr_magics import history
from mr_magics.core.errors import UsageError, unknown_name
from mr_magics.core.snapshot import Snapshot
from mr_magics.handle import find_job


def run_job(arguments: list[str]) -> None:
    """Runs the words after `hadoop job`."""
    if not arguments:
        raise UsageError(f"name an option of hadoop job: {', '.join(_USAGES)}")
    option, *rest = arguments
    if option not in _USAGES:
        raise unknown_name("option", option, _USAGES)
    if option == "-list" and rest in ([], ["all"]):
        lines = _list(everything=bool(rest))
    elif option != "-list" and len(rest) == len(_USAGES[option].split()):
        lines = _FOR_ONE_JOB[option](_find(rest[0]), *rest[1:])
    else:
        raise UsageError(f"write: hadoop job {option} {_USAGES[option]}")
    print(*lines, sep="\n")


def _find(job_id: str) -> Snapshot:
    if found := history.find(job_id):
        return found
    raise UsageError(f"Could not find job {job_id}; see them all with: %hadoop job -list all")


def _list(everything: bool) -> Iterator[str]:
    entries = [entry for entry in reversed(history.entries()) if everything or entry.state == "running"]
    layout = "{:>27}\t{:>20}\t{:>10}\t{:>14}".format
    yield f"Total jobs:{len(entries)}"
    yield layout("JobId", "JobName", "State", "StartTime")
    yield from (layout(one.id, one.name[:20], one.state.upper(), int(one.started * 1000)) for one in entries)


def _status(job: Snapshot) -> Iterator[str]:
    phases = {
        name: [phase for step in job.steps if (phase := step.phase(name))] for name in ("map", "reduce")
    }
    yield f"Job: {job.id}"
    yield from (f"Number of {name}s: {sum(phase.tasks for phase in own)}" for name, own in phases.items())
    for name, own in phases.items():
        share = sum(phase.share for phase in own) / len(own) if own else float(job.state == "succeeded")
        yield f"{name}() completion: {round(share, 4)}"
    yield f"Job state: {job.state.upper()}"
    yield f"reason for failure: {job.error or ''}"
    yield f"Counters: {len(job.counters)}"
    for group, counts in job.counters.by_group().items():
        yield f"\t{group}"
        yield from (f"\t\t{name}={count}" for name, count in counts.items())


def _counter(job: Snapshot, group: str, name: str) -> Iterator[str]:
    yield str(job.counters.get((group, name), 0))


def _kill(job: Snapshot) -> Iterator[str]:
    if job.state != "running":
        yield f"Could not kill the job {job.id}, as it has already {_ENDINGS[job.state]}."
    elif ours := find_job(job.id):
        ours.kill()
        yield f"Killed job {job.id}"
    else:
        history.ask_to_kill(job.id)
        yield f"Asked the kernel of job {job.id} to kill it"


_ENDINGS = {"succeeded": "succeeded", "failed": "failed", "killed": "been killed"}
_USAGES = {"-list": "[all]", "-status": "ID", "-counter": "ID GROUP NAME", "-kill": "ID"}
_FOR_ONE_JOB: dict[str, Callable[..., Iterator[str]]] = {
    "-status": _status,
    "-counter": _counter,
    "-kill": _kill,
}

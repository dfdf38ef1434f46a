"""`%mr`: the tracker, one job, the debugger, the cluster and the settings."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from mr_magics import history
from mr_magics.core import settings
from mr_magics.core.errors import JobFailed, TaskFailed, UsageError, describe, unknown_name
from mr_magics.core.snapshot import is_of_this_kernel
from mr_magics.display import live
from mr_magics.display.config import show_settings
from mr_magics.display.job.tracker import JobView, Tracker
from mr_magics.display.view import is_notebook
from mr_magics.handle import Job, find_job, last_job
from mr_magics.magics.line import Word, as_text, refuse_empty_variables, texts
from mr_magics.magics.tracebacks import first_users_frame, users_frames_only
from mr_magics.programs.failures import VALUES_KEPT
from mr_magics.trace import can_replay, failed_trace, is_same, replay, run_to_failure

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_KILL_SECONDS = 15
_WHOLE_ID = "to kill another kernel's, give its whole id, which %mr jobs lists"


def run_console(shell: InteractiveShell, words: list[Word]) -> None:
    name = words[0].typed.lstrip("-") if words else "help"
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    COMMANDS[name](shell, words[1:])


def _job_id(words: list[Word], any_kernel: bool = True) -> str:
    """Of the job that the words name: by its id, the end of that, or `$job`. By default, the newest.

    Without `any_kernel`, only a whole id can name another kernel's job.
    """
    if words[1:]:
        raise UsageError("name one job")
    if not words:
        return _newest_job_id(any_kernel)
    if isinstance(given := words[0].value, Job):
        return given.id
    text = as_text(given, words[0].typed)
    found = [one.id for one in history.entries() if one.id == text or one.id.endswith(f"_{text.zfill(4)}")]
    found = list(filter(is_of_this_kernel, found)) or found
    if not found:
        raise UsageError(f"there is no job {text}; %mr jobs lists them")
    if not any_kernel and found != [text] and not is_of_this_kernel(found[0]):
        raise UsageError(f"this kernel has no job {text}; {_WHOLE_ID}")
    if found[1:]:
        raise UsageError(f"several kernels have a job {text}; give its whole id; %mr jobs lists them")
    return found[0]


def _newest_job_id(any_kernel: bool) -> str:
    """This kernel's, or else any kernel's."""
    try:
        return last_job().id
    except UsageError:
        if not any_kernel:
            raise UsageError(f"this kernel has run no job; {_WHOLE_ID}") from None
        if not (entries := history.entries()):
            raise
        return entries[0].id


def _jobs(shell: InteractiveShell, words: list[Word]) -> None:
    live.show(JobView(_job_id(words)) if words else Tracker())


def _job(shell: InteractiveShell, words: list[Word], whole_log: bool = False) -> None:
    live.show(JobView(_job_id(words), whole_log=whole_log))


def _kill(shell: InteractiveShell, words: list[Word]) -> None:
    job_id = _job_id(words, any_kernel=False)
    job = find_job(job_id)

    def state() -> str:
        found = job or history.find(job_id)
        return found.state if found else "ended"

    if state() != "running":
        print(f"{job_id} is not running: {state()}")
        return
    if job:
        job.kill()
    else:
        history.ask_to_kill(job_id)
    deadline = time.monotonic() + _KILL_SECONDS
    while state() == "running" and time.monotonic() < deadline:
        time.sleep(0.2)
    print(f"{job_id}: {'its kernel has been asked to kill it' if state() == 'running' else state()}")


def _debug(shell: InteractiveShell, words: list[Word]) -> None:
    try:
        with users_frames_only(shell):
            if not words and (error := failed_trace(since=_newest_start())):
                print("The last trace failed here")
                raise error
            _fail_again(_job_id(words))
    except Exception as error:
        if isinstance(error, UsageError) or not (
            first_users_frame(error.__traceback__) and _takes_input(shell)
        ):
            raise
        shell.showtraceback()
        if not shell.call_pdb:  # else it has just run
            shell.debugger(force=True)
    else:
        print(
            "It did not fail here. The cause may be something on the worker, or a variable that has changed."
        )


def _newest_start() -> float:
    try:
        return last_job().snapshot.started
    except UsageError:
        return 0


def _fail_again(job_id: str) -> None:
    """Raises what the job failed with: from its record alone if that will do, which is quick."""
    if not (job := find_job(job_id)):
        raise UsageError(f"this kernel does not hold the code of {job_id}; run it again, and then %mr debug")
    if not (failure := job.failure):
        raise UsageError(
            f"{job_id} has not failed, so there is nothing to replay; --trace shows how a job works"
        )
    if not job.failed_step or not job.failed_plan or not can_replay(failure):
        raise UsageError(f"{job_id} has no record that a function failed on; %mr job shows its error")
    print(f"Replaying the {failure.role} of {job_id}")
    try:
        replay(job.failed_step, failure)
    except TaskFailed as failed:
        if is_same(failed, failure):
            raise JobFailed(describe(failed.failure), failed.failure, job) from None
    except Exception as error:
        if is_same(error, failure):
            if failure.role in ("combiner", "reducer") and len(failure.load_pair()[1] or ()) == VALUES_KEPT:
                print(f"It fails within the key's first {VALUES_KEPT:,} values; the rest are left out")
            raise
    print("The failure takes more than the job kept, so the job runs again here, up to it. Stop gives up.")
    run_to_failure(job.failed_plan, failure)


def _takes_input(shell: InteractiveShell) -> bool:
    return live.CellRun.current().has_user if is_notebook() else bool(sys.stdin and sys.stdin.isatty())


def _cluster(shell: InteractiveShell, words: list[Word]) -> None:
    from mr_magics.display.cluster import ClusterView

    asked = [word.lstrip("-") for word in texts(words)]
    if asked not in ([], ["restart"]):
        raise UsageError("write %mr cluster, or %mr cluster restart")
    view = ClusterView(settings.current())
    if asked:
        view.restart()
    view.wait_for_workers()
    live.show(view)


def _cache(shell: InteractiveShell, words: list[Word]) -> None:
    from mr_magics.display.cache import show_cache

    asked = [word.lstrip("-") for word in texts(words)]
    if asked not in ([], ["clear"]):
        raise UsageError("write %mr cache, or %mr cache clear")
    show_cache(settings.current(), clears=bool(asked))


def _config(shell: InteractiveShell, words: list[Word]) -> None:
    changes, names = {}, []
    for word in words:
        typed, equals, _ = word.typed.partition("=")
        name = typed.replace("-", "_")
        if not name.isidentifier():  # it may be part of a secret, so it is not repeated
            raise UsageError("write NAME=VALUE, with no spaces, and quotes around a value that has any")
        if name not in settings.NAMES:
            raise unknown_name("setting", name, settings.NAMES)
        names.append(name)
        if name == "default_fs":
            refuse_empty_variables([word], "later commands would act on the wrong files")
        if equals:
            value = word.after(len(typed) + 1).value
            changes[name] = None if isinstance(value, str) and value in ("", "None") else value
    settings.configure(**changes)
    show_settings(names or settings.NAMES)


def _help(shell: InteractiveShell, words: list[Word]) -> None:
    print(inspect.getdoc(shell.find_line_magic("mr")))


COMMANDS: dict[str, Callable[[InteractiveShell, list[Word]], None]] = {
    "jobs": _jobs,
    "job": _job,
    "log": partial(_job, whole_log=True),
    "debug": _debug,
    "kill": _kill,
    "cluster": _cluster,
    "cache": _cache,
    "config": _config,
    "help": _help,
}

"""`%mr debug`: replays a failure in the kernel, and opens the debugger where it raises."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from mr_magics.engine.failure_text import describe
from mr_magics.errors import JobFailed, TaskFailed, UsageError
from mr_magics.job import find_job
from mr_magics.magics.tracebacks import first_users_frame, users_frames_only
from mr_magics.replay import can_replay, replay

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def debug(shell: InteractiveShell, job_id: str) -> None:
    if not (job := find_job(job_id)):
        raise UsageError(f"this kernel does not hold the code of {job_id}; run it again, and then %mr debug")
    if not job.failure:
        raise UsageError(
            f"{job_id} has not failed, so there is nothing to replay; --trace shows how a job works"
        )
    if not job.failed_step or not can_replay(job.failure):
        raise UsageError(f"{job_id} has no record that a function failed on; %mr job shows its error")
    print(f"Replaying the {job.failure.role} of {job_id}")
    try:
        with users_frames_only(shell):
            replay(job.failed_step, job.failure)
    except TaskFailed as failed:
        raise JobFailed(describe(failed.failure), failed.failure, job) from None
    except Exception as error:
        if not (first_users_frame(error.__traceback__) and _takes_input(shell)):
            raise
        shell.showtraceback()
        if not shell.call_pdb:  # else it has just run
            shell.debugger(force=True)
    else:
        print("It did not fail here. The cause may be an earlier record, or something on the worker.")


def _takes_input(shell: InteractiveShell) -> bool:
    kernel = getattr(shell, "kernel", None)
    return bool(getattr(kernel, "_allow_stdin", False) if kernel else sys.stdin and sys.stdin.isatty())

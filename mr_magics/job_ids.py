"""Job ids, which tell one kernel's jobs from another's."""

from __future__ import annotations

import itertools
import secrets
import time

_kernel_id = f"{time.strftime('%Y%m%d%H%M')}{secrets.randbelow(10**6):06}"
_job_numbers = itertools.count(1)


def new_job_id() -> str:
    """In Hadoop's form."""
    return f"job_{_kernel_id}_{next(_job_numbers):04}"


def is_of_this_kernel(job_id: str) -> bool:
    return job_id.startswith(f"job_{_kernel_id}_")

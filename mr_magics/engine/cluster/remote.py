"""The functions that Dask calls on a worker."""

from __future__ import annotations

from distributed import get_worker

from mr_magics.engine.worker.attempt import Host, run_attempt


def run_on_worker(launch_id: str, payload: bytes, topic: str) -> bytes:
    worker = get_worker()
    host = Host(str(worker.name), worker.local_directory, lambda message: worker.log_event(topic, message))
    return run_attempt(launch_id, payload, host)

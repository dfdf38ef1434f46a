"""The main module of a local worker. It reads the address and keys on stdin, and ends when that closes."""

from __future__ import annotations

import asyncio
import gc
import importlib
import json
import os
import signal
import sys
import threading
from typing import Any

from mr_magics.compiler import host

_DASK_SETTINGS = {  # of this process, which is ours
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.limit": "1h",
}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()
    for module in ("distributed", "mr_magics.engine.cluster.base"):
        importlib.import_module(module)
    introduction = json.loads(sys.stdin.buffer.readline() or sys.exit())
    _end_with_kernel()
    # Tasks make millions of short-lived tuples, and the collector's defaults would walk them again and again.
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    gc.enable()
    host.warm_up()
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:  # not the default on Windows
        runner.run(_serve(**introduction))
    os._exit(1)


def _end_with_kernel() -> None:
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "linux":
        import fcntl

        # SIGIO ends the whole group when the pipe closes, even if the user's code never releases the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(lifeline, 1)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()


async def _serve(address: str, name: str, folder: str, keys: dict[str, Any]) -> None:
    import dask
    from distributed import Security, Worker

    from mr_magics.engine.cluster.distributed_internals import make_private

    dask.config.set({**_DASK_SETTINGS, "temporary-directory": folder})
    worker = await Worker(
        address,
        name=name,
        nthreads=1,
        host="127.0.0.1",
        protocol="tls",
        security=Security(require_encryption=True, **keys),
        dashboard_address="127.0.0.1:0",
        memory_limit=0,  # Dask would pause the worker; our supervisor watches its memory instead
        death_timeout=60,
    )
    make_private(worker)
    await worker.finished()

"""Fails when a release of `distributed` moves a private part that we use, or brings back what we turn off."""

import asyncio
import random
import threading

import dask
import distributed.scheduler
import psutil
from distributed import Client, Scheduler, Security, Worker

import mr_magics as mr
from mr_magics.engine.cluster import distributed_internals as internals

USERS_SETTINGS = {
    "distributed.scheduler.worker-ttl": "1ms",
    "distributed.scheduler.idle-timeout": "1ms",
    "distributed.scheduler.work-stealing": True,
}


def listening():
    return {at.laddr for at in psutil.Process().net_connections() if at.status == psutil.CONN_LISTEN}


def test_a_private_cluster_is_as_we_ask_and_leaves_dasks_settings_alone(tmp_path, monkeypatch):
    async def run_a_task():
        arrived, before, security, gate = [], listening(), Security.temporary(), threading.Event()
        async with internals.PrivateScheduler(str(tmp_path), security, arrived.append) as scheduler:
            assert [at.ip for at in listening() - before] == ["127.0.0.1"]
            assert scheduler.local_directory.startswith(str(tmp_path))
            assert not {"stealing", "amm"} & scheduler.extensions.keys()
            assert {"stealing", "amm"} <= internals.DEFAULT_EXTENSIONS.keys()
            async with Client(
                scheduler.address, security=security, asynchronous=True, set_as_default=False
            ) as client:
                assert client.scheduler_comm.interval
                scheduler.stop_batching(client)
                assert not changes
                assert internals.event_loop(client) is asyncio.get_running_loop()
                options = {
                    "host": "127.0.0.1",
                    "dashboard_address": "127.0.0.1:0",
                    "local_directory": tmp_path,
                }
                async with Worker(scheduler.address, name="w", security=security, **options) as worker:
                    assert worker.batched_stream.interval
                    internals.make_private(worker)
                    assert len(listening() - before) == 2
                    worker.gate = gate
                    task = client.submit(
                        lambda: __import__("distributed").get_worker().gate.wait(60), key="task"
                    )
                    while scheduler.worker_of("task") != "w":
                        await asyncio.sleep(0.01)
                    await asyncio.sleep(0.6)  # Dask looks for idlers four times a second
                    gate.set()
                    assert await task
                    (info,) = (await internals.worker_info(client)).values()
                    assert {"name", "nthreads", "metrics", "memory_limit"} <= info.keys()
                    assert (arrived, scheduler.running_workers()) == (["w"], {"w"})
                    assert not {"worker-ttl", "idle-timeout"} & scheduler.periodic_callbacks.keys()

    changes, change = [], dask.config.set.__init__
    with dask.config.set(USERS_SETTINGS):
        monkeypatch.setattr(dask.config.set, "__init__", lambda *a, **k: changes.append(a) or change(*a, **k))
        asyncio.run(asyncio.wait_for(run_a_task(), 120))


def test_a_job_never_changes_the_kernels_dask_settings(monkeypatch):
    changes, change = [], dask.config.set.__init__
    monkeypatch.setattr(
        dask.config.set, "__init__", lambda *a, **k: changes.append((a, k)) or change(*a, **k)
    )
    assert len(mr.from_records(range(3)).map_reduce(reducers=2).run().df) == 3
    assert changes == []


def test_only_our_scheduler_goes_without_web_pages():
    assert "get_handlers" in Scheduler.__init__.__code__.co_names
    assert distributed.scheduler.get_handlers(server=None, modules=["distributed.http.health"], prefix="/")


def test_dask_draws_from_a_generator_of_its_own():
    from dask.sizeof import sizeof

    internals.spare_the_global_generator()
    before = random.getstate()
    sizeof(list(range(1000)))
    assert random.getstate() == before

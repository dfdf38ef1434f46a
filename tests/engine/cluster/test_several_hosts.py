"""A notebook, a scheduler with a store, and three workers, each with its own network, name and folders."""

import importlib.util
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from mr_magics.core.processes import ProcessGroup
from tests.engine.leftovers import eventually

HUB = "10.77.0.1"
UNSHARE = ["unshare", "--net", "--mount", "--uts"]
STORE = {"s3": {"key": "test-key-id", "secret": "test-secret", "endpoint_url": f"http://{HUB}:9000"}}


class Network:
    """Its namespaces have no names, so they go with their processes. This machine's own is never touched."""

    def __init__(self, folder, stack):
        self._folder, self._stack, self._hosts = folder, stack, []
        (folder / "disk").mkdir()

    def add_host(self, name, *commands):
        """The first is the hub. `disk` is another, empty folder on each."""
        disk, number = self._folder / "disk", len(self._hosts) + 1
        script = f"""set -e
            hostname {name}; ip link set lo up
            mount -t tmpfs none {disk}; cd {disk}; cp -r "$MR_MAGICS_HOME/compiled" . 2>/dev/null || true
            export HOME={disk} TMPDIR={disk} MR_MAGICS_HOME={disk}
            echo apart; read connected
            ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up
            {" & ".join(map(shlex.join, commands))}"""
        variables = {
            "PYTHONHASHSEED": "7",
            "POLARS_MAX_THREADS": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",  # the least that Dask takes
            "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "120s",
        }
        log = self._stack.enter_context(open(self._folder / f"{name}.log", "wb"))  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        group = ProcessGroup([*UNSHARE, "sh", "-c", script], env=os.environ | variables, **pipes)
        host = self._stack.enter_context(group).process
        assert host.stdout.readline() == b"apart\n", self.logs()
        self._hosts.append(host)
        if number == 1:
            self._at_hub("ip link add name eth0 type bridge")
        else:
            self._at_hub(f"ip link add name port{number} type veth peer name eth0 netns {host.pid}")
            self._at_hub(f"ip link set port{number} master eth0 up")
        host.stdin.write(b"\n")
        host.stdin.flush()
        return host

    def _at_hub(self, command):
        subprocess.run(
            ["nsenter", "--net", "--target", str(self._hosts[0].pid), *command.split()], check=True
        )

    def logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()[-3000:]}" for log in self._folder.glob("*.log"))


def test_jobs_are_exact_when_a_worker_is_cut_off_and_a_part_is_lost(tmp_path, shared_data):
    if not all(map(importlib.util.find_spec, ("s3fs", "moto"))):
        pytest.skip("s3fs or moto is absent")
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))) or subprocess.call([*UNSHARE, "true"]):
        pytest.skip("network namespaces need Linux, root, util-linux and iproute2")
    dask, quiet = [sys.executable, "-m", "dask"], ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:
        network = Network(tmp_path, stack)
        store = [sys.executable, "-m", "moto.server", "-H", HUB, "-p", "9000"]
        network.add_host("hub", store, [*dask, "scheduler", "--host", HUB, *quiet])
        for n in (1, 2, 3):
            options = "--host", f"10.77.0.{n + 1}", "--name", f"worker-{n}", "--nthreads", "1", "--no-nanny"
            network.add_host(f"worker-{n}", [*dask, "worker", f"tcp://{HUB}:8786", *options, *quiet])
        script = str(Path(__file__).with_name("notebook_host.py"))
        notebook = network.add_host(
            "notebook", [sys.executable, script, HUB, json.dumps(STORE), str(shared_data / "seed-books")]
        )
        try:
            eventually(lambda: notebook.poll() is not None, 240)
        finally:
            print(network.logs())
        assert notebook.stdout.read().decode().split()[-3:] == ["counted", "joined", "sorted"]

"""A server for each store, on loopback. Each is started once, by the first test that needs it."""

import base64
import contextlib
import functools
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.storage.hdfs_server import Hdfs, free_ports
from tests.storage.webhdfs_server import Cluster

# No client may look for credentials at a cloud's metadata address, here or in a process that we start.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", GCSFS_NO_TELEMETRY="true")

AZURE_KEYS = {
    account: base64.b64encode(f"the test key of {account}???".encode()).decode()
    for account in ("first", "second", "third")
}
S3_SECRET = "s3/test+secret"
HDFS_TOKEN = "hdfs-test-token"
running = contextlib.ExitStack()  # the suite closes it


def _start(command, **variables):
    """The port of a server whose command ends with the option that names it."""
    (port,) = free_ports(1)
    process = subprocess.Popen(
        [*command, str(port)],
        env={**os.environ, **variables},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    running.callback(lambda: (process.kill(), process.wait()))
    while process.poll() is None:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionRefusedError:
            time.sleep(0.05)
        else:
            return port
    raise RuntimeError(f"{command} ended with code {process.returncode}")


@functools.cache
def azure():
    """The `storage_options` of three accounts."""
    pytest.importorskip("adlfs")
    if not (azurite := shutil.which("azurite-blob")):
        pytest.skip("Azurite is absent; run: npm install -g azurite")
    options = "--disableTelemetry --skipApiVersionCheck --inMemoryPersistence --silent --blobHost 127.0.0.1"
    accounts = ";".join(f"{account}:{key}" for account, key in AZURE_KEYS.items())
    port = _start([azurite, *options.split(), "--blobPort"], AZURITE_ACCOUNTS=accounts)
    return {
        account: {
            "connection_string": f"DefaultEndpointsProtocol=http;AccountName={account};AccountKey={key};"
            f"BlobEndpoint=http://127.0.0.1:{port}/{account};"
        }
        for account, key in AZURE_KEYS.items()
    }


@functools.cache
def s3():
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p"]
    port = _start(command, MOTO_S3_DEFAULT_MAX_KEYS="12")  # so that listings have several pages
    return {"s3": {"key": "test-key-id", "secret": S3_SECRET, "endpoint_url": f"http://127.0.0.1:{port}"}}


@functools.cache
def gcs():
    pytest.importorskip("gcsfs")
    pytest.importorskip("gcp_storage_emulator")
    options = "start --in-memory --quiet --host 127.0.0.1 --port"
    port = _start([sys.executable, "-m", "gcp_storage_emulator", *options.split()])
    return {"gs": {"token": "anon", "project": "tests", "endpoint_url": f"http://127.0.0.1:{port}"}}


@functools.cache
def hdfs():
    return Hdfs()


@functools.cache
def newer_hdfs():
    """An imitation, for what Hadoop 2.7 cannot do."""
    return Cluster(HDFS_TOKEN)

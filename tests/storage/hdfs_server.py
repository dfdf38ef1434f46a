"""A real NameNode and DataNode of Hadoop 2.7.3, on loopback. `.ci/install-hdfs` gets their jars."""

import atexit
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import requests

from mr_magics.core.processes import ProcessGroup

JARS = Path(sys.prefix, "share", "hdfs")
SUPERUSER = "hdfs"

_JAVA = [
    *("-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true"),
    "-Djdk.net.hosts.file=hosts",
    *(f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in ("java.lang", "java.nio", "sun.nio.ch")),
    *(f"--add-exports=java.base/{name}=ALL-UNNAMED" for name in ("sun.net.dns", "sun.net.util")),
]
_LOGGING = """log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""
_START_SECONDS = 120


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Hdfs:
    """`/tmp` and `/user` are open to all, as on most clusters."""

    def __init__(self):
        if not (shutil.which("java") and (JARS / "complete").exists()):
            pytest.skip("Java or Hadoop's server is absent; run: bash .ci/install-hdfs")
        self._folder, self._running = Path(tempfile.mkdtemp(prefix="mr-magics-hdfs-")), {}
        atexit.register(self._close)
        rpc, self.name_node, *data_node = (f"127.0.0.1:{port}" for port in free_ports(5))
        self._configure(rpc, *data_node)
        self._java("hdfs.server.namenode.NameNode", "-format").process.wait(_START_SECONDS)
        self._java("hdfs.server.namenode.NameNode")
        self.start_data_node()
        for folder in ("/tmp", "/user"):
            self.ask("MKDIRS", folder, permission="1777")

    def _configure(self, rpc, data, web, ipc):
        settings = {
            "fs.defaultFS": f"hdfs://{rpc}",
            "hadoop.tmp.dir": self._folder / "data",
            "hadoop.user.group.static.mapping.overrides": f"{SUPERUSER}=supergroup;ada=staff;bob=staff;",
            "ipc.client.connect.retry.interval": 100,
            "dfs.replication": 1,
            "dfs.blocksize": 1 << 20,
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.replication.considerLoad": "false",
            "dfs.namenode.edits.noeditlogchannelflush": "true",
            "dfs.namenode.datanode.registration.ip-hostname-check": "false",
            "dfs.namenode.http-address": self.name_node,
            "dfs.datanode.hostname": "127.0.0.1",
            "dfs.datanode.address": data,
            "dfs.datanode.http.address": web,
            "dfs.datanode.ipc.address": ipc,
        }
        xml = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
        files = {f"{name}-site.xml": f"<configuration>{xml}</configuration>" for name in ("core", "hdfs")}
        files |= {f"webapps/{name}/WEB-INF/web.xml": "<web-app/>" for name in ("hdfs", "datanode", "static")}
        files["hosts"] = f"127.0.0.1 localhost {socket.gethostname()}\n"  # so that Java asks no name server
        for name, text in {**files, "log4j.properties": _LOGGING}.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_text(text)

    def _java(self, main, *arguments, user=""):
        command = ["java", *_JAVA, "-cp", f"{self._folder}:{JARS}/*", f"org.apache.hadoop.{main}", *arguments]
        if earlier := self._running.get(main):
            earlier.end()
        with open(self._folder / "log", "ab") as log:
            as_user = ["env", f"HADOOP_USER_NAME={user}"] if user else []
            self._running[main] = ProcessGroup(
                [*as_user, *command], cwd=self._folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self._running[main]

    def start_data_node(self):
        """Returns once a file can be written and read."""
        self._java("hdfs.server.datanode.DataNode")
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and all(at.process.poll() is None for at in self._running.values()):
            try:
                self.ask("CREATE", "/ready", data=b"yes", overwrite="true")
                if self.ask("OPEN", "/ready", method="GET").content == b"yes":
                    return
            except requests.RequestException:
                pass
            time.sleep(0.2)
        raise RuntimeError(f"HDFS did not start:\n{(self._folder / 'log').read_text()[-3000:]}")

    def kill_data_node(self):
        self._running.pop("hdfs.server.datanode.DataNode").end()

    def ask(self, operation, path, method="PUT", data=None, **parameters):
        url, parameters = f"http://{self.name_node}/webhdfs/v1{path}", {"user.name": SUPERUSER, **parameters}
        answer = requests.request(method, url, params={"op": operation, **parameters}, data=data, timeout=30)
        answer.raise_for_status()
        return answer

    def set_space_quota(self, size, *paths):
        """This version's REST API has no request for it."""
        self._java("hdfs.tools.DFSAdmin", "-setSpaceQuota", str(size), *paths, user=SUPERUSER)
        with self._running.pop("hdfs.tools.DFSAdmin") as admin:
            assert admin.process.wait(_START_SECONDS) == 0

    def _close(self):
        for server in self._running.values():
            server.end()
        shutil.rmtree(self._folder, ignore_errors=True)

"""An imitation of Hadoop 3's WebHDFS, after its REST specification, for what our real server lacks.

That is delegation tokens, erasure coding (so no APPEND), GETSTATUS, GETTRASHROOT, and `%` in a name.
"""

import itertools
import json
import posixpath
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

from tests.storage.proxy import body_of

PREFIX = "/webhdfs/v1"
CAPACITY = 2**30
_IDS = itertools.count(16385)


class RemoteError(Exception):
    """The status, the Java exception's name, and its message."""


@dataclass
class Node:
    data: bytes | None = None  # `None` for a folder
    modified: int = field(default_factory=lambda: int(time.time() * 1000))
    id: int = field(default_factory=lambda: next(_IDS))


class Cluster:
    """A path that contains `corrupt` has lost its blocks."""

    def __init__(self, token):
        self.token, self.nodes, self.lock = token, {"/": Node()}, threading.Lock()
        self.name_node, self.data_node = (self._serve(is_data_node) for is_data_node in (False, True))

    def _serve(self, is_data_node):
        server = Server(("127.0.0.1", 0), Handler)
        server.cluster, server.is_data_node = self, is_data_node
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"127.0.0.1:{server.server_port}"

    def node(self, path):
        if path not in self.nodes:
            raise RemoteError(404, "FileNotFoundException", f"File does not exist: {path}")
        return self.nodes[path]

    def below(self, path):
        return [other for other in self.nodes if other != path and other.startswith(path.rstrip("/") + "/")]

    def status(self, path, suffix=""):
        node = self.node(path)
        is_file = node.data is not None
        return {
            "pathSuffix": suffix,
            "type": "FILE" if is_file else "DIRECTORY",
            "length": len(node.data or b""),
            "owner": "hdfs",
            "group": "supergroup",
            "permission": "644" if is_file else "755",
            "replication": 3 * is_file,
            "modificationTime": node.modified,
            "fileId": node.id,
        }

    def getfilestatus(self, path, query, body):
        return {"FileStatus": self.status(path)}

    def liststatus(self, path, query, body):
        children = sorted(other for other in self.below(path) if posixpath.dirname(other) == path)
        statuses = [self.status(child, posixpath.basename(child)) for child in children]
        is_file = self.node(path).data is not None
        return {"FileStatuses": {"FileStatus": [self.status(path)] if is_file else statuses}}

    def getstatus(self, path, query, body):
        used = 3 * sum(len(node.data or b"") for node in self.nodes.values())
        return {"FsStatus": {"capacity": CAPACITY, "used": used, "remaining": CAPACITY - used}}

    def mkdirs(self, path, query=None, body=None):
        if path not in self.nodes:
            self.mkdirs(posixpath.dirname(path))
        if self.nodes.setdefault(path, Node()).data is not None:
            raise RemoteError(403, "ParentNotDirectoryException", f"{path} (is not a directory)")
        return {"boolean": True}

    def create(self, path, query, body):
        if path in self.nodes and (self.nodes[path].data is None or query.get("overwrite") != "true"):
            raise RemoteError(403, "FileAlreadyExistsException", f"{path} already exists")
        self.mkdirs(posixpath.dirname(path))
        self.nodes[path] = Node(body)
        return b""

    def gettrashroot(self, path, query, body):
        return {"Path": f"/{path.split('/')[1]}/.Trash/hdfs"}  # as in an encryption zone

    def open(self, path, query, body):
        data, offset = self.node(path).data, int(query.get("offset", 0))
        if "corrupt" in path:
            raise RemoteError(500, "BlockMissingException", f"Could not obtain block of {path}")
        if offset and offset >= len(data):
            raise RemoteError(403, "IOException", f"Offset={offset} out of the range [0, {len(data)})")
        return data[offset:][: int(query.get("length", len(data)))]

    def rename(self, path, query, body):
        """It refuses with `false`, never replaces, and moves into a folder that exists."""
        target = query["destination"]
        if target in self.nodes and self.nodes[target].data is None:
            target = posixpath.join(target, posixpath.basename(path))
        if path not in self.nodes or target in self.nodes or posixpath.dirname(target) not in self.nodes:
            return {"boolean": False}
        for old in [path, *self.below(path)]:
            self.nodes[target + old[len(path) :]] = self.nodes.pop(old)
        return {"boolean": True}

    def delete(self, path, query, body):
        if path not in self.nodes:
            return {"boolean": False}
        if self.below(path) and query.get("recursive") != "true":
            raise RemoteError(403, "PathIsNotEmptyDirectoryException", f"{path} is non empty")
        for old in [path, *self.below(path)]:
            del self.nodes[old]
        return {"boolean": True}


class Server(ThreadingHTTPServer):
    request_queue_size = 64


METHODS = {
    "GET": {"getfilestatus", "liststatus", "getstatus", "gettrashroot", "open"},
    "PUT": {"mkdirs", "create", "rename"},
    "POST": set(),
    "DELETE": {"delete"},
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        cluster, (path, _, query) = self.server.cluster, self.path.partition("?")
        path, query = unquote(path.removeprefix(PREFIX)).rstrip("/") or "/", dict(parse_qsl(query))
        body, operation = body_of(self), query["op"].lower()
        try:
            if query.get("delegation") != cluster.token:
                raise RemoteError(401, "SecurityException", f"Failed to obtain user for {self.path}")
            if operation not in METHODS[self.command]:
                raise RemoteError(400, "IllegalArgumentException", f"Invalid value for op: {operation}")
            if operation in ("open", "create") and not self.server.is_data_node:
                return self.answer(307, b"", Location=f"http://{cluster.data_node}{self.path}")
            with cluster.lock:
                answer = getattr(cluster, operation)(path, query, body)
            return self.answer(201 if operation == "create" else 200, answer)
        except RemoteError as error:
            status, name, message = error.args
            return self.answer(status, {"RemoteException": {"exception": name, "message": message}})

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def answer(self, status, content, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass

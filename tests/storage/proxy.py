"""A server on loopback that answers by a test's own rule, or else passes the request on to a store."""

import http.client
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes


def body_of(handler):
    if handler.headers.get("Transfer-Encoding") != "chunked":
        return handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
    chunks = []
    while size := int(handler.rfile.readline(), 16):
        chunks.append(handler.rfile.read(size + 2)[:-2])
    handler.rfile.readline()
    return b"".join(chunks)


class Proxy(ThreadingHTTPServer):
    """`rule(request)` returns (status, headers, body), or `None` to pass it on, perhaps changed.

    A header that is `None` is left out. Without Content-Length, the answer ends with its connection.
    """

    request_queue_size = 64

    def __init__(self, upstream=None, rule=lambda request: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.rule, self.seen = upstream, rule, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, *_):
        """A client may hang up once it has enough."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        path, _, query = self.path.partition("?")
        fields = dict(parse_qsl(query, keep_blank_values=True))
        request = Request(self.command, unquote(path), fields, self.headers, body_of(self))
        self.server.seen.append(request)
        status, headers, body = self.server.rule(request) or self._passed_on(request)
        self.send_response_only(status)
        headers = {"Content-Length": len(body), **headers}
        self.close_connection = str(headers["Content-Length"]) != str(len(body)) and self.command != "HEAD"
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def _passed_on(self, request):
        connection = http.client.HTTPConnection(urlsplit(self.server.upstream).netloc, timeout=60)
        dropped = ("content-length", "transfer-encoding", "expect", "connection")
        headers = {name: value for name, value in request.headers.items() if name.lower() not in dropped}
        connection.request(request.method, self.path, request.body, headers)
        with connection.getresponse() as answer:
            kept = {
                name.title(): value for name, value in answer.getheaders() if name.lower() not in dropped[1:]
            }
            return answer.status, kept, answer.read()

"""moto's S3 server on loopback, behind a proxy that can misbehave."""

import http.client
import logging
import os
import socket
import ssl
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from moto.server import ThreadedMotoServer

SECRET = "dummy-secret-for-moto"


@dataclass(frozen=True)
class Answer:
    """What the proxy says in the store's place."""

    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)


Fault = int | str | Answer | None


def environment(endpoint: str) -> dict[str, str]:
    """With credentials, a region and an endpoint, no client looks any further."""
    credentials = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
    return credentials | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_EC2_METADATA_DISABLED": "true"}


class _Relay(BaseHTTPRequestHandler):
    server: "Proxy"

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        self.server.conditions.append(self.headers.get("If-Match"))
        fault = self.server.fault(self.command, self.path) or self.server.gate(self.headers.get("Authorization", ""))
        if isinstance(fault, Answer):
            self.send_response(fault.status)
            for name, value in (fault.headers | {"Content-Length": str(len(fault.body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else fault.body.encode())
            return
        if isinstance(fault, int):
            self.send_error(fault)
            return
        if fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return
        headers = {name: value for name, value in self.headers.items() if name.lower() not in self.server.ignored}
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, headers)
        reply = upstream.getresponse()
        data = reply.read()
        upstream.close()
        if fault == "stored, then 500":
            self.send_error(500)
        elif fault != "no reply":
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if (fault, name) != ("cut off unseen", "Content-Length"):
                    self.send_header(name, value)
            self.end_headers()
            self.server.bytes_sent += len(data)
            self.wfile.write(data[: len(data) // 2] if fault in ("cut off", "cut off unseen") else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *args: object) -> None:
        pass


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, a status or an `Answer` to give, or the name of what goes wrong.

    After "reset" the store has not seen the request. After "cut off", "no reply" and "stored, then 500" it has. So it
    has after "cut off unseen", whose answer gives no length by which to tell that half of it is missing.
    """

    request_queue_size = 128

    def __init__(self, upstream: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.requests = upstream, list[tuple[str, str]]()
        self.bytes_sent = 0
        self.conditions: list[str | None] = []  # Each request's If-Match.
        self.ignored: set[str] = set()  # Headers, in lower case, that the store does not know.
        self.fault: Callable[[str, str], Fault] = lambda method, path: None
        self.gate: Callable[[str], Fault] = lambda authorization: None  # Judges a request by its signature.


@cache
def _moto_port() -> int:
    """Start this process's server. It is never stopped, since that takes half a second."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    return moto.get_host_and_port()[1]


@contextmanager
def bucket(name: str = "bucket", tls: ssl.SSLContext | None = None) -> Iterator[Proxy]:
    """An empty s3://NAME, for this process and those that it starts."""
    with Proxy(_moto_port()) as proxy:
        if tls:
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        for method, path in (("POST", "/moto-api/reset"), ("PUT", f"/{name}")):
            connection = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
            connection.request(method, path)
            assert connection.getresponse().status == 200
            connection.close()
        try:
            with patch.dict(os.environ, environment(f"{'https' if tls else 'http'}://127.0.0.1:{proxy.server_port}")):
                yield proxy
        finally:
            proxy.shutdown()

"""moto's S3 server on loopback, behind a proxy that can misbehave."""

import http.client
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

from moto.server import ThreadedMotoServer

SECRET = "dummy-secret-for-moto"


def environment(endpoint: str) -> dict[str, str]:
    """With credentials, a region and an endpoint, no client looks any further."""
    credentials = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
    return credentials | {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}


class _Relay(BaseHTTPRequestHandler):
    server: "Proxy"

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        if isinstance(fault, int):
            self.send_error(fault)
            return
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        data = reply.read()
        upstream.close()
        if fault == "stored, then 500":
            self.send_error(500)
        elif fault != "no reply":
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data[: len(data) // 2] if fault == "cut off" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *args: object) -> None:
        pass


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, a status to answer with, "cut off", "no reply" or "stored, then 500"."""

    def __init__(self, upstream: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.requests = upstream, list[tuple[str, str]]()
        self.fault: Callable[[str, str], int | str | None] = lambda method, path: None


@contextmanager
def bucket(name: str = "bucket") -> Iterator[Proxy]:
    """An empty s3://NAME, for this process and those that it starts."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    with Proxy(moto.get_host_and_port()[1]) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        for method, path in (("POST", "/moto-api/reset"), ("PUT", f"/{name}")):
            connection = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
            connection.request(method, path)
            assert connection.getresponse().status == 200
            connection.close()
        try:
            with patch.dict(os.environ, environment(f"http://127.0.0.1:{proxy.server_port}")):
                yield proxy
        finally:
            proxy.shutdown()
            moto.stop()

"""Answers Prometheus' scrapes."""

from __future__ import annotations

import errno
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from gpufl.errors import UsageError

# Never OpenMetrics, which forbids dcgm-exporter's name for its counter.
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_REMEDIES = {
    errno.EADDRINUSE: "Stop what listens there, or give another port; 0 takes a free one.",
    errno.EACCES: "Give a port from 1024 up.",
}


class _Scrape(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = 10  # or a client that says nothing keeps its thread

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(HTTPStatus.NOT_FOUND, "The metrics are at /metrics")
            return
        body = self.server.text()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """A line for each scrape would bury the warnings."""


class MetricsServer(socketserver.ThreadingTCPServer):
    """It takes its port at once, and answers from start() on."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, text: Callable[[], bytes]) -> None:
        self.text, self.is_started = text, False
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            # Of a name such as localhost, the IPv4 address.
            self.address_family, *_, address = min(found, key=lambda each: each[0])
            super().__init__(address, _Scrape)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            remedy = _REMEDIES.get(getattr(error, "errno", 0), "Give an address of this machine.")
            why = getattr(error, "strerror", None) or "not a host name"
            raise UsageError(f"Cannot listen on port {port} of {host}: {why}. {remedy}") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    def start(self) -> None:
        # It ends with the process, so it need not wake to look for a shutdown.
        threading.Thread(target=self.serve_forever, args=(3600,), daemon=True).start()
        self.is_started = True

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # a client that hung up
            super().handle_error(request, client_address)

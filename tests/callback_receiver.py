"""A receiver of callbacks on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


@contextmanager
def receiver(tls=None):
    """It answers with its `status` and `headers`. At the path /slow it first waits for `release`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["content-length"])), server.status
            server.calls.append((self.path, status, body, dict(self.headers)))
            if self.path == "/slow":
                server.release.wait()
            self.send_response_only(status)
            for name, value in server.headers.items():
                self.send_header(name, value)
            self.end_headers()

    with _Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.calls, server.status, server.release = [], 204, threading.Event()
        server.host, server.headers = f"127.0.0.1:{server.server_port}", {"Location": "/elsewhere"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.release.set()
            server.shutdown()

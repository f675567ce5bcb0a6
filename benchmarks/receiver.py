"""A receiver of callbacks on loopback, which fails the first try of every third one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    def __init__(self) -> None:
        self._heard = heard = set[tuple[str, str]]()
        tried = set[str]()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                job = json.loads(self.rfile.read(int(self.headers["content-length"])))["data"]
                if is_taken := job["id"] in tried or len(tried) % 3:
                    heard.add((job["id"], job["status"]))
                tried.add(job["id"])
                self.send_response_only(204 if is_taken else 500)
                self.end_headers()

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{server.server_port}"
        self.url = f"http://{self.host}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def has_heard(self, job_id: str, status: str) -> bool:
        return (job_id, status) in self._heard

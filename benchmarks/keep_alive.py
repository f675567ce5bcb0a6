"""Requests on one open connection. An HTTP library would take longer than the servers do."""

import json
import re
import socket
from urllib.parse import urlsplit


def message_of(method: str, path: str, body: dict | None = None) -> bytes:
    content = "" if body is None else json.dumps(body)
    head = f"{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(content)}\r\n\r\n{content}".encode()


class Connection:
    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        self._socket = socket.create_connection((address.hostname, address.port))

    def send(self, message: bytes) -> bytes:
        self._socket.sendall(message)
        reply = self._receive()
        while b"\r\n\r\n" not in reply:
            reply += self._receive()
        head, _, content = reply.partition(b"\r\n\r\n")
        length = int(re.search(rb"content-length: (\d+)", head)[1])
        while len(content) < length:
            content += self._receive()
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(content.decode())
        return content

    def _receive(self) -> bytes:
        if not (piece := self._socket.recv(65_536)):
            raise ConnectionError("The server closed the connection.")
        return piece

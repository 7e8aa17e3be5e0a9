"""An HTTP server on loopback with ranges and validators, which counts what it sends."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

_BLOCK_BYTES = 2**16


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    sent_bytes: int = 0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "ObjectServer"

    def do_GET(self) -> None:
        self.close_connection = True
        self.record = Request(self.command, self.path, self.headers)
        self.server.requests.append(self.record)
        with suppress(OSError):
            if not self.server.intercept(self):
                self._send_file()

    def do_HEAD(self) -> None:
        self.do_GET() if self.server.takes_head else self.send_error(501)

    def answer(self, status: int, headers: dict[str, object] | None = None) -> bool:
        self.send_response(status)
        for name, value in (headers or {"Content-Length": 0}).items():
            self.send_header(name, str(value))
        self.send_header("Connection", "close")  # Or a client may reuse it as it closes.
        self.end_headers()
        return True

    def stream(self, blocks: Iterable[bytes], headers: dict[str, object] | None = None) -> bool:
        self.answer(200, {"Transfer-Encoding": "chunked", **(headers or {})})
        for block in blocks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(block), block))
            self.record.sent_bytes += len(block)
        self.wfile.write(b"0\r\n\r\n")
        return True

    def _send_file(self) -> object:
        origin, path = self.server, self.path.removeprefix(self.server.url("")[:-1])
        if not (entry := origin.files.get(path) or origin.files.get(path.partition("?")[0])):
            return self.answer(404)
        body, validators = memoryview(entry[0]), {n: entry[1][n] for n in origin.validators}
        if self.headers.get("If-None-Match", "none") == validators.get("ETag"):
            return self.answer(304, validators)
        headers: dict[str, object] = {**validators}
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        is_same = self.headers["If-Range"] in (None, *validators.values())
        if origin.takes_ranges:
            headers["Accept-Ranges"] = "bytes"
        if origin.takes_ranges and span and is_same:
            start, stop = int(span[1]), min(int(span[2]) + 1, len(body))
            if start >= len(body):
                return self.answer(416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(body)}"
            body = body[start:stop]
        status = 206 if "Content-Range" in headers else 200
        self.answer(status, {**headers, "Content-Length": len(body)})
        body = body[: origin.cut_after_bytes if self.command == "GET" else 0]
        for start in range(0, len(body), _BLOCK_BYTES):
            self.record.sent_bytes += self.wfile.write(body[start : start + _BLOCK_BYTES])
        return None

    def log_message(self, *_: object) -> None:
        pass


class ObjectServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.files: dict[str, tuple[bytes, dict[str, str]]] = {}
        self.requests: list[Request] = []
        self.validators = ["ETag", "Last-Modified"]
        self.takes_ranges = self.takes_head = True
        self.cut_after_bytes: int | None = None  # Every body breaks off here.
        self.intercept: Callable[[Handler], object] = lambda _: False  # True means answered.

    def put(self, name: str, body: bytes, modified_at: float = 1e9) -> str:
        etag, time = f'"{hashlib.md5(body).hexdigest()}"', formatdate(modified_at, usegmt=True)
        self.files[f"/{name}"] = body, {"ETag": etag, "Last-Modified": time}
        return self.url(name)

    def url(self, name: str) -> str:
        return f"http://{self.host}/{name}"

    @property
    def sent_bytes(self) -> int:
        return sum(request.sent_bytes for request in self.requests)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

"""A web server on loopback that fails as real origins do."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from harness.services import HOST


class Origin(ThreadingHTTPServer):
    """Serves a folder's files with the status that `status` gives. /endless/NAME repeats one."""

    request_queue_size = 128

    def __init__(self, folder: Path, status: Callable[[], int] = lambda: 200) -> None:
        super().__init__((HOST, 0), _Handler)
        self.folder, self.status, self.requests = folder, status, 0
        self.host = f"{HOST}:{self.server_port}"

    def url(self, path: object) -> str:
        return f"http://{self.host}/{path}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Origin

    def do_GET(self) -> None:
        self.server.requests += 1
        status, is_endless = self.server.status(), self.path.startswith("/endless/")
        body = (self.server.folder / Path(self.path).name).read_bytes() if status == 200 else b""
        with suppress(ConnectionError):
            self.send_response(status)
            if not is_endless:
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            while is_endless:
                time.sleep(0.5)
                self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass

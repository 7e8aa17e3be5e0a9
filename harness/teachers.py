"""OpenAI-compatible servers on loopback: a scripted one, and a real one with SmolVLM2."""

import base64
import io
import json
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from PIL import Image

from harness.services import HOST, Service, free_ports

SMOLVLM = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"

# A text is an answer, and bytes are a whole reply. A number is a status, alone or with headers.
Script = Callable[[list[Image.Image]], str | bytes | int | tuple[int, dict[str, str]]]


class ScriptedTeacher(ThreadingHTTPServer):
    """Like llama.cpp, it lists its model with any key, and answers for any model."""

    request_queue_size = 128
    needs_picture = False

    def __init__(self, script: Script, model: str = "scripted", key: str = "") -> None:
        super().__init__((HOST, 0), _Handler)
        self.script, self.model, self.key = script, model, key
        self.questions: list[list[Image.Image]] = []
        self.url = f"http://{HOST}:{self.server_port}/v1"

    @property
    def settings(self) -> dict[str, str]:
        return {"teacher_model": self.model, "teacher_url": self.url}

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedTeacher

    def do_GET(self) -> None:
        self._send(200 if self.path == "/v1/models" else 404, {"data": [{"id": self.server.model}]})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self._send(404, {})
        if self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            return self._send(401, {"error": f"wrong key: {self.headers['Authorization']}"})
        parts = request["messages"][0]["content"]
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        pictures = [Image.open(io.BytesIO(base64.b64decode(u.partition(",")[2]))) for u in urls]
        if pictures:
            self.server.questions.append(pictures)
        elif self.server.needs_picture:
            return self._send(400, {})
        match self.server.script(pictures) if pictures else "OK":
            case str(text):
                return self._send(200, {"choices": [{"message": {"content": text}}]})
            case bytes(body):
                return self._send(200, body)
            case int(status):
                return self._send(status, {"error": self.headers["Authorization"]})
            case (status, headers):
                return self._send(status, {}, headers)

    def _send(self, status: int, body: Any, headers: dict[str, str] | None = None) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": str(len(data)), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_: object) -> None:
        pass


def smolvlm_server(folder: Path) -> tuple[Service, dict[str, str]]:
    """Returns `transformers serve`, not yet started, and the settings that name it."""
    from huggingface_hub import snapshot_download

    model = folder / "smolvlm"
    model.mkdir(parents=True)
    wanted = ["*.json", "*.txt", "*.safetensors"]
    for file in Path(snapshot_download(SMOLVLM, allow_patterns=wanted)).glob("*.*"):
        (model / file.name).symlink_to(file)
    # This server has no option to stop cutting each frame into 17, so the model's copy says so.
    config = model / "preprocessor_config.json"
    whole_frames = json.loads(config.read_text()) | {"do_image_splitting": False}
    config.unlink()
    config.write_text(json.dumps(whole_frames))
    (port,) = free_ports(1)
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--dtype=bfloat16"]
    service = Service(folder, port, [*command, f"--host={HOST}", f"--port={port}"])
    return service, {"teacher_model": str(model), "teacher_url": f"http://{service.address}/v1"}

"""A real media server on loopback, and cameras that publish numbered frames to it."""

import json
import re
import shutil
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Self

import av

from harness.services import HOME, HOST, Missing, Service, free_ports

USER, PASSWORD = "viewer", "hunter2-s3cret"

# This is an H.264 message of unregistered user data, which servers pass on and decoders ignore.
_TAG = b"\0\0\0\1\x06\x05\x18reelcap.frame.no%08d\x80"
_TAGGED_NUMBER = re.compile(rb"reelcap\.frame\.no(\d{8})")


class MediaMtx(Service):
    """Anyone may publish, and `USER` may read. Every listener is on loopback."""

    def __init__(self, folder: Path, more: Mapping[str, object] = {}) -> None:
        program = shutil.which("mediamtx") or shutil.which("mediamtx", path=HOME / "mediamtx/bin")
        if not program:
            raise Missing("mediamtx is not installed (on conda-forge: mediamtx)")
        self.ports = dict(zip(("rtsp", "rtsps", "rtmp", "hls"), free_ports(4), strict=True))
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind((HOST, 0))
            self.ports["srt"] = probe.getsockname()[1]
        super().__init__(folder, self.ports["rtsp"], [program, folder / "mediamtx.yml"])
        config = {
            **{f"{name}Address": f"{HOST}:{port}" for name, port in self.ports.items()},
            **dict.fromkeys(["api", "metrics", "pprof", "playback", "webrtc"], False),
            "rtspTransports": ["tcp"],
            "hlsVariant": "mpegts",
            "hlsAlwaysRemux": False,
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": {}},
            **more,
        }
        (folder / "mediamtx.yml").write_text(json.dumps(config))

    def url(self, path: str, protocol: str = "rtsp", password: str = PASSWORD) -> str:
        address, login = f"{HOST}:{self.ports[protocol]}", f"{USER}:{password}"
        return {
            "rtsp": f"rtsp://{login}@{address}/{path}",
            "rtsps": f"rtsps://{login}@{address}/{path}",
            "rtmp": f"rtmp://{address}/{path}?user={USER}&pass={password}",
            "hls": f"http://{login}@{address}/{path}/index.m3u8",
            "srt": f"srt://{address}?streamid=read:{path}:{login}",
        }[protocol]


class Camera:
    """Publishes a file in a loop, in real time, without encoding it again.

    The file is H.264 in MPEG-TS, with no B-frames. Frame n is taken at `started_at + n / fps`,
    and is lost if the server is down just then, as a real camera's would be.
    """

    def __init__(self, footage: Path, server: Service, path: str, fps: int) -> None:
        self._footage, self._url, self.fps = footage, f"rtsp://{server.address}/{path}", fps
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._publish, daemon=True)

    def taken_at(self, frame_number: int) -> float:
        return self.started_at + frame_number / self.fps

    def __enter__(self) -> Self:
        self.started_at = time.time()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _publish(self) -> None:
        with av.open(self._footage) as source:
            template = source.streams.video[0]
            frames = [(bytes(p), p.is_keyframe) for p in source.demux(template) if p.size]
            output = None
            for number in count():
                if self._stop.wait(self.taken_at(number) - time.time()):
                    break
                content, is_keyframe = frames[number % len(frames)]
                if output is None and is_keyframe:
                    output = av.open(self._url, "w", "rtsp", {"rtsp_transport": "tcp"})
                    output.add_stream_from_template(template)
                if output is not None:
                    packet = av.Packet(_TAG % number + content)
                    packet.stream, packet.is_keyframe = output.streams[0], is_keyframe
                    packet.time_base, packet.pts, packet.dts = Fraction(1, self.fps), number, number
                    try:
                        output.mux(packet)
                    except av.FFmpegError:
                        output = _close(output)
            _close(output)


def _close(output: av.container.OutputContainer | None) -> None:
    if output is not None:
        with suppress(av.FFmpegError):
            output.close()


def frame_numbers(clip: Path) -> list[int]:
    """Reads the numbers that a `Camera` gave to a clip's frames."""
    with av.open(clip) as container:
        tags = [_TAGGED_NUMBER.search(bytes(packet)) for packet in container.demux(video=0)]
    return [int(tag[1]) for tag in tags if tag]


def encoding(fps: int, key_frame_every: int) -> str:
    """Returns ffmpeg's options for footage that a `Camera` can publish."""
    return (
        f"-an -r {fps} -c:v libx264 -preset veryfast -pix_fmt yuv420p -bf 0 -sc_threshold 0 "
        f"-g {key_frame_every} -f mpegts"
    )

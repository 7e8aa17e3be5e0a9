"""Every nth frame of a video file, by PyAV. Runs in a decoder process."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from reelcap.errors import BadClip, ErrorCode
from reelcap.video.chunks import Sampling, VideoFacts
from reelcap.video.pictures import PictureMaker, quarter_turns

MAX_PIXELS = 8192 * 8192
_USUAL_STRIDE = 10
_ASSUMED_FPS = 25  # FFmpeg's own guess for a stream without timing
_TIME_SLACK_SECONDS = 1e-4  # timestamps are rounded
_TEXT_CODECS = {"ansi", "bintext", "idf", "xbin"}  # FFmpeg can draw a text file as a video


@dataclass(frozen=True)
class Sample:
    time_seconds: float
    picture: np.ndarray  # (side, side, 3), uint8


def open_container(file: BinaryIO) -> InputContainer:
    try:
        # With no protocol allowed, a playlist cannot make FFmpeg open another file or host.
        options = {"protocol_whitelist": "none"}
        return av.open(file, "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        message = f"not a video, or cut off before its index: {error.strerror}"
        raise BadClip(ErrorCode.NOT_A_VIDEO, message) from None


class Sampler:
    def __init__(
        self, container: InputContainer, sampling: Sampling, on_packet: Callable[[float], None]
    ) -> None:
        self._container, self._sampling, self._on_packet = container, sampling, on_packet
        self._stream = _main_stream(container)
        self._fps = float(self._stream.average_rate or self._stream.guessed_rate or _ASSUMED_FPS)
        self._decoded_seconds = 0.0
        self._reached_end = False
        self._damaged_packets = 0
        self._samples = 0
        self._size = (0, 0)

    def samples(self) -> Iterator[Sample]:
        stride = self._sampling.frame_stride or min(_USUAL_STRIDE, max(1, math.floor(self._fps)))
        maker = PictureMaker()
        for index, (time_seconds, frame) in enumerate(self._frames_in_window()):
            if index == 0:
                self._size = self._displayed_size(frame)
            if index % stride == 0:
                self._samples += 1
                yield Sample(time_seconds, maker.picture(frame))

    def facts(self) -> VideoFacts:
        """Call once `samples` is used up."""
        if not self._samples:
            message = "no frame can be decoded"
            if self._decoded_seconds:
                message = f"no frame in the time window; frames end at {self._decoded_seconds:g} s"
            raise BadClip(ErrorCode.NO_FRAMES, message)
        # Headers lie, so believe one only about the part that was not read.
        claimed_seconds = 0 if self._reached_end else (self._container.duration or 0) / av.time_base
        warning = f"{self._damaged_packets} damaged packets were skipped"
        return VideoFacts(
            duration_seconds=max(self._decoded_seconds, claimed_seconds),
            end_seconds=min(self._decoded_seconds, self._sampling.end_seconds or math.inf),
            width=self._size[0],
            height=self._size[1],
            frames_sampled=self._samples,
            warnings=(warning,) if self._damaged_packets else (),
        )

    def _frames_in_window(self) -> Iterator[tuple[float, av.VideoFrame]]:
        start, end = self._sampling.start_seconds, self._sampling.end_seconds or math.inf
        tick_seconds = float(self._stream.time_base or 0)
        origin = self._stream.start_time
        if start and origin is not None and tick_seconds:
            self._container.seek(origin + int(start / tick_seconds), stream=self._stream)
        time_seconds = -math.inf
        for frame in self._frames():
            origin = frame.pts if origin is None else origin
            stamp = -1 if frame.pts is None or origin is None else frame.pts - origin
            # Where a timestamp is missing or runs backwards, keep counting frames.
            is_usable = stamp >= 0 and stamp * tick_seconds >= time_seconds
            time_seconds = stamp * tick_seconds if is_usable else self._decoded_seconds
            self._decoded_seconds = time_seconds + (frame.duration * tick_seconds or 1 / self._fps)
            if time_seconds >= end - _TIME_SLACK_SECONDS:
                return
            if time_seconds >= start - _TIME_SLACK_SECONDS:
                yield time_seconds, frame
        self._reached_end = True

    def _frames(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self._container.demux(self._stream):
                self._on_packet(self._decoded_seconds)
                self._damaged_packets += packet.is_corrupt
                yield from self._decode(packet)
        except MemoryError:
            raise
        except (av.FFmpegError, OSError):  # the container breaks off
            self._damaged_packets += 1
            yield from self._decode(None)

    def _decode(self, packet: "av.Packet[av.VideoStream] | None") -> list[av.VideoFrame]:
        try:
            return self._stream.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            self._damaged_packets += packet is None or not packet.is_corrupt
            return []

    def _displayed_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        width = round(frame.width * (self._stream.sample_aspect_ratio or 1))
        return (frame.height, width) if quarter_turns(frame) % 2 else (width, frame.height)


def _main_stream(container: InputContainer) -> av.VideoStream:
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context
        and stream.codec_context.name not in _TEXT_CODECS
        and not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        held = "sound but no picture" if container.streams.audio else "no picture that can be read"
        raise BadClip(ErrorCode.NOT_A_VIDEO, f"the file has {held}")
    stream = max(
        streams, key=lambda s: (bool(s.disposition & Disposition.default), s.width * s.height)
    )
    if stream.width * stream.height > MAX_PIXELS:
        message = f"{stream.width}x{stream.height} is past the limit of {MAX_PIXELS} pixels a frame"
        raise BadClip(ErrorCode.LIMIT_EXCEEDED, message)
    stream.codec_context.thread_count = 1  # the other cores have clips of their own
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}  # the size may change midway
    return stream

"""Copies packets into one Matroska file, which holds nearly any camera's picture and sound."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import av
from av.audio.stream import AudioStream
from av.container import OutputContainer
from av.stream import Stream

from reelcap.errors import TryAgain
from reelcap.sources.live.timing import JUMP_SECONDS, TimedPacket

# PyAV will not put these, which most cameras' microphones use, into Matroska. They are stored as
# the plain samples that they stand for, which loses nothing.
_TELEPHONE_CODECS = ("pcm_mulaw", "pcm_alaw", "g722", "g726", "g726le")


def can_store(stream: Stream) -> bool:
    try:
        with av.open(io.BytesIO(), "w", "matroska") as container:
            _add_copy(container, stream)
            container.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


class ClipWriter:
    def __init__(
        self, path: Path, streams: Sequence[Stream], start_seconds: float, extradata: bytes | None
    ) -> None:
        """The picture's stream comes first. `extradata` replaces its codec's parameters."""
        self.path, self.start_seconds = path, start_seconds
        self._container = av.open(path, "w", "matroska")
        self._copies = {stream.index: _add_copy(self._container, stream) for stream in streams}
        if extradata:
            self._copies[streams[0].index].codec_context.extradata = extradata
        self._last_dts: dict[int, int] = {}

    def write(self, timed: TimedPacket) -> None:
        try:
            self._container.mux(self._for_copy(timed))
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # Any other error is about one damaged packet.
                raise self._abandon(error) from None

    def finish(self, path: Path) -> None:
        try:
            self._container.close()
            self.path.rename(path)
        except (av.FFmpegError, OSError) as error:
            raise self._abandon(error) from None

    def _for_copy(self, timed: TimedPacket) -> "av.Packet[Stream]":
        packet, stream, time_base = timed.packet, timed.packet.stream, timed.packet.time_base
        assert time_base
        if isinstance(stream, AudioStream) and _is_telephone_sound(stream):
            packet = av.Packet(b"".join(f.to_ndarray().tobytes() for f in stream.decode(packet)))
            packet.time_base, packet.is_keyframe = time_base, True
        pts = round((timed.seconds - self.start_seconds) / time_base)
        # Cameras' decoding times are often missing or out of order. Matroska does not store them,
        # so any will do that never fall and never pass the packet's own time.
        dts = pts - round(JUMP_SECONDS / time_base)
        dts = self._last_dts[stream.index] = max(dts, self._last_dts.get(stream.index, dts))
        packet.dts, packet.pts, packet.stream = dts, max(pts, dts), self._copies[stream.index]
        return packet

    def _abandon(self, error: av.FFmpegError | OSError) -> TryAgain:
        with suppress(av.FFmpegError):
            self._container.close()
        self.path.unlink(missing_ok=True)
        return TryAgain(f"cannot write a clip in {self.path.parent}: {error.strerror}")


def _add_copy(container: OutputContainer, stream: Stream) -> Stream:
    if isinstance(stream, AudioStream) and _is_telephone_sound(stream):
        return container.add_stream("pcm_s16le", stream.rate, layout=f"{stream.channels}c")
    return container.add_stream_from_template(stream, opaque=True)


def _is_telephone_sound(stream: AudioStream) -> bool:
    return stream.codec_context is not None and stream.codec_context.name in _TELEPHONE_CODECS

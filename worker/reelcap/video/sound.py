"""A clip's sound, in the windows that Whisper reads. Runs in a decoder."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from reelcap.bundles.encoders import MAX_SOUND_SAMPLES, SOUND_RATE
from reelcap.video.containers import clock_may_jump, is_clock_jump, open_container, until_damage
from reelcap.video.protocol import OnProgress

_CUT_WITHIN_SAMPLES = 5 * SOUND_RATE  # of a full window's end; a short one costs nearly as much
_PAUSE_SAMPLES = SOUND_RATE // 5
_SEEK_EARLY_SECONDS = 1  # a decoder needs a run-up, and sound may be stored ahead of its picture


def sound_windows(
    file: BinaryIO, start_seconds: float, end_seconds: float | None, on_packet: OnProgress
) -> Iterator[np.ndarray]:
    """Yields (samples,) int16, mono at 16 kHz, up to 30 s each, or nothing if there is no sound."""
    with open_container(file) as container:
        if streams := [stream for stream in container.streams.audio if stream.codec_context]:
            stream = max(streams, key=lambda s: bool(s.disposition & Disposition.default))
            frames = _timed_frames(container, stream, start_seconds, on_packet)
            yield from _windows(_samples(frames, start_seconds, end_seconds))


def _timed_frames(
    container: InputContainer, stream: av.AudioStream, start_seconds: float, on_packet: OnProgress
) -> Iterator[tuple[float, av.AudioFrame]]:
    """Yields frames from `start_seconds` or earlier, timed on the same clock as the picture."""
    may_jump = clock_may_jump(container)
    origin = (container.start_time or 0) / av.time_base
    if start_seconds > _SEEK_EARLY_SECONDS and not may_jump:
        with suppress(av.FFmpegError, OSError, OverflowError):
            container.seek(int((origin + start_seconds - _SEEK_EARLY_SECONDS) * av.time_base))
    seconds = 0.0
    for frames in _frames_by_packet(container, stream):
        on_packet(seconds)
        for frame in frames:
            if frame.time is not None:
                step = frame.time - origin - seconds
                if may_jump and seconds and is_clock_jump(step):
                    origin += step
                seconds = frame.time - origin
            yield seconds, frame
            seconds += frame.samples / frame.sample_rate


def _frames_by_packet(
    container: InputContainer, stream: av.AudioStream
) -> Iterator[list[av.AudioFrame]]:
    with until_damage():
        for packet in container.demux(stream):
            frames = []
            with until_damage():
                frames = stream.decode(packet)
            yield frames


def _samples(
    frames: Iterable[tuple[float, av.AudioFrame]], start_seconds: float, end_seconds: float | None
) -> Iterator[np.ndarray]:
    form = None
    for seconds, frame in frames:
        if end_seconds is not None and seconds >= end_seconds:
            return
        if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
            resampler = av.AudioResampler("s16", "mono", SOUND_RATE)  # it takes only one form
        for mono in resampler.resample(frame):
            times = seconds + np.arange(mono.samples) / SOUND_RATE
            yield mono.to_ndarray()[0, (start_seconds <= times) & (times < (end_seconds or np.inf))]


def _windows(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held = bytearray()
    for piece in pieces:
        held += piece.tobytes()
        while len(held) > MAX_SOUND_SAMPLES * piece.itemsize:
            window = _up_to_pause(np.frombuffer(held, np.int16, MAX_SOUND_SAMPLES).copy())
            del held[: window.nbytes]
            yield window
    if held:
        yield np.frombuffer(held, np.int16)


def _up_to_pause(window: np.ndarray) -> np.ndarray:
    """Ends the window at a pause, since a word cut in two is lost to both windows."""
    loudness = window[-_CUT_WITHIN_SAMPLES:].reshape(-1, _PAUSE_SAMPLES).std(axis=1)
    from_end = int(loudness[::-1].argmin())
    return window[: -from_end * _PAUSE_SAMPLES - _PAUSE_SAMPLES // 2]

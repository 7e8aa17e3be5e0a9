"""A clip's sound, in the windows that Whisper reads. Runs in a decoder."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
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
_MAX_DRIFT_SECONDS = 0.25
_MAX_TRACKS = 16  # A broadcast master has this many.
_ASIDES = Disposition.comment | Disposition.visual_impaired
_MIXED_FRAMES = 50  # They last about a second, which is enough to tell whether channels cancel.
_CANCELLED_ENERGY = 0.25  # Unrelated channels keep all of their energy in their sum.

_Layout = tuple[str, ...]  # These are the names of the channels.
_ToMono = Callable[[np.ndarray, _Layout], np.ndarray]  # (samples, channels) -> (samples,)


def sound_windows(
    file: BinaryIO,
    start_seconds: float,
    end_seconds: float | None,
    on_packet: OnProgress,
    mix: int = 0,
) -> Iterator[np.ndarray]:
    """Yields (samples,) int16, mono at 16 kHz, up to 30 s each, or nothing if there is no sound.

    They run on from `start_seconds` without a gap, so counting samples gives the video's time.
    """
    with open_container(file) as container:
        for stream, to_mono in _mixes(container)[mix : mix + 1]:
            frames = _timed_frames(container, stream, start_seconds, on_packet)
            pieces = _in_step(_samples(frames, start_seconds, end_seconds), start_seconds)
            yield from _windows(_mixed(pieces, to_mono))


def count_mixes(file: BinaryIO) -> int:
    with open_container(file) as container:
        return len(_mixes(container))


def _mixes(container: InputContainer) -> list[tuple[av.AudioStream, _ToMono]]:
    """Lists where speech may be, likeliest first: in each track, and then between its channels."""
    tracks = sorted(
        (stream for stream in container.streams.audio if stream.codec_context),
        key=lambda s: (not s.disposition & Disposition.default, bool(s.disposition & _ASIDES)),
    )[:_MAX_TRACKS]
    differences = [(track, _difference) for track in tracks if track.channels == 2]
    return [*((track, _downmix) for track in tracks), *differences]


def _downmix(channels: np.ndarray, layout: _Layout) -> np.ndarray:
    """Where channels cancel each other, as they do if one is wired backwards, it takes just one."""
    # Dialogue is in the centre channel.
    weights = np.array([1 + (name == "FC") for name in layout], np.float32)
    weighted = channels * (weights / weights.sum())
    mono, energies = weighted.sum(1), np.square(weighted).sum(0)
    if np.square(mono).sum() < _CANCELLED_ENERGY * energies.sum():
        # The first loud one stays the same from block to block, as the loudest would not.
        return channels[:, np.argmax(energies > energies.max() / 2)]
    return np.asarray(mono)


def _difference(channels: np.ndarray, _: _Layout) -> np.ndarray:
    """Holds a voice that a downmix cancels, without the music that hides its cancelling."""
    return np.asarray((channels[:, 0] - channels[:, -1]) / 2)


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
                on_packet(
                    seconds
                )  # It refuses a time past the limit, before silence fills the gap.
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
) -> Iterator[tuple[float, _Layout, np.ndarray]]:
    """Yields (samples, channels) at 16 kHz, with the time of the first."""
    form = None
    for seconds, frame in frames:
        if end_seconds is not None and seconds >= end_seconds:
            return
        if form != (form := (frame.format.name, frame.layout.name, frame.sample_rate)):
            resampler = av.AudioResampler("s16", frame.layout, SOUND_RATE)  # it takes only one form
            layout = tuple(channel.name for channel in frame.layout.channels)
        for resampled in resampler.resample(frame):
            channels = resampled.to_ndarray().reshape(-1, len(layout))
            times = seconds + np.arange(len(channels)) / SOUND_RATE
            wanted = channels[(start_seconds <= times) & (times < (end_seconds or np.inf))]
            if wanted.size:
                yield max(seconds, start_seconds), layout, wanted


def _in_step(
    pieces: Iterable[tuple[float, _Layout, np.ndarray]], position_seconds: float
) -> Iterator[tuple[_Layout, np.ndarray]]:
    """Fills gaps with silence, and drops a piece where the samples creep ahead of their clock."""
    ended = chain(pieces, [(np.inf, (), np.empty(0))])
    for (seconds, layout, channels), (next_seconds, *_) in pairwise(ended):
        gap_seconds = min(seconds, next_seconds) - position_seconds  # One wrong time makes no gap.
        if -2 * _MAX_DRIFT_SECONDS < gap_seconds < -_MAX_DRIFT_SECONDS:
            continue
        missing = round(gap_seconds * SOUND_RATE) if gap_seconds > _MAX_DRIFT_SECONDS else 0
        for done in range(0, missing, _PAUSE_SAMPLES):
            yield layout, np.zeros((min(_PAUSE_SAMPLES, missing - done), len(layout)), np.int16)
        position_seconds += (missing + len(channels)) / SOUND_RATE
        yield layout, channels


def _mixed(pieces: Iterable[tuple[_Layout, np.ndarray]], to_mono: _ToMono) -> Iterator[np.ndarray]:
    for layout, alike in groupby(pieces, itemgetter(0)):
        while block := [channels for _, channels in islice(alike, _MIXED_FRAMES)]:
            yield to_mono(np.concatenate(block, dtype=np.float32), layout).astype(np.int16)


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

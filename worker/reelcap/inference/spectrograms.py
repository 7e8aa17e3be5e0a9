"""Prepares sound for Whisper's encoder."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reelcap.bundles.encoders import MAX_SOUND_SAMPLES, SOUND_RATE

HOP_SAMPLES = 160
_FFT_SAMPLES = 400
_PAUSE_SAMPLES = SOUND_RATE // 6


def split_at_pause(sound: np.ndarray) -> list[np.ndarray]:
    """Halves a long sound at a pause, since the search runs two parts almost as fast as one."""
    if len(sound) <= MAX_SOUND_SAMPLES // 2:
        return [sound]
    start = len(sound) // 2 - SOUND_RATE
    middle = sound[start : start + 2 * SOUND_RATE]
    spans = sliding_window_view(middle, _PAUSE_SAMPLES)[::HOP_SAMPLES]
    return np.split(sound, [start + spans.std(1).argmin() * HOP_SAMPLES + _PAUSE_SAMPLES // 2])


def log_mels(parts: list[np.ndarray], filters: np.ndarray) -> np.ndarray:
    """-> (parts, mels, frames)."""
    return np.stack([_log_mel(part, filters) for part in _padded(parts)])


def _padded(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Whisper was trained on 30 s, but does nearly as well on less that ends in silence."""
    seconds = max(10, max(map(len, parts)) // SOUND_RATE + 4)
    return [np.pad(part, (0, seconds * SOUND_RATE - len(part))) for part in parts]


def _log_mel(sound: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """-> (mels, frames), as transformers makes it, without the time that its import takes."""
    padded = np.pad(sound, _FFT_SAMPLES // 2, "reflect")
    frames = sliding_window_view(padded, _FFT_SAMPLES)[:-1:HOP_SAMPLES]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FFT_SAMPLES + 1)[:-1])) ** 2
    # Unlike `@`, this wakes no BLAS threads to spin beside the networks.
    levels = np.log10(np.einsum("tf,fm->mt", power, filters).clip(1e-10))
    return np.ascontiguousarray(levels.clip(levels.max() - 8) / 4 + 1, np.float32)

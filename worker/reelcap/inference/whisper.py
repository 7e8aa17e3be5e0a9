"""Speech to English text: Whisper behind a voice detector, both run by CTranslate2."""

import hashlib
import zlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer

from reelcap.errors import UsageError
from reelcap.inference.prepared import prepared
from reelcap.processes import usable_cores
from reelcap.words import split_words

DEFAULT_SOURCE = "openai/whisper-base"

_FORMAT = 1  # raise it when models/whisper.py writes something else
_HYPOTHESES = 5
_RATE = 16_000
_WINDOW_SAMPLES = 30 * _RATE
_FFT_SAMPLES, _HOP_SAMPLES = 400, 160
_VOICE_STEP_SAMPLES = 512  # 32 ms
_MIN_VOICE_STEPS = 10
_VOICE_MARGIN_STEPS = 30
# Whisper's own marks of a failed decoding.
_MAX_NO_SPEECH = 0.6
_MIN_MEAN_LOG_PROBABILITY = -1.0
_MAX_COMPRESSION = 2.4


class Recogniser:
    """Runs one call per core at a time, each on one thread: the most work per core."""

    def __init__(self, source: str, device: str, cache_dir: Path) -> None:
        """`source` is a name on Hugging Face, or a folder with the same files."""
        if not all(map(find_spec, ("ctranslate2", "silero_vad", "transformers"))):
            raise UsageError("speech recognition needs an extra: pip install 'reelcap[speech]'")
        import ctranslate2

        self._as_tensor = ctranslate2.StorageView.from_array
        kind, _, index = device.partition(":")
        if kind == "cuda" and int(index or 0) >= ctranslate2.get_cuda_device_count():
            raise UsageError(f"speech recognition cannot find the device {device}")
        self.version = _version(source)
        folder = prepared(cache_dir, self.version, "reelcap.models.whisper", source)
        threads = {"inter_threads": usable_cores() if kind == "cpu" else 1, "intra_threads": 1}
        self._detector = ctranslate2.models.SileroVAD(str(folder / "voice"), **threads)
        self._whisper = ctranslate2.models.Whisper(
            str(folder / "whisper"),
            kind,
            device_index=int(index or 0),
            compute_type="auto",
            **threads,
        )
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._mel_filters = np.load(folder / "mel_filters.npy")

    def __call__(self, window: np.ndarray) -> list[tuple[str, float]]:
        """(samples,) int16, up to 30 s at 16 kHz -> texts and log probabilities, best first.

        Empty where nothing is said that can be made out.
        """
        if window.dtype != np.int16 or window.ndim != 1 or len(window) > _WINDOW_SAMPLES:
            raise ValueError(f"a window must be up to {_WINDOW_SAMPLES} samples of int16")
        voice = self._voice_in(window.astype(np.float32) / 2**15)
        if not voice.size:
            return []
        levels = _log_mel(_padded(voice), self._mel_filters)
        encoded = self._whisper.encode(self._as_tensor(levels))
        (beams,) = self._whisper.generate(
            encoded,
            [self._prompt(encoded)],
            beam_size=_HYPOTHESES,
            num_hypotheses=_HYPOTHESES,
            return_scores=True,
            return_no_speech_prob=True,
        )
        if beams.no_speech_prob > _MAX_NO_SPEECH:
            return []
        texts = [text.strip() for text in self._tokenizer.decode_batch(beams.sequences_ids)]
        # The search ranks by the mean, since the sum favours whatever stops early.
        tokens = len(beams.sequences_ids[0])
        return [
            (text, mean * tokens)
            for text, mean in zip(texts, beams.scores, strict=True)
            if mean > _MIN_MEAN_LOG_PROBABILITY and split_words(text) and not _is_looping(text)
        ]

    def _voice_in(self, sound: np.ndarray) -> np.ndarray:
        """Whisper would put words to the rest."""
        is_voice = self._detector.predict(sound) > 0.5 if sound.size else sound
        if is_voice.sum() < _MIN_VOICE_STEPS:
            return sound[:0]
        around = sliding_window_view(
            np.pad(is_voice, _VOICE_MARGIN_STEPS), 2 * _VOICE_MARGIN_STEPS + 1
        )
        return sound[around.any(axis=1).repeat(_VOICE_STEP_SAMPLES)[: len(sound)]]

    def _prompt(self, encoded: Any) -> list[str]:
        """Other languages are translated, since the genre models read English."""
        if not self._whisper.is_multilingual:
            return ["<|startoftranscript|>", "<|notimestamps|>"]
        language, _ = self._whisper.detect_language(encoded)[0][0]
        task = "<|transcribe|>" if language == "<|en|>" else "<|translate|>"
        return ["<|startoftranscript|>", language, task, "<|notimestamps|>"]


def _version(source: str) -> str:
    """A folder's changes with its files, so that new weights are converted again."""
    path = Path(source)
    files = sorted(filter(Path.is_file, path.glob("*")))
    identity = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr(identity or source).encode()).hexdigest()
    name = regex.sub(r"[^\w.-]", "_", path.name)
    return f"speech-{name}-{digest[:8]}-{_FORMAT}"


def _padded(sound: np.ndarray) -> np.ndarray:
    """Whisper was trained on 30 s, but does nearly as well on less that ends in silence."""
    seconds = np.clip(len(sound) // _RATE + 5, 10, 30)
    return np.pad(sound, (0, seconds * _RATE - len(sound)))


def _log_mel(sound: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """-> (1, mels, frames), as transformers makes it; importing that would bring torch."""
    padded = np.pad(sound, _FFT_SAMPLES // 2, "reflect")
    frames = sliding_window_view(padded, _FFT_SAMPLES)[:-1:_HOP_SAMPLES]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FFT_SAMPLES + 1)[:-1])) ** 2
    # Unlike `@`, this wakes no BLAS threads to spin beside the networks.
    levels = np.log10(np.einsum("tf,fm->mt", power, filters).clip(1e-10))
    return np.ascontiguousarray(levels.clip(levels.max() - 8)[None] / 4 + 1, np.float32)


def _is_looping(text: str) -> bool:
    return len(text.encode()) > _MAX_COMPRESSION * len(zlib.compress(text.encode()))

"""Speech to English text: Whisper behind a voice detector, both run by CTranslate2."""

import ctypes
import hashlib
import json
import logging
import sys
import zlib
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer

from reelcap.bundles.encoders import MAX_SOUND_SAMPLES, SOUND_RATE
from reelcap.bundles.vocabulary import split_words
from reelcap.errors import DeploymentFault, UsageError
from reelcap.inference import Hypotheses
from reelcap.inference.export_cache import exported
from reelcap.util.processes import usable_cores

log = logging.getLogger(__name__)

_FORMAT = 2  # Raise it when models/whisper.py writes something else, or other texts are kept.
_TRANSLATOR = "openai/whisper-base"
_TRANSLATE = "<|translate|>"
CUBLAS = "libcublas.so.12"
_BEAMS = 4
_MAX_LENGTH = 300  # far more tokens than a part can hold; it ends a loop sooner
_PAUSE_SAMPLES = SOUND_RATE // 6
_FFT_SAMPLES, _HOP_SAMPLES = 400, 160
_VOICE_STEP_SAMPLES = 512  # 32 ms
_MIN_VOICE_STEPS = 10
_VOICE_MARGIN_STEPS = 30
# Whisper's own marks of a failed decoding.
_MIN_MEAN_LOG_PROBABILITY = -1.0
_MAX_COMPRESSION = 2.4


def is_installed() -> bool:
    return all(map(find_spec, ("ctranslate2", "silero_vad", "transformers")))


def load_cublas() -> None:
    """CTranslate2 opens cuBLAS 12 by name at its first product, and would not find pip's copy."""
    packages = find_spec("nvidia")
    folders = packages.submodule_search_locations or [] if packages else []
    from_pip = [Path(folder, "cublas", "lib", CUBLAS) for folder in folders]
    try:
        ctypes.CDLL(str(next(filter(Path.exists, from_pip), CUBLAS)))
    except OSError as error:
        problem = "speech recognition on a GPU needs cuBLAS 12: pip install nvidia-cublas-cu12"
        raise DeploymentFault(f"{problem} ({error})") from None


class Recogniser:
    """Runs one single-threaded call per core at a time, which gets the most from each core."""

    def __init__(self, source: str, device: str, cache_dir: Path) -> None:
        """`source` is a name on Hugging Face, or a folder with the same files."""
        if not is_installed():
            raise UsageError("speech recognition needs an extra: pip install '.[speech]'")
        import ctranslate2

        self._as_tensor = ctranslate2.StorageView.from_array
        kind, index = device.partition(":")[0], int(device.partition(":")[2] or 0)
        if kind == "cuda" and index >= ctranslate2.get_cuda_device_count():
            raise UsageError(f"speech recognition cannot find the device {device}")
        if kind == "cuda" and sys.platform == "linux":
            load_cublas()
        self.version = _version(source)
        folder = exported(cache_dir, self.version, "reelcap.models.whisper", source)
        threads = {"inter_threads": usable_cores() if kind == "cpu" else 1, "intra_threads": 1}
        self._detector = ctranslate2.models.SileroVAD(str(folder / "voice"), **threads)
        self._whisper = ctranslate2.models.Whisper(
            str(folder / "whisper"), kind, device_index=index, compute_type="auto", **threads
        )
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._mel_filters = np.load(folder / "mel_filters.npy")
        self._translator = None
        can_translate = json.loads((folder / "abilities.json").read_bytes())["translate"]
        if self._whisper.is_multilingual and not can_translate and source != _TRANSLATOR:
            log.info("%s cannot translate, so %s reads other languages", source, _TRANSLATOR)
            self._translator = Recogniser(_TRANSLATOR, device, cache_dir)

    def __call__(self, window: np.ndarray) -> Hypotheses:
        """(samples,) int16, up to 30 s at 16 kHz -> texts and log probabilities, best first.

        Empty where nothing is said that can be made out.
        """
        if window.dtype != np.int16 or window.ndim != 1 or len(window) > MAX_SOUND_SAMPLES:
            raise ValueError(f"a window must be up to {MAX_SOUND_SAMPLES} samples of int16")
        voice = self._voice_in(window.astype(np.float32) / 2**15)
        if not voice.size:
            return []
        levels = np.stack([_log_mel(part, self._mel_filters) for part in _padded(_parts(voice))])
        encoded = self._whisper.encode(self._as_tensor(levels))
        prompts = self._prompts(encoded)
        if self._translator and any(_TRANSLATE in prompt for prompt in prompts):
            return self._translator(window)
        results = self._whisper.generate(
            encoded,
            prompts,
            beam_size=_BEAMS,
            num_hypotheses=_BEAMS,
            max_length=_MAX_LENGTH,
            return_scores=True,
        )
        return _joined([texts for texts in map(self._credible_texts, results) if texts])

    def _voice_in(self, sound: np.ndarray) -> np.ndarray:
        """Keeps only the voiced parts, since Whisper would invent words for the rest."""
        is_voice = self._detector.predict(sound) > 0.5 if sound.size else sound
        if is_voice.sum() < _MIN_VOICE_STEPS:
            return sound[:0]
        padded = np.pad(is_voice, _VOICE_MARGIN_STEPS)
        around = sliding_window_view(padded, 2 * _VOICE_MARGIN_STEPS + 1)
        return sound[around.any(axis=1).repeat(_VOICE_STEP_SAMPLES)[: len(sound)]]

    def _prompts(self, encoded: Any) -> list[list[str]]:
        """Other languages are translated, since the genre models read English."""
        start, end = "<|startoftranscript|>", "<|notimestamps|>"
        if not self._whisper.is_multilingual:
            return [[start, end] for _ in range(encoded.shape[0])]
        return [
            [start, language, "<|transcribe|>" if language == "<|en|>" else _TRANSLATE, end]
            for (language, _), *_ in self._whisper.detect_language(encoded)
        ]

    def _credible_texts(self, result: Any) -> Hypotheses:
        """Like Whisper's own code, this trusts a likely text whatever its `no_speech_prob`."""
        texts = [self._tokenizer.decode(ids).strip() for ids in result.sequences_ids]
        # Scores are means per token. One length for all keeps a text that stops early from winning.
        tokens = len(result.sequences_ids[0])
        return [
            (text, mean * tokens)
            for text, mean in zip(texts, result.scores, strict=True)
            if mean > _MIN_MEAN_LOG_PROBABILITY and split_words(text) and not _is_looping(text)
        ]


def _version(source: str) -> str:
    """A folder's version changes with its files, so that new weights are converted again."""
    path = Path(source)
    files = sorted(filter(Path.is_file, path.glob("*")))
    identity = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr(identity or source).encode()).hexdigest()
    name = regex.sub(r"[^\w.-]", "_", path.name)
    return f"speech-{name}-{digest[:8]}-{_FORMAT}"


def _parts(sound: np.ndarray) -> list[np.ndarray]:
    """Halves a long sound at a pause, since the search runs two parts almost as fast as one."""
    if len(sound) <= MAX_SOUND_SAMPLES // 2:
        return [sound]
    start = len(sound) // 2 - SOUND_RATE
    middle = sound[start : start + 2 * SOUND_RATE]
    spans = sliding_window_view(middle, _PAUSE_SAMPLES)[::_HOP_SAMPLES]
    return np.split(sound, [start + spans.std(1).argmin() * _HOP_SAMPLES + _PAUSE_SAMPLES // 2])


def _padded(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Whisper was trained on 30 s, but does nearly as well on less that ends in silence."""
    seconds = max(10, max(map(len, parts)) // SOUND_RATE + 4)
    return [np.pad(part, (0, seconds * SOUND_RATE - len(part))) for part in parts]


def _log_mel(sound: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """-> (mels, frames), as transformers makes it, without the time that its import takes."""
    padded = np.pad(sound, _FFT_SAMPLES // 2, "reflect")
    frames = sliding_window_view(padded, _FFT_SAMPLES)[:-1:_HOP_SAMPLES]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FFT_SAMPLES + 1)[:-1])) ** 2
    # Unlike `@`, this wakes no BLAS threads to spin beside the networks.
    levels = np.log10(np.einsum("tf,fm->mt", power, filters).clip(1e-10))
    return np.ascontiguousarray(levels.clip(levels.max() - 8) / 4 + 1, np.float32)


def _is_looping(text: str) -> bool:
    return len(text.encode()) > _MAX_COMPRESSION * len(zlib.compress(text.encode()))


def _joined(parts: list[Hypotheses]) -> Hypotheses:
    """Every way to take one text from each part, best first."""
    joined = [
        (" ".join(text for text, _ in choice), sum(score for _, score in choice))
        for choice in product(*parts)
        if choice
    ]
    return sorted(joined, key=lambda hypothesis: -hypothesis[1])

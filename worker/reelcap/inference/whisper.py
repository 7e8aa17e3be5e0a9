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
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer

from reelcap.bundles.encoders import MAX_SOUND_SAMPLES, SOUND_RATE
from reelcap.bundles.vocabulary import split_words
from reelcap.errors import DeploymentFault, UsageError
from reelcap.inference import Hypotheses, NBest
from reelcap.inference.export_cache import exported
from reelcap.inference.spectrograms import HOP_SAMPLES, log_mels, split_at_pause
from reelcap.inference.word_times import VOICE_STEP_SAMPLES, aligned_words, in_window
from reelcap.util.extras import require_extra
from reelcap.util.processes import usable_cores

log = logging.getLogger(__name__)

_FORMAT = 2  # Raise it when models/whisper.py writes something else, or other texts are kept.
_TRANSLATOR = "openai/whisper-base"
_TRANSLATE = "<|translate|>"
CUBLAS = "libcublas.so.12"
_BEAMS = 4
_MAX_LENGTH = 300  # far more tokens than a part can hold; it ends a loop sooner
_MIN_VOICE_STEPS = 10
_VOICE_MARGIN_STEPS = 30
# Whisper's own marks of a failed decoding.
_MIN_MEAN_LOG_PROBABILITY = -1.0
_MAX_COMPRESSION = 2.4


class _Beam(NamedTuple):
    text: str
    log_probability: float
    tokens: list[int]


def is_installed() -> bool:
    """CTranslate2 alone runs a converted model. The rest of the extra only converts one."""
    return bool(find_spec("ctranslate2"))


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
            require_extra("speech", "speech recognition")
        import ctranslate2

        self._as_tensor = ctranslate2.StorageView.from_array
        kind, index = device.partition(":")[0], int(device.partition(":")[2] or 0)
        if kind == "cuda" and index >= ctranslate2.get_cuda_device_count():
            raise UsageError(f"speech recognition cannot find the device {device}")
        if kind == "cuda" and sys.platform == "linux":
            load_cublas()
        export = _export_name(source)
        self.version = f"{export}-timed"  # Cache keys hold it, and older answers have no times.
        folder = exported(cache_dir, export, "reelcap.models.whisper", source, extra="speech")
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
        """Takes (samples,) int16, up to 30 s at 16 kHz. Empty where nothing can be made out."""
        if window.dtype != np.int16 or window.ndim != 1 or len(window) > MAX_SOUND_SAMPLES:
            raise ValueError(f"a window must be up to {MAX_SOUND_SAMPLES} samples of int16")
        sound = window.astype(np.float32) / 2**15
        is_voice = self._detector.predict(sound) > 0.5 if sound.size else sound
        if is_voice.sum() < _MIN_VOICE_STEPS:
            return Hypotheses()
        is_kept = _near_voice(is_voice)  # Whisper would invent words for the rest.
        parts = split_at_pause(sound[is_kept.repeat(VOICE_STEP_SAMPLES)[: len(sound)]])
        encoded = self._whisper.encode(self._as_tensor(log_mels(parts, self._mel_filters)))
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
        beams = [self._credible_beams(result) for result in results]
        if not any(beams):
            return Hypotheses()
        spans = self._word_spans(encoded, prompts[0], parts, beams)
        n_best = _joined([each for each in beams if each])
        return Hypotheses(n_best, in_window(spans, np.flatnonzero(is_kept), is_voice))

    def _word_spans(
        self, encoded: Any, prompt: list[str], parts: list[np.ndarray], beams: list[list[_Beam]]
    ) -> np.ndarray:
        """-> (words, 2) seconds. Aligning afterwards spares the text, which time tokens change."""
        start = [self._tokenizer.token_to_id(token) for token in prompt[:-1]]
        tokens = [each[0].tokens if each else start for each in beams]  # Each part needs some.
        frames = [len(part) // HOP_SAMPLES for part in parts]
        results = self._whisper.align(encoded, start, tokens, frames)
        offsets = np.cumsum([0, *map(len, parts[:-1])]) / SOUND_RATE
        spans = [
            offset + aligned_words(each[0].tokens, result.alignments, self._tokenizer.decode)
            for offset, each, result in zip(offsets, beams, results, strict=True)
            if each
        ]
        return np.vstack(spans)

    def _prompts(self, encoded: Any) -> list[list[str]]:
        """Other languages are translated, since the genre models read English."""
        start, end = "<|startoftranscript|>", "<|notimestamps|>"
        if not self._whisper.is_multilingual:
            return [[start, end] for _ in range(encoded.shape[0])]
        return [
            [start, language, "<|transcribe|>" if language == "<|en|>" else _TRANSLATE, end]
            for (language, _), *_ in self._whisper.detect_language(encoded)
        ]

    def _credible_beams(self, result: Any) -> list[_Beam]:
        """Like Whisper's own code, this trusts a likely text whatever its `no_speech_prob`."""
        texts = [self._tokenizer.decode(ids).strip() for ids in result.sequences_ids]
        # Scores are means per token. One length for all keeps a text that stops early from winning.
        tokens = len(result.sequences_ids[0])
        return [
            _Beam(text, mean * tokens, ids)
            for text, mean, ids in zip(texts, result.scores, result.sequences_ids, strict=True)
            if mean > _MIN_MEAN_LOG_PROBABILITY and split_words(text) and not _is_looping(text)
        ]


def _export_name(source: str) -> str:
    """A folder's export changes with its files, so that new weights are converted again."""
    path = Path(source)
    files = sorted(filter(Path.is_file, path.glob("*")))
    identity = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr(identity or source).encode()).hexdigest()
    name = regex.sub(r"[^\w.-]", "_", path.name)
    return f"speech-{name}-{digest[:8]}-{_FORMAT}"


def _near_voice(is_voice: np.ndarray) -> np.ndarray:
    padded = np.pad(is_voice, _VOICE_MARGIN_STEPS)
    return np.asarray(sliding_window_view(padded, 2 * _VOICE_MARGIN_STEPS + 1).any(axis=1))


def _is_looping(text: str) -> bool:
    return len(text.encode()) > _MAX_COMPRESSION * len(zlib.compress(text.encode()))


def _joined(parts: list[list[_Beam]]) -> NBest:
    """Every way to take one text from each part, best first."""
    joined = [
        (" ".join(beam.text for beam in choice), sum(beam.log_probability for beam in choice))
        for choice in product(*parts)
    ]
    return sorted(joined, key=lambda hypothesis: -hypothesis[1])

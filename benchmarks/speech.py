"""Recognition, and genres from it, on speech synthesised from the openings of transcripts."""

import argparse
import hashlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

from reelcap.bundles.genre_bundle import GenreBundle

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

import jiwer
import numpy as np
from sklearn.metrics import average_precision_score
from tqdm import tqdm

from benchmarks import report
from harness.speech import RATE, VOICES, mix, music, noise, speak
from reelcap.bundles.encoders import MINILM
from reelcap.bundles.vocabulary import split_words
from reelcap.genres.tagger import GenreTagger
from reelcap.inference.local import load_text_encoder
from reelcap.inference.whisper import Recogniser
from reelcap.settings import InferenceSettings
from reelcap.speech.transcripts import Transcript, transcript_of
from reelcap.util.processes import usable_cores
from reelcap.util.text_files import read_table

OPENING_WORDS = 85
SNR_DB = (10, 20)
TIMED_CLIPS = 12
NON_SPEECH_CLIPS = 20  # of each kind
RESAMPLES = 500


class Opening(NamedTuple):
    genre: str
    text: str
    seed: int


def sample(table: Path, per_genre: int) -> list[Opening]:
    by_genre = defaultdict(list)
    for line, row in read_table(table, ("genre", "transcript")):
        words = row.get("transcript", "").split()[:OPENING_WORDS]
        # The voices read only English, and some transcripts are a recogniser's endless loop.
        if len(words) == OPENING_WORDS < 2 * len(set(words)) and "".join(words).isascii():
            by_genre[row["genre"]].append(Opening(row["genre"], " ".join(words), line))
    random = np.random.default_rng(0)
    return [
        openings[index]
        for _, openings in sorted(by_genre.items())
        for index in random.permutation(len(openings))[:per_genre]
    ]


def spoken(opening: Opening) -> tuple[str, np.ndarray]:
    """As many of its words as fit in one window, over pink noise or music."""
    random = np.random.default_rng(opening.seed)
    words, voice = opening.text.split(), random.choice(VOICES)
    while len(speech := speak(" ".join(words), voice)) > 30 * RATE:
        words = words[: len(words) * 30 * RATE // len(speech)]
    background = random.choice([noise, music])(10, random)
    return " ".join(words), mix(speech, background, random.uniform(*SNR_DB))


def remembered(cache: Path, key: object, compute: Callable[[], Any]) -> Any:
    path = cache / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def transcribed(opening: Opening, recogniser: Recogniser) -> dict[str, Any]:
    said, sound = spoken(opening)
    started = time.process_time()
    hypotheses = recogniser(sound).n_best
    times = {"seconds": len(sound) / RATE, "cpu_seconds": time.process_time() - started}
    return {"said": said, "hypotheses": hypotheses, **times}


def recognition_figures(clips: list[dict[str, Any]], transcripts: list[Transcript]) -> dict:
    said = [" ".join(split_words(clip["said"])) for clip in clips]
    best = [" ".join(split_words(transcript.text)) for transcript in transcripts]
    slots = [slot for transcript in transcripts for slot in transcript.confusions]
    seconds, cpu_seconds = (sum(clip[key] for clip in clips) for key in ("seconds", "cpu_seconds"))
    return {
        "clips": len(clips),
        "mean_seconds": round(seconds / len(clips), 1),
        "clips_without_words": best.count(""),
        "word_error_rate": round(jiwer.wer(said, best), 3),
        "slots_with_rivals": round(fmean(len(slot) > 1 for slot in slots), 3),
        "times_real_time_by_cpu_time": round(seconds / cpu_seconds, 1),
    }


def non_speech() -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for _ in range(NON_SPEECH_CLIPS):
        seconds = random.uniform(5, 30)
        yield random.integers(-2, 3, round(seconds * RATE), np.int16)  # a silent recording
        yield noise(seconds, random, slope=random.uniform(0, 2))
        yield music(seconds, random)


def resampled_maps(
    tagger: GenreTagger, transcripts: list[Transcript], genres: list[str]
) -> np.ndarray:
    """MAP of the sample, then of resamples within each genre that are the same for every call."""
    names, labels = np.unique(genres, return_inverse=True)
    tagged = [{each.genre: each.score for each in ranked} for ranked in tagger.tag(transcripts)]
    scores = np.array([[probabilities.get(name, 0) for name in names] for probabilities in tagged])
    is_genre = labels[:, None] == np.arange(len(names))
    random = np.random.default_rng(0)
    draws = [random.choice(np.flatnonzero(rows), (RESAMPLES, rows.sum())) for rows in is_genre.T]
    samples = [np.arange(len(genres)), *np.hstack(draws)]
    return np.array([average_precision_score(is_genre[rows], scores[rows]) for rows in samples])


def with_interval(values: np.ndarray) -> dict:
    interval = np.percentile(values[1:], [2.5, 97.5]).round(3).tolist()
    return {"value": round(values[0], 3), "interval_95": interval}


def genre_figures(
    taggers: dict[str, GenreTagger],
    said: list[Transcript],
    recognised: list[Transcript],
    genres: list[str],
) -> dict:
    on_speech = {name: resampled_maps(each, recognised, genres) for name, each in taggers.items()}
    first = next(iter(on_speech.values()), None)
    return {
        name: {
            "version": tagger.version,
            "on_true_text": with_interval(resampled_maps(tagger, said, genres)),
            "on_speech": with_interval(on_speech[name]),
            "on_speech_minus_first": with_interval(on_speech[name] - first),
        }
        for name, tagger in taggers.items()
    }


def speed_figures(openings: list[Opening], recogniser: Recogniser) -> dict:
    sounds = [spoken(opening)[1] for opening in openings]

    def times_real_time(batch: list[np.ndarray], threads: int) -> float:
        started = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(recogniser, batch))
        return round(sum(map(len, batch)) / RATE / (time.perf_counter() - started), 1)

    times_real_time(sounds[: usable_cores()], usable_cores())  # warms up
    alone = [times_real_time([sound], 1) for sound in sounds]
    return {
        "one_core": {"median": median(alone), "least": min(alone), "most": max(alone)},
        "all_cores": times_real_time(sounds, usable_cores()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV with the columns genre and transcript")
    parser.add_argument("bundles", type=Path, nargs="*", help="each is compared with the first")
    parser.add_argument("--per-genre", type=int, default=7)
    parser.add_argument("--cache", type=Path, help="for recognitions; empty it to redo them")
    parser.add_argument("--time-only", action="store_true")
    arguments = parser.parse_args()
    settings = InferenceSettings.load()
    recogniser = Recogniser(settings.speech_model, settings.device, settings.cache_dir)
    openings = sample(arguments.table, arguments.per_genre)
    model = Path(settings.speech_model).name.replace("-", "_")
    if arguments.time_only:
        timed = openings[:: max(1, len(openings) // TIMED_CLIPS)][:TIMED_CLIPS]
        report.save(f"speech_speed_{model}", {"times_real_time": speed_figures(timed, recogniser)})
        return
    encoder = cache(partial(load_text_encoder, MINILM, settings.device, settings))
    taggers = {
        p.name: GenreTagger(GenreBundle.load(p), lambda texts: encoder()(texts))
        for p in arguments.bundles
    }
    folder = arguments.cache or settings.cache_dir / "benchmarks" / "speech"
    folder.mkdir(parents=True, exist_ok=True)
    clips = [
        remembered(
            folder, (each, SNR_DB, recogniser.version), partial(transcribed, each, recogniser)
        )
        for each in tqdm(openings, disable=None)
    ]
    gave_words = remembered(
        folder,
        (NON_SPEECH_CLIPS, recogniser.version),
        lambda: [bool(recogniser(sound).best) for sound in non_speech()],
    )
    said = [Transcript(clip["said"]) for clip in clips]
    transcripts = [transcript_of([clip["hypotheses"]]) for clip in clips]
    figures = {
        "sound": f"synthetic: flite's voices, {SNR_DB[0]} to {SNR_DB[1]} dB over noise or music",
        "recognition": recognition_figures(clips, transcripts),
        "non_speech": {"clips": len(gave_words), "share_with_words": fmean(gave_words)},
        "map": genre_figures(taggers, said, transcripts, [each.genre for each in openings]),
    }
    report.save(f"speech_{model}", figures)


if __name__ == "__main__":
    main()

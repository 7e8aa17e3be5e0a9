"""Does search find the right clip, say when nothing fits, and find when a phrase was said?"""

import argparse
import random
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks import report
from harness.queries import CONCEPTS, LabelledQuery, queries_for
from harness.speech import RATE, VOICES, mix, music, noise, speak, write_video
from reelcap import Captioner, CaptionEvent, ClipEvent, Hit
from reelcap.bundles.encoders import Encoder
from reelcap.inference.local import LocalEncoders
from reelcap.pipeline.search.ranking import search
from reelcap.pipeline.search.words import content_words
from reelcap.settings import DeviceSettings
from reelcap.training.dataset import Dataset
from reelcap.util.text_files import read_table

SMALL_CLIPS = 10
TALKS, SENTENCES_A_TALK, SNR_DB = 8, 12, 15
PHRASE_WORDS, NEAR_SECONDS = 4, 3

FirstHit = Callable[[str, Sequence[CaptionEvent]], Hit]


def first_hit_finder() -> FirstHit:
    """Each text is embedded once, however many searches need it."""
    settings = DeviceSettings.load()
    encoders = LocalEncoders(settings.device, settings)
    vector = cache(lambda text, tower: encoders.encode_texts([text], tower)[0])

    def encode(texts: Sequence[str], tower: Encoder) -> np.ndarray:
        return np.array([vector(text, tower) for text in texts])

    return lambda text, results: search(text, results, 1, encode)[0]


def captioned(clips: dict[str, Path], **settings: object) -> list[CaptionEvent]:
    events = (ClipEvent(clip_id=c, uri=str(clips[c]), include_embedding=True) for c in clips)
    with Captioner(**settings) as captioner:
        return [each for each in captioner.caption_many(events) if isinstance(each, CaptionEvent)]


def figures_of(
    queries: list[LabelledQuery], collections: list[list[CaptionEvent]], first_hit: FirstHit
) -> dict[str, object]:
    outcomes = defaultdict(list)
    for results in collections:
        clip_ids = {result.clip_id for result in results}
        for query in queries:
            if query.is_of_a_clip == clip_ids.isdisjoint(query.clip_ids):
                continue
            hit, length = first_hit(query.text, results), "short" if query.is_short else "long"
            kind = f"{length} {'true' if query.is_of_a_clip else 'absent'}"
            outcomes[f"{kind}: nothing fits"].append(not hit.fits)
            if query.is_of_a_clip:
                outcomes[f"{kind}: right clip first"].append(hit.clip_id in query.clip_ids)
    return {name: _share(values) for name, values in sorted(outcomes.items())}


def also_in(folder: Path, queries: list[LabelledQuery]) -> Iterator[LabelledQuery]:
    """A clip shows a subject or a concept if its captions name it. A caption has one right clip."""
    said = defaultdict(set)
    for _, row in read_table(folder / "captions.csv", ["clip_id", "caption"]):
        said[row["clip_id"]] |= content_words(row["caption"])
    for query in queries:
        words = content_words(query.concept or (query.text if query.is_short else ""))
        yield replace(query, clip_ids=query.clip_ids | {c for c in said if words & said[c]})


def seen_figures(folder: Path, others: list[Path], model: str) -> dict[str, object]:
    results, queries = captioned(Dataset.load(folder).clips, model=model), list(queries_for(folder))
    first_hit, shuffled = first_hit_finder(), random.Random(0).sample(results, len(results))
    small = [shuffled[at : at + SMALL_CLIPS] for at in range(0, len(results), SMALL_CLIPS)]
    figures = {
        f"{SMALL_CLIPS} clips": figures_of(queries, small, first_hit),
        f"{len(results)} clips": figures_of(queries, [results], first_hit),
    }
    older = [result.model_copy(update={"second_embedding_version": None}) for result in results]
    figures[f"{len(results)} clips, no second embedding"] = figures_of(queries, [older], first_hit)
    if others:
        for other in others:
            results += captioned(Dataset.load(other).clips, model=model)
            queries = list(also_in(other, queries))
        figures[f"{len(results)} clips"] = figures_of(queries, [results], first_hit)
    return figures


def talk(sentences: list[str], number: int, path: Path) -> Iterator[tuple[str, str, float]]:
    """Writes a video. Yields each sentence, and its last words, with the time when they start."""
    draw, voice = np.random.default_rng(number), VOICES[number % len(VOICES)]
    sound = np.zeros(0, np.int16)
    for sentence in sentences:
        sound = np.pad(sound, (0, round(draw.choice([0, 0.5, 3, 15]) * RATE)))
        start, words, spoken = len(sound) / RATE, sentence.split(), speak(f"{sentence}.", voice)
        ending = " ".join(words[-PHRASE_WORDS:])
        yield "sentence", sentence, start
        yield "phrase", ending, start + (len(spoken) - len(speak(ending, voice))) / RATE
        sound = np.concatenate([sound, spoken])
    write_video(path, mix(sound, (noise, music)[number // len(VOICES) % 2](30, draw), SNR_DB))


def said_figures() -> dict[str, object]:
    texts = [row["third_caption"] for _, row in read_table(CONCEPTS, ["third_caption"])]
    long_texts = [text for text in texts if len(text.split()) > PHRASE_WORDS + 2]
    sentences = random.Random(0).sample(long_texts, 2 * TALKS * SENTENCES_A_TALK)
    spoken, unspoken = sentences[::2], sentences[1::2]
    with tempfile.TemporaryDirectory() as folder:
        clips = {str(number): Path(folder, f"{number}.mp4") for number in range(TALKS)}
        truth = {c: list(talk(spoken[int(c) :: TALKS], int(c), path)) for c, path in clips.items()}
        results = captioned(clips, speech=True)
    first_hit, errors = first_hit_finder(), defaultdict(list)
    for clip_id, said in truth.items():
        for kind, text, seconds in said:
            hit = first_hit(text, results)
            is_found = hit.fits and hit.speech and hit.clip_id == clip_id
            for name in (kind, f"voice {VOICES[int(clip_id) % len(VOICES)]}"):
                errors[name].append(abs(hit.start_seconds - seconds) if is_found else np.inf)
    return {
        "sound": f"synthetic: flite's voices, {SNR_DB} dB over noise or music",
        "minutes": round(sum(result.video.duration_seconds for result in results) / 60, 1),
        "unspoken: nothing fits": _share([not first_hit(text, results).fits for text in unspoken]),
        **{
            kind: {
                f"within {NEAR_SECONDS} s": _share([error <= NEAR_SECONDS for error in each]),
                "found at another time": sum(NEAR_SECONDS < error < np.inf for error in each),
                "median error_seconds if found": round(median(filter(np.isfinite, each)), 2),
            }
            for kind, each in errors.items()
        },
    }


def _share(outcomes: list[bool]) -> dict[str, float]:
    return {"share": round(fmean(outcomes), 3), "of": len(outcomes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)
    kinds.add_parser("said")
    seen = kinds.add_parser("seen")
    seen.add_argument("folder", type=Path, help="clips, with captions.csv and labels.csv")
    seen.add_argument("others", type=Path, nargs="*", help="clips to hide them among")
    seen.add_argument("--model", default="general")
    arguments = parser.parse_args()
    if arguments.kind == "said":
        report.save("search_said", said_figures())
    else:
        figures = seen_figures(arguments.folder, arguments.others, arguments.model)
        report.save(f"search_{arguments.folder.name}_{arguments.model}", figures)


if __name__ == "__main__":
    main()

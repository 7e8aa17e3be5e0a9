import argparse
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

from reelcap.bundles.encoders import MINILM, Encoder
from reelcap.bundles.genre_bundle import GenreBundle, GenreMethod, needs_embeddings
from reelcap.bundles.storage import check_room_for_bundle
from reelcap.cli import flags
from reelcap.cli.output_formats import best_genres
from reelcap.errors import UsageError
from reelcap.genres.fused import Embed
from reelcap.genres.tagger import GenreTagger
from reelcap.inference.local import LocalEncoders
from reelcap.messages import Genre
from reelcap.settings import DeviceSettings, GenreCommandSettings
from reelcap.speech.transcripts import Transcript
from reelcap.training.genres.examples import read_descriptions, read_transcripts
from reelcap.util.display import printable
from reelcap.util.extras import require_extra
from reelcap.util.progress import print_beside_progress, progress_bar

log = logging.getLogger(__name__)

_BATCH = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    def add_action(name: str, summary: str, columns: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        action.add_argument("table", type=Path, metavar="CSV", help=f"with the columns {columns}")
        return action

    train = add_action("train", "make a genre bundle", "clip_id,transcript,genre")
    train.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    train.add_argument("--overwrite", action="store_true", help="replace a bundle that is there")
    train.add_argument(
        "--method", choices=get_args(GenreMethod), default="fused", help="default: fused"
    )
    train.add_argument(
        "--descriptions", type=Path, metavar="CSV", help="genre,description: what each is about"
    )
    flags.add_settings(train, DeviceSettings)
    train.set_defaults(action=_train)

    tag = add_action("tag", "print each transcript's genres", "clip_id,transcript")
    tag.add_argument("--json", action="store_true", help="one JSON line each, with every genre")
    flags.add_settings(tag, GenreCommandSettings)
    tag.set_defaults(action=_tag)

    evaluate = add_action("evaluate", "score a genre model", "clip_id,transcript,genre")
    evaluate.add_argument("--json", action="store_true", help="print the scores as JSON")
    flags.add_settings(evaluate, GenreCommandSettings)
    evaluate.set_defaults(action=_evaluate)


def run(arguments: argparse.Namespace) -> int:
    arguments.action(arguments)
    return 0


def _train(arguments: argparse.Namespace) -> None:
    require_extra("train", "`reelcap genres train`")
    settings = flags.given_settings(arguments, DeviceSettings)
    method, out = arguments.method, arguments.out
    if arguments.descriptions and not needs_embeddings(method):
        raise UsageError("--descriptions works with the method fused only")
    _, transcripts, genres = read_transcripts(arguments.table, labelled=True)
    descriptions = arguments.descriptions and read_descriptions(arguments.descriptions, genres)
    check_room_for_bundle(out, arguments.overwrite)

    from reelcap.training.genres.train import train

    log.info("training %s on %d transcripts", method, len(transcripts))
    bundle = train(method, transcripts, genres, _embedder(MINILM, settings), descriptions)
    bundle.save(out)
    log.info("made the bundle %s; use it with REELCAP_GENRE_MODEL=%s", bundle.version, out)


def _tag(arguments: argparse.Namespace) -> None:
    tagger = _tagger(arguments)
    clip_ids, transcripts, _ = read_transcripts(arguments.table, labelled=False)
    tagged = _tag_all(tagger, transcripts)
    for clip_id, transcript, genres in zip(clip_ids, transcripts, tagged, strict=True):
        if not genres:
            problem = tagger.why_unreadable(transcript.text)
            log.warning("%s has no genre: %s", printable(clip_id), problem)
        print_beside_progress((_as_json if arguments.json else _as_text)(clip_id, genres) + "\n")


def _evaluate(arguments: argparse.Namespace) -> None:
    require_extra("train", "`reelcap genres evaluate`")
    tagger = _tagger(arguments)
    _, transcripts, truth = read_transcripts(arguments.table, labelled=True)
    if unknown := sorted(set(truth) - set(tagger.genres)):
        if set(truth).isdisjoint(tagger.genres):
            raise UsageError(f"{arguments.table} has none of the model's genres, {tagger.genres}")
        log.warning("the model does not know these genres, which lowers its scores: %s", unknown)

    problems = Counter(filter(None, (tagger.why_unreadable(each.text) for each in transcripts)))
    for problem, count in problems.items():
        log.warning("%d transcripts count as wrong: %s", count, problem)

    from reelcap.training.genres.metrics import score

    scores = score(list(_tag_all(tagger, transcripts)), truth)
    if arguments.json:
        print(json.dumps({"transcripts": len(truth), **scores._asdict()}, ensure_ascii=False))
        return
    print(f"MAP {scores.map:.3f}, accuracy {scores.accuracy:.3f}, on {len(truth)} transcripts")
    for genre, precision in scores.ap.items():
        print(f"AP  {precision:.3f}  {printable(genre)} ({truth.count(genre)})")


def _tagger(arguments: argparse.Namespace) -> GenreTagger:
    settings = flags.given_settings(arguments, GenreCommandSettings)
    bundle = GenreBundle.load(settings.genre_model)
    return GenreTagger(bundle, _embedder(bundle.encoder, settings))


def _embedder(encoder: Encoder, settings: DeviceSettings) -> Embed:
    return partial(LocalEncoders(settings.device, settings).encode_texts, encoder=encoder)


def _tag_all(tagger: GenreTagger, transcripts: Sequence[Transcript]) -> Iterator[list[Genre]]:
    batches = (transcripts[start : start + _BATCH] for start in range(0, len(transcripts), _BATCH))
    tagged = (genres for batch in batches for genres in tagger.tag(batch))
    yield from progress_bar("tagging", len(transcripts), tagged)


def _as_json(clip_id: str, genres: list[Genre]) -> str:
    fields = {"clip_id": clip_id, "genres": [genre.model_dump() for genre in genres]}
    return json.dumps(fields, ensure_ascii=False)


def _as_text(clip_id: str, genres: list[Genre]) -> str:
    return f"{printable(clip_id)}\t{printable(best_genres(genres))}"

"""The 15 rows of the paper's table: five bundles trained as published, under each reranker.

Bundles that are already in BUNDLES are not trained again.
"""

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

from benchmarks import report
from reelcap import ClipEvent, cli
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.storage import MANIFEST_FILE
from reelcap.cache.stores import MemoryStore
from reelcap.inference.local import LocalInference
from reelcap.pipeline.pipeline import Pipeline
from reelcap.settings import CaptionerSettings
from reelcap.training import caption_metrics
from reelcap.training.dataset import Dataset
from reelcap.training.meteor import HOW_TO_GET, is_available, meteor

# Tags, their embedding, the reranker, and the paper's BLEU-4, METEOR, CIDEr-D and ROUGE-L.
ROWS = [
    ("vote", "word2visualvec", "tagmatch", (39.4, 27.5, 48.0, 60.0)),
    ("vote", "word2visualvec", "likelihood", (40.5, 26.0, 44.1, 58.7)),
    ("vote", "none", "tagmatch", (38.4, 27.0, 44.1, 59.1)),
    ("knn", "words", "tagmatch", (37.0, 26.5, 45.2, 58.3)),
    ("vote", "words", "tagmatch", (37.9, 26.4, 44.4, 58.1)),
    ("knn", "word2visualvec", "likelihood", (40.3, 25.4, 40.6, 57.8)),
    ("knn", "words", "likelihood", (38.6, 25.5, 41.3, 58.7)),
    ("vote", "words", "likelihood", (39.0, 25.2, 41.5, 58.0)),
    ("vote", "word2visualvec", "second-similarity", (34.9, 26.4, 41.1, 57.0)),
    ("vote", "word2visualvec", "similarity", (33.8, 26.4, 40.9, 56.7)),
    ("vote", "none", "second-similarity", (33.9, 26.2, 40.1, 56.5)),
    ("vote", "none", "likelihood", (37.9, 25.0, 35.7, 57.0)),
    ("vote", "none", "similarity", (31.5, 25.9, 38.1, 55.4)),
    ("vote", "word2visualvec", "tagmatch-mean", (32.5, 23.8, 37.2, 55.0)),
    ("vote", "none", "tagmatch-mean", (31.6, 23.4, 31.0, 54.0)),
]


def trained(tags: str, embedding: str, arguments: argparse.Namespace) -> Path:
    out, data = arguments.bundles / f"{tags}-{embedding}", arguments.data
    if not (out / MANIFEST_FILE).exists():
        channels = {
            "vote": ["--categories", data / "categories.csv"],
            "knn": ["--channels", "neighbours"],
        }
        command = ["train", data / "train", "--out", out, "--as-published", *channels[tags]]
        command += ["--embedding", embedding, "--epochs", arguments.epochs, "--held-back", "none"]
        if cli.main(list(map(str, command))):
            raise SystemExit(f"training {out} failed")
    return out


def captions_of(clips: dict[str, Path], store: MemoryStore, **chosen: object) -> dict[str, str]:
    settings = CaptionerSettings(**chosen)
    bundle = Bundle.load(settings.model)
    with closing(Pipeline(settings, bundle, LocalInference(bundle, settings), store)) as pipeline:

        def caption(clip_id: str) -> str:
            event = ClipEvent(clip_id=clip_id, uri=str(clips[clip_id]))
            return pipeline.submit(event).outcome.result().caption or ""

        with ThreadPoolExecutor(pipeline.max_running) as threads:
            return dict(zip(clips, threads.map(caption, clips), strict=True))


def measured_rows(arguments: argparse.Namespace) -> Iterator[dict[str, object]]:
    bundles = {row[:2]: trained(*row[:2], arguments) for row in ROWS}
    dev, store = Dataset.load(arguments.data / "dev"), MemoryStore()  # each clip is encoded once
    for tags, embedding, reranker, published in ROWS:
        captions = captions_of(dev.clips, store, model=bundles[tags, embedding], rerankers=reranker)
        scores = caption_metrics.score(captions, dev.captions, meteor)
        yield {
            "tags": tags,
            "embedding": embedding,
            "reranker": reranker,
            "ours": {name: [round(part, 1) for part in score] for name, score in scores.items()},
            "paper": dict(zip(scores, published, strict=True)),
        }


def as_markdown(rows: list[dict]) -> str:
    names = list(rows[0]["paper"])
    lines = [["Tags", "Embedding", "Reranker", *names], ["---"] * (3 + len(names))]
    for row in sorted(rows, key=lambda row: -row["ours"]["CIDEr-D"][0]):
        scores = [f"{row['ours'][name][0]} ({row['paper'][name]})" for name in names]
        lines.append([row["tags"], row["embedding"], row["reranker"], *scores])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train/, dev/ and categories.csv")
    parser.add_argument("bundles", type=Path, metavar="BUNDLES")
    parser.add_argument("--epochs", type=int, default=3)
    if not is_available():
        raise SystemExit(HOW_TO_GET)
    rows = list(measured_rows(parser.parse_args()))
    report.save("paper_table", {"rows": rows})
    print(as_markdown(rows))


if __name__ == "__main__":
    main()

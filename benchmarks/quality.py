"""Captions, tags and search with default settings, against a folder's reference captions."""

import argparse
import os
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from statistics import fmean

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the reelcap command does

import numpy as np

from benchmarks import report
from reelcap import Captioner, CaptionEvent, ClipEvent
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.bundles.vocabulary import split_words
from reelcap.settings import SHIPPED_BUNDLES, ModelSettings
from reelcap.training import caption_metrics
from reelcap.training.dataset import Dataset
from reelcap.training.meteor import meteor

# Wider than the list that the beam search avoids, so that the count can be other than 0.
FUNCTION_WORDS = set(
    """a an the and or but of to with in on at for from into about by is are was were has have
    his their its some while as that who how""".split()
)
QUERIES_PER_CLIP = 5


def caption_figures(results: list[CaptionEvent], dataset: Dataset) -> dict[str, object]:
    captions = {result.clip_id: result.caption or "" for result in results}
    sentences = [caption.split() for caption in captions.values() if caption]
    scores = caption_metrics.score(captions, dataset.captions, meteor)
    return {
        **{name: [round(part, 1) for part in score] for name, score in scores.items()},
        "distinct": len({*captions.values()}),
        "dangling": [" ".join(words) for words in sentences if words[-1] in FUNCTION_WORDS],
        "repeating": [" ".join(w) for w in sentences if len({*pairwise(w)}) < len(w) - 1],
    }


def tag_figures(results: list[CaptionEvent], dataset: Dataset, model: str) -> dict[str, float]:
    """A tag is right if any reference says it, in any form. A missing tag counts as wrong."""
    bundle = Bundle.load(ModelSettings(model=model).model)
    lexicon = bundle.lexicon
    said = {
        name: set(lexicon.in_base_forms(" ".join(split_words(" ".join(texts)))).split())
        for name, texts in dataset.captions.items()
    }
    # Chosen on these very clips, so that no fixed five could do better.
    clips_with = Counter(tag for r in results for tag in said[r.clip_id] if tag in lexicon.tag_ids)
    commonest = [tag for tag, _ in clips_with.most_common(5)]

    def precision(tags_by_clip: Iterable[list[str]]) -> float:
        pairs = zip(results, tags_by_clip, strict=True)
        return round(fmean(len(said[r.clip_id] & {*tags}) / 5 for r, tags in pairs), 3)

    return {
        "precision_at_5": precision([tag.tag for tag in result.tags[:5]] for result in results),
        f"always {', '.join(commonest)}": precision([commonest] * len(results)),
    }


def search_figures(
    results: list[CaptionEvent], dataset: Dataset, captioner: Captioner
) -> dict[str, float]:
    """Each clip's first references are the queries, and all clips' segments are searched."""
    owners, vectors = zip(
        *((r.clip_id, s.embedding) for r in results for s in r.segments if s.embedding), strict=True
    )
    wanted, queries = zip(
        *((r.clip_id, q) for r in results for q in dataset.captions[r.clip_id][:QUERIES_PER_CLIP]),
        strict=True,
    )
    ranking = np.argsort(-captioner.embed_text(queries) @ np.transpose(vectors))
    is_hit = np.array(owners)[ranking] == np.array(wanted)[:, None]
    recalls = {f"recall_at_{top}": round(is_hit[:, :top].any(1).mean(), 3) for top in (1, 10)}
    return {"queries": len(queries), **recalls}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds clips/ and captions.csv")
    parser.add_argument("--model", choices=SHIPPED_BUNDLES, default="general")
    arguments = parser.parse_args()
    dataset = Dataset.load(arguments.folder)
    with Captioner(model=arguments.model) as captioner:
        events = (
            ClipEvent(clip_id=name, uri=str(path), include_embedding=True)
            for name, path in dataset.clips.items()
        )
        results = list(captioner.caption_many(events))
        figures = {
            "clips": len(results),
            "model_version": results[0].model_version,
            "captions": caption_figures(results, dataset),
            "tags": tag_figures(results, dataset, arguments.model),
            "search": search_figures(results, dataset, captioner),
        }
    report.save(f"quality_{arguments.model}_{arguments.folder.name}", figures)


if __name__ == "__main__":
    main()

"""The phrase statistics that the consensus reranker reads."""

from collections.abc import Sequence

import numpy as np

from reelcap.bundles.vocabulary import MAX_PHRASE_WORDS, UNKNOWN, phrase_keys
from reelcap.captioning.consensus import PhraseTable
from reelcap.util.arrays import Arrays, SparseRows, nest, subset


def phrase_statistics(videos: Sequence[np.ndarray], base: Arrays) -> Arrays:
    """From each video's (captions, words) ids, the arrays of `Consensus`, after any in `base`."""
    keys, video_counts = _common_phrases(videos)
    rows: list[tuple[np.ndarray, np.ndarray]] = []
    total = len(videos) + (len(base["videos.starts"]) - 1 if base else 0)
    idf = np.log((total + 1) / video_counts)
    if base:
        # Known phrases keep their rarity, on which the base's own rows were built.
        keys, firsts = np.unique(np.concatenate([base["keys"], keys]), return_index=True)
        idf = np.concatenate([base["rarity"][:-1], idf])[firsts]
        moved = np.searchsorted(keys, base["keys"])
        rows = [(moved[at], values) for at, values in SparseRows(**subset(base, "videos")).rows()]
    arrays = {"keys": keys, "rarity": np.append(idf, np.log(total + 1)).astype(np.float16)}

    table = PhraseTable(arrays)
    for sentences in videos:
        _, phrases, weights = table.vectors(sentences)
        columns, places = np.unique(phrases, return_inverse=True)
        rows.append((columns, np.bincount(places, weights) / len(sentences)))
    return arrays | nest({"videos": vars(SparseRows.of(rows, table.width))})


def _common_phrases(videos: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Their sorted keys, and how many videos have each."""
    lengths = range(1, MAX_PHRASE_WORDS + 1)
    per_video = [
        np.unique(np.hstack([phrase_keys(sentences, length) for length in lengths]))
        for sentences in videos
    ]
    keys, video_counts = np.unique(np.concatenate(per_video), return_counts=True)
    is_kept = (keys > UNKNOWN) & (video_counts >= min(3, 1 + len(videos) // 1000))
    return keys[is_kept], video_counts[is_kept]

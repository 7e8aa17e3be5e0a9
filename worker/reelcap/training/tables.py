"""What a bundle learns by counting and by linear algebra: words, tags, phrases and keys."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from reelcap.arrays import SparseRows, unit
from reelcap.bundle import Arrays, nest
from reelcap.consensus import PhraseTable
from reelcap.words import MARKERS, MAX_PHRASE_WORDS, UNKNOWN, phrase_keys

_MAX_WORDS = 20_000
_TAGS = 1024
_KEY_WIDTH = 384
_RIDGE = 1.0

# Grammar, and words that speak of the video instead of what is in it.
_NOT_TAGS = frozenset(
    """a an the this that these those some any each every all both other others another own same
    i me my we us our you your he him his she her it its they them their there here who what which
    whose where when why how himself herself itself themselves someone somebody something one
    am is are was were be been being has have had having do does did doing done can could will
    would should may not no very too so just also then than as if because while and or but
    of in on at to for from by with without about into onto over under up down out off through
    around across along near next between behind before after during against inside toward towards
    video videos clip clips scene scenes footage shown show shows showing showed seen displayed
    display displays displaying appears various different several many few more lot bunch
    thing things get gets getting go goes going s it's he's she's there's""".split()
)

Captions = Sequence[Sequence[list[str]]]  # per video, per caption, its words


def common_words(captions: Captions) -> list[str]:
    """Commonest first. The more captions there are, the more often a word must occur."""
    counts = Counter(chain.from_iterable(chain.from_iterable(captions)))
    least = min(8, 1 + sum(map(len, captions)) // 5000)
    return [*MARKERS, *(word for word, count in counts.most_common(_MAX_WORDS) if count >= least)]


def tag_words(words: Sequence[str]) -> list[str]:
    return [word for word in words[len(MARKERS) :] if word not in _NOT_TAGS][:_TAGS]


def tag_shares(captions: Captions, tags: Sequence[str]) -> SparseRows:
    """For each video, the share of its captions that hold each tag."""
    column_of = {tag: column for column, tag in enumerate(tags)}
    rows = []
    for video in captions:
        held = [column_of[word] for words in video for word in set(words) if word in column_of]
        columns, counts = np.unique(np.array(held, int), return_counts=True)
        rows.append((columns, counts / len(video)))
    return SparseRows.of(rows, len(tags))


def phrase_statistics(videos: Sequence[np.ndarray]) -> Arrays:
    """From each video's (captions, words) ids, the arrays of `Consensus`."""
    lengths = range(1, MAX_PHRASE_WORDS + 1)
    per_video = [
        np.unique(np.hstack([phrase_keys(sentences, length) for length in lengths]))
        for sentences in videos
    ]
    keys, video_counts = np.unique(np.concatenate(per_video), return_counts=True)
    is_kept = (keys > UNKNOWN) & (video_counts >= min(3, 1 + len(videos) // 1000))
    rarity = np.log((len(videos) + 1) / np.append(video_counts[is_kept], 1))
    arrays = {"keys": keys[is_kept], "rarity": rarity.astype(np.float16)}

    table, rows = PhraseTable(arrays), []
    for sentences in videos:
        _, phrases, weights = table.vectors(sentences)
        columns, places = np.unique(phrases, return_inverse=True)
        rows.append((columns, np.bincount(places, weights) / len(sentences)))
    return arrays | nest({"videos": vars(SparseRows.of(rows, table.width))})


def imagine_features(texts: np.ndarray, seen: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Every video's feature as its captions suggest it, by a ridge map fitted on rows `seen`."""
    known = texts[seen].astype(np.float64)
    mapping = np.linalg.solve(known.T @ known + _RIDGE * np.eye(texts.shape[1]), known.T @ features)
    imagined: np.ndarray = texts @ mapping.astype(np.float32)
    return imagined


def neighbour_keys(texts: np.ndarray, imagined: np.ndarray) -> Arrays:
    """Vectors that a clip's feature is matched against, on their main axes to save space."""
    keys = unit(texts + unit(imagined))
    basis = np.linalg.svd(keys, full_matrices=False)[2][:_KEY_WIDTH].T
    return {"key_basis": basis.astype(np.float16), "keys": (keys @ basis).astype(np.float16)}

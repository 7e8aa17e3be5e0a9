"""The keys by which a clip finds its neighbours among the training videos.

A clip's feature is taken to be a linear map of its captions' text vector, plus noise. So a video
needs no clip to get a key, and directions that are mostly noise count for less.
"""

import numpy as np

from reelcap.util.arrays import Arrays, unit

_KEY_WIDTH = 384
_NEIGHBOURS, _PAPER_NEIGHBOURS = 200, 10
_NEVER_NEAR = -100.0
_SEEN_WEIGHT_IN_FINE_TUNING = 0.4  # the base's map was fitted to many clips
_TEMPERATURE = 0.5  # in standard deviations of a clip's cosines to all keys
# The map is pulled towards a multiple of the identity, since CLIP already aligns the two spaces.
_RIDGE, _CLIP_ALIGNMENT = 15.0, 0.45


def trust_in_text(clip_count: int) -> float:
    """From 0 to 1. A few clips cannot teach the map what their captions look like."""
    return max(0.0, 1 - 500 / clip_count)


def fit_text_to_feature(texts: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """Both (clips, feature) -> (feature, feature)."""
    pull = _RIDGE * np.eye(texts.shape[1], dtype=np.float32)
    return np.linalg.solve(texts.T @ texts + pull, texts.T @ centred + _CLIP_ALIGNMENT * pull)


def caption_keys(text_predicted: np.ndarray, centred: np.ndarray) -> Arrays:
    """(videos, feature) as their captions suggest, and the real ones of the first few."""
    noise = centred - text_predicted[: len(centred)]
    variances, axes = np.linalg.eigh(noise.T @ noise)
    floor = (1.4 + 2000 / len(centred)) * variances.mean() + 1e-6  # few clips tell little of it
    whitening = (axes / np.sqrt(1 + variances / floor)) @ axes.T
    to_query = whitening @ _main_axes(_blend(text_predicted @ whitening, centred @ whitening))
    keys = _blend(text_predicted @ to_query, centred @ to_query)
    spread = (unit(centred[:1000] @ to_query) @ keys.T).std(1).mean()
    return _arrays(to_query, keys, _NEIGHBOURS, 1 / (_TEMPERATURE * max(spread, 0.01)))


def added_keys(
    base: Arrays, is_replaced: np.ndarray, text_predicted: np.ndarray, centred: np.ndarray
) -> Arrays:
    """The new videos are favoured, so that together they weigh as much as the base's.

    A video that comes again loses its old row, or in training it would be its own neighbour.
    """
    to_query = base["to_query"]
    keys = _blend(text_predicted @ to_query, centred @ to_query, _SEEN_WEIGHT_IN_FINE_TUNING)
    bias = max(0, np.log(len(base["keys"]) / len(keys))) / base["sharpness"].item()
    old_biases = np.where(is_replaced, _NEVER_NEAR, base["favour"])
    biases = np.append(old_biases, np.full(len(keys), bias)).astype(np.float32)
    return {**base, "keys": np.vstack([base["keys"], keys], dtype=np.float16), "favour": biases}


def feature_keys(centred: np.ndarray) -> Arrays:
    """As the paper has it: the nearest clips by their features alone, with equal weights."""
    to_query = _main_axes(centred)
    return _arrays(to_query, unit(centred @ to_query), _PAPER_NEIGHBOURS, sharpness=0)


def _blend(text_predicted: np.ndarray, real: np.ndarray, seen_weight: float = 1) -> np.ndarray:
    keys = unit(text_predicted)
    keys[: len(real)] += seen_weight * (1 - trust_in_text(len(real))) * unit(real)
    return unit(keys)


def _main_axes(rows: np.ndarray) -> np.ndarray:
    axes: np.ndarray = np.linalg.eigh(rows.T @ rows)[1][:, -_KEY_WIDTH:]
    return axes


def _arrays(to_query: np.ndarray, keys: np.ndarray, count: int, sharpness: float) -> Arrays:
    return {
        "to_query": to_query.astype(np.float16),
        "keys": keys.astype(np.float16),
        "favour": np.zeros(len(keys), np.float32),
        "count": np.array([count]),
        "sharpness": np.array([sharpness], np.float32),
    }

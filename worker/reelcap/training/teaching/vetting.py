"""Checks a teacher's labels against their pictures, since a small teacher is often wrong."""

import numpy as np

_LIKE_SCENES, _MAX_CAPTIONS = 12, 3
_MARGIN = 0.035  # A sentence fits if its cosine with the picture is this near the best one's.


def fitting_labels(
    scenes: np.ndarray, pictures: np.ndarray, sentences: np.ndarray
) -> list[list[int]]:
    """Returns for each row the rows whose sentences fit its picture, with its own first if it does.

    All three hold unit vectors, a row for each label. `scenes` tell which rows are alike, and only
    those lend their sentences. The other two come from one network's two towers.
    """
    chosen = []
    for row, (scene, picture) in enumerate(zip(scenes, pictures, strict=True)):
        alike = np.union1d(np.argsort(-(scenes @ scene), kind="stable")[:_LIKE_SCENES], row)
        fits = sentences[alike] @ picture
        fitting = alike[fits >= fits.max() - _MARGIN]
        # The best fit often holds a false detail that the network favours, so agreement decides.
        agreement = sentences[fitting] @ sentences[fitting].mean(0)
        chosen.append(fitting[np.lexsort((-agreement, fitting != row))][:_MAX_CAPTIONS].tolist())
    return chosen

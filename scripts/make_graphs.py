"""Traces each torch definition into the OpenVINO graph that is shipped in models/graphs/.

Each graph notes a digest of what it was traced from, so only those that are stale are made again.
"""

import hashlib
import pkgutil
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from reelcap.bundles.captioner_bundle import LSTM_UNITS, WORDS_PER_BEAM
from reelcap.bundles.encoders import ENCODERS, Encoder
from reelcap.models import tracing
from reelcap.models.graph import GRAPHS, Graph, beam_step_graph_file, encoder_graph_file
from reelcap.models.lstm import ConceptSentenceModel, SentenceModel


class Recipe(NamedTuple):
    trace: Callable[[], Graph]
    digest: str


def recipes() -> dict[Path, Recipe]:
    found = {
        encoder_graph_file(encoder, precision): _encoder_recipe(encoder, precision)
        for encoder in ENCODERS.values()
        for precision in (("f32", "int8") if encoder.int8_calibration else ("f32",))
    }
    for kind in (SentenceModel, ConceptSentenceModel):
        digest = _digest(["reelcap.models.lstm"], LSTM_UNITS, WORDS_PER_BEAM)
        file = beam_step_graph_file(kind(1, 1).state_dict())
        found[file] = Recipe(partial(tracing.trace_beam_step, kind), digest)
    return found


def stale() -> dict[Path, Recipe]:
    return {path: recipe for path, recipe in recipes().items() if _noted(path) != recipe.digest}


def _encoder_recipe(encoder: Encoder, precision: str) -> Recipe:
    modules = [
        encoder.definition.partition(":")[0],
        "reelcap.models.int8",
        "reelcap.models.weights",
    ]
    sizes = (encoder.width, encoder.side, encoder.max_tokens, encoder.int8_weights)
    calibration = encoder.int8_calibration.read_bytes() if precision == "int8" else b""
    digest = _digest(modules, encoder.definition, encoder.weights.sha256, sizes, calibration)
    return Recipe(partial(tracing.trace_encoder, encoder, precision), digest)


def _digest(modules: list[str], *facts: object) -> str:
    files = [pkgutil.resolve_name(name).__file__ for name in (*modules, tracing.__name__)]
    sources = [Path(file).read_text(encoding="utf-8") for file in files]
    return hashlib.sha256(repr((sources, facts)).encode()).hexdigest()


def _noted(path: Path) -> str | None:
    if not path.exists():
        return None
    with zipfile.ZipFile(path) as archive:
        return archive.comment.decode()


if __name__ == "__main__":
    for path in {*GRAPHS.iterdir()} - recipes().keys():
        path.unlink()
    for path, recipe in stale().items():
        recipe.trace().save(path, recipe.digest)
        print(f"traced {path.name}", flush=True)

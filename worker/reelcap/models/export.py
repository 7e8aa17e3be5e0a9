"""Writes a network for OpenVINO. Runs as a child process, so that its parent's memory stays low."""

import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from safetensors.numpy import load_file

from reelcap.bundles.encoders import Encoder
from reelcap.bundles.storage import WEIGHTS_FILE
from reelcap.errors import ReelcapError
from reelcap.models import weights
from reelcap.models.graph import Graph, beam_step_graph_file, encoder_graph_file
from reelcap.models.quiet_openvino import XML_FILE, openvino
from reelcap.util.arrays import subset
from reelcap.util.extras import require_extra
from reelcap.util.processes import exit_with_parent


def pretrained(encoder: Encoder, precision: str) -> Any:
    if (shipped := encoder_graph_file(encoder, precision)).exists():
        graph = Graph.load(shipped)
    else:
        require_extra("train", f"{encoder.version} has no shipped graph, and tracing it")
        from reelcap.models.tracing import trace_encoder

        graph = trace_encoder(encoder, precision)
    return graph.filled(weights.read_weights(encoder), precision)


def beam_step(bundle: Path) -> Any:
    lstm = subset(load_file(bundle / WEIGHTS_FILE), "lstm")
    return Graph.load(beam_step_graph_file(lstm)).filled(weights.beam_step(lstm), "f32")


def main(folder: str, encoder_or_bundle: str, precision: str) -> None:
    """`encoder_or_bundle` is an encoder's record as JSON, or a bundle's absolute path."""
    exit_with_parent()
    if encoder_or_bundle.startswith("{"):
        network = pretrained(TypeAdapter(Encoder).validate_json(encoder_or_bundle), precision)
    else:
        network = beam_step(Path(encoder_or_bundle))
    openvino.save_model(network, Path(folder, XML_FILE), compress_to_fp16=False)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except ReelcapError as error:
        sys.exit(str(error))

"""Writes a network for OpenVINO. Runs as a child process, so that its parent needs no torch."""

import sys
from pathlib import Path

import torch
from pydantic import TypeAdapter
from safetensors.numpy import load_file
from torch.export import Dim, ExportedProgram

from reelcap.bundles.captioner_bundle import LSTM_UNITS
from reelcap.bundles.encoders import Encoder
from reelcap.bundles.storage import WEIGHTS_FILE
from reelcap.errors import ReelcapError
from reelcap.models.int8 import round_weights, to_int8
from reelcap.models.loading import load_encoder
from reelcap.models.lstm import BeamStep, SentenceModel
from reelcap.models.quiet_openvino import XML_FILE, openvino
from reelcap.util.arrays import subset
from reelcap.util.processes import exit_with_parent


def pretrained(encoder: Encoder, precision: str) -> ExportedProgram:
    module = load_encoder(encoder)
    if precision == "int8" and encoder.int8_weights:
        round_weights(module)
    if encoder.max_tokens:
        tokens, any_shape = torch.ones(2, 3, dtype=torch.int64), {0: Dim.AUTO, 1: Dim.AUTO}
        return torch.export.export(module, (tokens,), dynamic_shapes=(any_shape,))
    frame = torch.zeros(1, encoder.side, encoder.side, 3, dtype=torch.uint8)
    if precision == "int8" and encoder.int8_calibration:
        to_int8(module, encoder.int8_calibration)
    return torch.export.export(module, (frame,))


def beam_step(bundle: Path) -> ExportedProgram:
    model = SentenceModel.from_arrays(subset(load_file(bundle / WEIGHTS_FILE), "lstm"))
    contexts, words = torch.zeros(2, model.context.in_features), torch.ones(2, 3, dtype=torch.int64)
    example = (contexts, words, torch.zeros(2, 3, LSTM_UNITS), torch.zeros(2, 3, LSTM_UNITS))
    per_clip, per_beam = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    shapes = (per_clip, per_beam, per_beam, per_beam)
    return torch.export.export(BeamStep(model), example, dynamic_shapes=shapes)


def main(folder: str, encoder_or_bundle: str, precision: str) -> None:
    """`encoder_or_bundle` is an encoder's record as JSON, or a bundle's absolute path."""
    exit_with_parent()
    if encoder_or_bundle.startswith("{"):
        program = pretrained(TypeAdapter(Encoder).validate_json(encoder_or_bundle), precision)
    else:
        program = beam_step(Path(encoder_or_bundle))
    network = openvino.convert_model(program)
    openvino.save_model(network, Path(folder, XML_FILE), compress_to_fp16=False)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except ReelcapError as error:
        sys.exit(str(error))

"""Writes a network for OpenVINO. Runs as a child process, so that its parent needs no torch."""

import sys
from pathlib import Path

import torch
from torch.export import Dim, ExportedProgram

from reelcap.bundle import FRAME_SIDE, LSTM_UNITS, Bundle
from reelcap.errors import ReelcapError
from reelcap.models.quiet_openvino import openvino
from reelcap.processes import exit_with_parent


def frame_encoder() -> ExportedProgram:
    from reelcap.models.clip import FrameEncoder  # open_clip takes seconds to import

    frame = torch.zeros(1, FRAME_SIDE, FRAME_SIDE, 3, dtype=torch.uint8)
    return torch.export.export(FrameEncoder(), (frame,))


def beam_step(bundle: Bundle) -> ExportedProgram:
    from reelcap.models.lstm import BeamStep, SentenceModel

    model = SentenceModel.from_arrays(bundle.part("lstm"))
    contexts = torch.zeros(2, model.context.in_features)
    example = (contexts, torch.ones(2, 3, dtype=torch.int64), torch.zeros(2, 3, 2 * LSTM_UNITS))
    per_clip, per_beam = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    return torch.export.export(
        BeamStep(model), example, dynamic_shapes=(per_clip, per_beam, per_beam)
    )


def main(xml_path: str, bundle_folder: str | None = None) -> None:
    exit_with_parent()
    program = beam_step(Bundle.load(Path(bundle_folder))) if bundle_folder else frame_encoder()
    openvino.save_model(openvino.convert_model(program), xml_path, compress_to_fp16=False)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except ReelcapError as error:
        sys.exit(str(error))

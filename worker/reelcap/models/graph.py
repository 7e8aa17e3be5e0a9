"""A network's OpenVINO graph without its weights, which are inputs until they are filled in.

`make graphs` traces the torch definitions into graphs/, so that running them needs no torch.
"""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import safetensors.numpy

from reelcap.bundles.encoders import Encoder
from reelcap.models.quiet_openvino import BIN_FILE, XML_FILE, openvino
from reelcap.models.weights import to_8_bits
from reelcap.util.arrays import Arrays

GRAPHS = Path(__file__).parent / "graphs"
WEIGHT_PREFIX = "weight:"  # It marks the inputs that are weights.
_ROUNDED_FILE, _DERIVED_FILE = "rounded.json", "derived.safetensors"


def encoder_graph_file(encoder: Encoder, precision: str) -> Path:
    """Only a calibrated network has other arithmetic in int8."""
    is_calibrated = precision == "int8" and encoder.int8_calibration
    return GRAPHS / f"{encoder.version}{'-int8' if is_calibrated else ''}.zip"


def beam_step_graph_file(lstm: Arrays) -> Path:
    """One graph serves every size of vocabulary and context."""
    return GRAPHS / ("concept_beam_step.zip" if "tag_of_word" in lstm else "beam_step.zip")


@dataclass(frozen=True)
class Graph:
    model: Any  # It is an openvino.Model.
    rounded: list[str]  # These weights take 8 bits each in int8.
    derived: Arrays  # The definition works out these small weights, such as resized positions.

    @classmethod
    def load(cls, path: Path) -> Self:
        with zipfile.ZipFile(path) as archive:
            return cls(
                openvino.Core().read_model(archive.read(XML_FILE), archive.read(BIN_FILE)),
                json.loads(archive.read(_ROUNDED_FILE)),
                safetensors.numpy.load(archive.read(_DERIVED_FILE)),
            )

    def save(self, path: Path, comment: str) -> None:
        with TemporaryDirectory() as name, zipfile.ZipFile(path, "w") as archive:
            archive.comment = comment.encode()
            openvino.save_model(self.model, Path(name, XML_FILE), compress_to_fp16=False)
            Path(name, _ROUNDED_FILE).write_text(json.dumps(self.rounded))
            Path(name, _DERIVED_FILE).write_bytes(safetensors.numpy.save(dict(self.derived)))
            for file in sorted(Path(name).iterdir()):
                undated = zipfile.ZipInfo(file.name)
                archive.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)

    def filled(self, weights: Arrays, precision: str) -> Any:
        """Returns the whole network, as an openvino.Model that shares the arrays' memory."""
        model, arrays = self.model.clone(), {**weights, **self.derived}
        for slot in model.get_parameters():
            _, is_weight, name = slot.get_friendly_name().partition(WEIGHT_PREFIX)
            if not is_weight:
                continue
            if precision == "int8" and name in self.rounded:
                _fill_rounded(slot, arrays[name])
            else:
                slot.output(0).replace(_constant(arrays[name]).output(0))
            model.remove_parameter(slot)
        model.validate_nodes_and_infer_types()
        return model


def _constant(array: np.ndarray) -> Any:
    return openvino.op.Constant(np.require(array, requirements=["C", "A", "W"]), shared_memory=True)


def _fill_rounded(slot: Any, weight: np.ndarray) -> None:
    """OpenVINO computes with the integers, provided that nothing but a layer reads this product."""
    counts, steps = map(_constant, to_8_bits(weight))
    product = openvino.opset13.multiply(openvino.opset13.convert(counts, np.float32), steps)
    for reader in slot.output(0).get_target_inputs():
        reads_shape = reader.get_node().get_type_name() == "ShapeOf"
        reader.replace_source_output((counts if reads_shape else product).output(0))

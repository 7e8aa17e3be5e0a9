"""Import OpenVINO from here: left to itself, it reports each import to its makers."""

import sys
from importlib.util import find_spec

from reelcap.errors import UsageError

if not find_spec("openvino"):
    raise UsageError(
        "this needs OpenVINO, which the worker's image leaves out: pip install openvino"
    )

# A None entry makes the import fail, and OpenVINO then uses its own silent stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

__all__ = ["BIN_FILE", "XML_FILE", "openvino"]

XML_FILE, BIN_FILE = "network.xml", "network.bin"  # They lie in the folder of an exported network.

"""Import OpenVINO from here: left to itself, it reports each import to its makers."""

import sys

# A None entry makes the import fail, and OpenVINO then uses its own silent stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

__all__ = ["XML_FILE", "openvino"]

XML_FILE = "network.xml"  # It lies in the folder of an exported network.

"""The one definition of each network, in torch, and their export to OpenVINO."""

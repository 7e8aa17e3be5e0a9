"""The one definition of each network, in torch, and the way from it to OpenVINO without torch."""

"""What every model needs of Triton's Python backend. It can be imported only inside Triton."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton


def instance_device(arguments: dict[str, str]) -> str:
    """Takes the arguments of `initialize`, and refuses to start where inputs would be lost."""
    if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
        raise RuntimeError("under numpy 2 this backend reads zeros; install reelcap[serve]")
    on_gpu = arguments["model_instance_kind"] == "GPU"
    return f"cuda:{arguments['model_instance_device_id']}" if on_gpu else "cpu"


def read_input(request: Any, name: str) -> np.ndarray:
    """An optional input that was left out is empty."""
    tensor = triton.get_input_tensor_by_name(request, name)
    return np.empty(0) if tensor is None else np.asarray(tensor.as_numpy())


def refusal(cause: Exception | str, code: Any) -> Any:
    return triton.InferenceResponse(error=triton.TritonError(str(cause), code))

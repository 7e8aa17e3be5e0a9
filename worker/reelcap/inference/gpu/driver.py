"""Finds the GPUs that torch could use, and says why there is none. It does not import torch."""

import ctypes
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from reelcap.errors import DeploymentFault
from reelcap.util.extras import require_extra

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_GKE_LIBRARIES = Path("/usr/local/nvidia/lib64")  # GKE mounts the driver here, and tells no loader.
_CONTROL_DEVICE = Path("/dev/nvidiactl")
_LEAST_DRIVERS = {12: 525, 13: 580}  # The keys are CUDA's major versions.


def has_gpu_hardware() -> bool:
    """Says whether this machine or container was given a GPU, whether or not it works."""
    return _CONTROL_DEVICE.exists()


def find_gpus(device: str) -> dict[int, str]:
    """Returns the number and the name of the GPU `cuda:N`, or of every GPU for `cuda`."""
    require_extra("gpu", f"the device {device}")
    try:
        names = _gpu_names(_load_driver())
        if number := device.partition(":")[2]:
            if int(number) not in names:
                raise DeploymentFault(f"the last GPU is cuda:{max(names)}")
            return {int(number): names[int(number)]}
    except DeploymentFault as error:
        raise DeploymentFault(f"cannot use the device {device}: {error}") from None
    return names


def _load_driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        problem = f"NVIDIA's driver ({_LIBRARY}) is not found"
        if (_GKE_LIBRARIES / _LIBRARY).exists():
            problem += f"; add {_GKE_LIBRARIES} to LD_LIBRARY_PATH"
        raise DeploymentFault(problem) from None


def _gpu_names(driver: ctypes.CDLL) -> dict[int, str]:
    version, count, handle = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    if (offered := version.value // 1000) < (needed := _cuda_of_torch()):
        least = f"driver {_LEAST_DRIVERS[needed]} or later" if needed in _LEAST_DRIVERS else "more"
        raise DeploymentFault(
            f"the driver runs CUDA {offered}, and this torch is built for CUDA {needed}, which "
            f"needs {least}; upgrade the driver, or install a torch for CUDA {offered}"
        )
    if (status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) or not count:
        raise DeploymentFault(f"the driver finds no GPU that works (CUDA status {status})")
    names, name = {}, ctypes.create_string_buffer(256)
    for number in range(count.value):
        driver.cuDeviceGet(ctypes.byref(handle), number)
        driver.cuDeviceGetName(name, len(name), handle)
        names[number] = name.value.decode(errors="replace")
    return names


def _cuda_of_torch() -> int:
    """Reads the one file, since importing torch costs a server's supervisor hundreds of MB."""
    torch = find_spec("torch")
    assert torch
    assert torch.origin
    if not (cuda := runpy.run_path(str(Path(torch.origin).with_name("version.py")))["cuda"]):
        raise DeploymentFault("this torch is built without CUDA; install one with it")
    return int(cuda.partition(".")[0])

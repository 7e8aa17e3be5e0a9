import ctypes
import threading
from types import SimpleNamespace

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from harness import services
from harness.deployment import until
from reelcap import Captioner
from reelcap.errors import DeploymentFault
from reelcap.inference.gpu import driver
from reelcap.inference.triton import repository, server
from reelcap.settings.services import ServeSettings


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Stands in for NVIDIA's driver, with two GPUs and a torch for CUDA 13."""
    machine = SimpleNamespace(cuda=13000, status=0, has_library=True)

    def put(pointer, value):
        pointer._obj.value = value
        return 0

    library = SimpleNamespace(
        cuDriverGetVersion=lambda version: put(version, machine.cuda),
        cuInit=lambda flags: machine.status,
        cuDeviceGetCount=lambda count: put(count, 2),
        cuDeviceGet=put,
        cuDeviceGetName=lambda name, size, handle: setattr(name, "value", b"GPU %d" % handle.value),
    )

    def load(name):
        if not machine.has_library:
            raise OSError(name)
        return library

    monkeypatch.setattr(driver, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))
    monkeypatch.setattr(driver, "_cuda_of_torch", lambda: 13)
    monkeypatch.setattr(driver, "_GKE_LIBRARIES", tmp_path)
    monkeypatch.setattr(driver, "_CONTROL_DEVICE", tmp_path)
    (tmp_path / "libcuda.so.1").touch()
    return machine


def test_a_device_names_every_gpu_or_one_or_none(machine):
    assert server.choose_gpus("auto") == server.choose_gpus("cuda") == {0: "GPU 0", 1: "GPU 1"}
    assert server.choose_gpus("cuda:1") == {1: "GPU 1"}
    assert server.choose_gpus("cpu") == {}
    with pytest.raises(DeploymentFault, match="the last GPU is cuda:1"):
        server.choose_gpus("cuda:2")


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ({"has_library": False}, "to LD_LIBRARY_PATH"),
        ({"cuda": 12080}, "needs driver 580 or later"),
        ({"status": 100}, "no GPU that works"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_never_passed_over_in_silence(machine, caplog, fault, advice):
    vars(machine).update(fault)
    with pytest.raises(DeploymentFault, match=advice):
        Captioner(device="cuda")
    with pytest.raises(DeploymentFault, match=advice):
        server.choose_gpus("cuda")
    assert server.choose_gpus("auto") == {}
    assert advice in caplog.text


def test_each_model_is_pinned_to_its_gpus_and_the_teacher_comes_only_by_name(tmp_path):
    def configs(folder, gpus, teacher):
        repository.write_models(tmp_path / folder, gpus, teacher)
        files = (tmp_path / folder).glob("*/config.pbtxt")
        return {
            f.parent.name: text_format.Parse(f.read_text("utf-8"), ModelConfig()) for f in files
        }

    assert "teacher" not in configs("cpu", [], None)
    on_gpus = configs("gpu", [1, 0], "/models/" + (name := 'caf\u00e9 "x"'))
    assert on_gpus["teacher"].parameters["teacher_model"].string_value == name
    assert on_gpus["frame_encoder"].instance_group[0].count == 2
    for (group,) in (config.instance_group for config in on_gpus.values()):
        assert (group.kind, list(group.gpus)) == (ModelInstanceGroup.KIND_GPU, [0, 1])


def test_a_triton_that_cannot_see_its_gpu_does_not_start(triton, monkeypatch, capfd):
    monkeypatch.setattr(server, "choose_gpus", lambda device: {99: "one that is not there"})
    options = ["--allow-http=false", "--allow-metrics=false"]
    absent = server.TritonServer(ServeSettings(), services.HOST, *services.free_ports(1), options)
    with pytest.raises(DeploymentFault, match="did not start"):
        absent.run(threading.Event())
    assert "GPU" in capfd.readouterr().err.upper()


def test_the_ready_line_names_the_device(triton):
    assert until(lambda: f"ready on {triton.address}, using c" in triton.log.read_text())

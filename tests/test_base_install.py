"""The wheel, in an environment that has only its declared dependencies, from an empty cache."""

import json
import os
import subprocess
import tomllib

import pytest

from harness import installs, services
from reelcap.cli import COMMANDS
from reelcap.settings import RuntimeSettings
from reelcap.util.extras import MODULES
from tests.conftest import CAT, SAMPLES, needing_services


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    with needing_services():
        return installs.build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def command(wheel, tmp_path_factory):
    return installs.link_install(wheel, tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def reelcap(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    (folder / "talks.csv").write_text("clip_id,transcript\na,He scores a goal in the final match\n")
    environment = os.environ | {"REELCAP_CACHE_DIR": str(folder / "cache")}

    def run(*arguments, status=0, stdin=None):
        options = {"cwd": folder, "env": environment, "stdin": stdin}
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    run.folder = folder
    return run


def test_every_extra_can_be_checked_for():
    project = tomllib.loads((services.ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"].keys() == MODULES.keys()


def test_it_has_nothing_heavy_and_every_command_loads(command):
    heavy = ["open_clip", "scipy", "sklearn", "torch", "transformers"]
    script = f"""
import importlib.util, reelcap.cli
print([*filter(importlib.util.find_spec, {heavy})])
for name in {[*COMMANDS]}:
    reelcap.cli._parser(name)
"""
    assert subprocess.check_output([*command[:-1], script], text=True) == "[]\n"


def test_it_captions_reports_and_searches(reelcap):
    reelcap("caption", SAMPLES, "--include-embedding", "--out=all.jsonl", "--report=report.html")
    assert "a cup of coffee" in (reelcap.folder / "report.html").read_text()
    prepared = f"--cache-dir={RuntimeSettings().cache_dir}"  # The text towers are large.
    assert "coffee" in reelcap("search", "all.jsonl", "a hot drink", prepared).splitlines()[0]


def test_it_captions_with_the_other_bundle_in_f32(reelcap):
    result = json.loads(reelcap("caption", CAT, "--model=msrvtt", "--precision=f32", "--json"))
    assert "cat" in result["caption"]


def test_it_tags_genres(reelcap):
    assert "sports" in reelcap("genres", "tag", "talks.csv").lower()


def test_it_watches(reelcap, ffmpeg):
    with ffmpeg("-c:v libx264", "live.ts").open("rb") as stream:
        assert "cat" in json.loads(reelcap("watch", "-", "--json", stdin=stream))["caption"]


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("train", ["train", SAMPLES, "--out=bundle"]),
        ("train", ["genres", "train", "talks.csv", "--out=bundle"]),
        ("train", ["genres", "evaluate", "talks.csv"]),
        ("gpu", ["caption", CAT, "--device=cuda"]),
        ("speech", ["caption", CAT, "--speech"]),
        ("teacher", ["caption", CAT, "--teacher-model=a/teacher"]),
        ("gpu", ["check-gpu"]),
        ("serve", ["serve"]),
    ],
)
def test_what_needs_an_extra_says_so_in_one_line(reelcap, extra, arguments):
    (line,) = reelcap(*arguments, status=2).splitlines()
    assert line.endswith(f"pip install 'reelcap[{extra}]'")


def test_a_worker_without_openvino_captions_through_a_triton_without_torch(
    wheel, deploy, redis, tmp_path
):
    worker = installs.link_install(wheel, tmp_path / "worker", without=["openvino"])
    refusal = subprocess.run([*worker, "caption", CAT], capture_output=True, text=True).stderr
    assert refusal.endswith("pip install openvino\n")

    serve = installs.link_install(wheel, tmp_path / "serve", ["serve"])
    grpc, http, metrics = services.free_ports(3)
    ports = [f"--grpc-port={grpc}", f"--http-port={http}", f"--metrics-port={metrics}"]
    with services.Service(tmp_path / "triton", grpc, [*serve, "serve", *ports]) as triton:
        deployment = deploy(triton_url=triton.address, redis_url=f"redis://{redis.address}")
        deployment.start([*worker, "worker"])
        deployment.send({"clip_id": "cat", "uri": str(CAT)})
        deployment.wait_for(1)
        subprocess.run([*worker, "doctor"], env=deployment.environment(), check=True)
    assert "cat" in json.loads(deployment.records[0].value)["caption"]

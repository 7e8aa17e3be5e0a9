import os
import shutil
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

from harness import services
from harness.deployment import Deployment
from reelcap import Captioner
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.settings import SHIPPED_BUNDLES, DecoderSettings, ModelSettings
from reelcap.video.decoder_pool import DecoderPool

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Settings from the shell would point tests at somebody's real services.
for name in [name for name in os.environ if name.startswith(("REELCAP_", "AWS_"))]:
    if name != "REELCAP_CACHE_DIR":
        del os.environ[name]
os.environ["no_proxy"] = ",".join([os.environ.get("no_proxy", ""), "127.0.0.1", "localhost"])
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull)
os.environ.update(AWS_SHARED_CREDENTIALS_FILE=os.devnull)

SAMPLES = services.ROOT / "samples"
CAT = SAMPLES / "cat.mp4"


def lacking(what):
    """CI is meant to have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(str(what))


@contextmanager
def needing_services():
    try:
        yield
    except services.Missing as missing:
        lacking(missing)


@pytest.fixture(scope="session")
def bundle():
    return Bundle.load(ModelSettings().model)


@pytest.fixture(scope="session")
def msrvtt():
    return Bundle.load(SHIPPED_BUNDLES["msrvtt"])


@pytest.fixture(scope="session")
def captioner():
    with Captioner() as captioner:
        yield captioner


@pytest.fixture(scope="session")
def pool():
    with closing(DecoderPool(DecoderSettings())) as pool:
        yield pool


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with needing_services(), services.kafka(tmp_path_factory.mktemp("kafka")) as service:
        yield service


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with needing_services(), services.redis(tmp_path_factory.mktemp("redis")) as service:
        yield service


@pytest.fixture(scope="session")
def model_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def triton(tmp_path_factory, model_store):
    folder = tmp_path_factory.mktemp("triton")
    with needing_services(), services.triton(folder, "--model-store", model_store) as service:
        yield service


@pytest.fixture
def deploy(request, kafka, tmp_path):
    """Topics of the test's own. With `real`, workers also get Triton and Redis."""

    def deploy(partitions=2, real=False, **settings):
        environment = {"REELCAP_KAFKA_BOOTSTRAP": kafka.address}
        if real:
            environment["REELCAP_TRITON_URL"] = request.getfixturevalue("triton").address
            environment["REELCAP_REDIS_URL"] = f"redis://{request.getfixturevalue('redis').address}"
        defaults = {"media_roots": f"{SAMPLES},{tmp_path}", "session_timeout_seconds": 3}
        deployment = Deployment(tmp_path, environment, partitions, **defaults | settings)
        request.addfinalizer(deployment.__exit__)
        return deployment

    return deploy


@pytest.fixture
def ffmpeg(tmp_path):
    """Runs the ffmpeg command, and returns the file that it wrote."""
    if not shutil.which("ffmpeg"):
        lacking("ffmpeg is not installed")

    def run(arguments, name, source=CAT):
        inputs = ["-i", source] if source else []
        command = ["ffmpeg", "-v", "fatal", "-y", *inputs, *arguments.split(), tmp_path / name]
        subprocess.run(command, check=True)
        return tmp_path / name

    return run


class MediaServer(ThreadingHTTPServer):
    """Gives the scripted answers in turn, then the clip."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _MediaHandler)
        self.answers, self.requests, self.body = [], [], Path(CAT).read_bytes()
        self.on_request = lambda: None
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/cat.mp4"


class _MediaHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        self.server.on_request()
        answer = self.server.answers.pop(0) if self.server.answers else 200
        if answer in ("reset", "stall"):
            time.sleep(3 * (answer == "stall"))
            return
        is_redirect = str(answer).count(":")
        self.send_response(302 if is_redirect else 200 if answer == "short" else answer)
        if is_redirect:
            self.send_header("Location", answer)
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body[: 20_000 if answer == "short" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def make_media_server(request):
    def make(tls=None):
        server = MediaServer()
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        request.addfinalizer(server.server_close)
        request.addfinalizer(server.shutdown)
        return server

    return make


@pytest.fixture
def media_server(make_media_server):
    return make_media_server()

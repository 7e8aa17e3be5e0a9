import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.request import urlopen

import pytest
from PIL import Image

from harness import services
from harness.deployment import until
from reelcap.errors import QuestionRefused, TeacherFailed, UsageError
from reelcap.inference.known_answers import PICTURE_FILE
from reelcap.inference.teachers import Question
from reelcap.inference.triton.teacher import TritonTeacher
from reelcap.settings.services import WorkerSettings
from tests.conftest import needing_services
from tests.inference.test_triton import answers, connect

SMOLVLM = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"


def teacher_of(inference, model=SMOLVLM, seconds=300):
    settings = WorkerSettings(teacher_model=model, teacher_timeout_seconds=seconds)
    return TritonTeacher(inference.pool, settings)


def about_the_cat():
    jpeg = io.BytesIO()
    with Image.open(PICTURE_FILE) as picture:
        picture.save(jpeg, "JPEG")
    return Question("What animal is this? Answer in one word.", (jpeg.getvalue(),))


def is_ready(teacher):
    with suppress(TeacherFailed):
        return teacher.check() is None
    threading.Event().wait(0.5)
    return False


def test_the_teacher_answers_in_triton_and_its_stall_or_death_spares_the_rest(bundle, tmp_path):
    with needing_services(), services.triton(tmp_path, "--teacher-model", SMOLVLM) as serve:
        inference = connect(bundle, serve.address)
        teacher, server = teacher_of(inference), inference.pool.pick()
        assert "cat" in teacher.answer(about_the_cat()).lower()
        with pytest.raises(QuestionRefused):
            teacher.answer(Question("What is this?", (b"no picture",)))
        with pytest.raises(UsageError, match=f"has the teacher_model {SMOLVLM}, and not a/b"):
            teacher_of(inference, "a/b").check()
        with pytest.raises(TeacherFailed):
            teacher_of(inference, "a/b").answer(about_the_cat())

        others = serve.process.children(recursive=True)
        (stub,) = [each for each in others if "/teacher/" in " ".join(each.cmdline())]
        others.remove(stub)
        with pytest.raises(TeacherFailed, match="no answer in"):
            teacher_of(inference, seconds=0.05).answer(about_the_cat())
        stub.suspend()
        with ThreadPoolExecutor() as threads:
            asked = threads.submit(teacher.answer, about_the_cat())
            assert answers(inference)
            stub.kill()
            assert type(asked.exception()) is TeacherFailed
        assert answers(inference)
        http_port = next(word for word in serve.command if "--http-port" in word).split("=")[1]
        assert urlopen(f"http://127.0.0.1:{http_port}/v2/health/ready").status == 200

        until(lambda: is_ready(teacher), 300)
        assert server.fault is None
        assert all(map(services.is_running, others))


def test_a_triton_with_no_teacher_says_so_and_stays_in_use(triton, bundle):
    inference = connect(bundle, triton.address)
    teacher = teacher_of(inference, "/on/the/server/smol")
    assert teacher.name == "smol"
    with pytest.raises(TeacherFailed, match=r"has no teacher.*--teacher-model"):
        teacher.check()
    with pytest.raises(TeacherFailed, match=r"^no Triton server has the teacher smol ready$"):
        teacher.answer(about_the_cat())
    assert inference.pool.servers[0].fault is None
    models = triton.process.children(recursive=True)
    assert not [m for m in models for part in m.memory_maps() if "libtorch" in part.path]


def test_with_triton_down_the_teacher_has_only_failed(bundle):
    teacher = teacher_of(connect(bundle, f"127.0.0.1:{services.free_ports(1)[0]}"))
    for call in (teacher.check, lambda: teacher.answer(about_the_cat())):
        with pytest.raises(TeacherFailed):
            call()

"""Workers with a teacher, on real Kafka, Triton and Redis."""

import threading
from collections import Counter

from harness.deployment import until
from harness.fixtures import still_clip
from harness.teachers import ScriptedTeacher, smolvlm_server
from tests.conftest import SAMPLES

KEY = "sk-Secret123"


def test_each_clip_has_one_result_though_the_teacher_is_killed_and_restarted(deploy, tmp_path):
    server, settings = smolvlm_server(tmp_path / "teacher")
    deployment = deploy(real=True, teacher_below=1, teacher_timeout_seconds=300, **settings)
    sent = []

    def send(count):
        clips = [still_clip(tmp_path, 3 * (len(sent) + number)) for number in range(count)]
        deployment.send(*({"clip_id": clip.stem, "uri": str(clip)} for clip in clips))
        sent.extend(clip.stem for clip in clips)

    def one_more_is_answered():
        send(1)
        deployment.wait_for(len(sent), seconds=300)
        return deployment.captions()[-1]["captioned_by"] != "lstm"

    with server:
        replica = deployment.start(teacher_concurrency=1)
        send(10)
        deployment.wait_for(1, seconds=300)
        server.stop(kill=True)
        send(10)
        deployment.wait_for(len(sent))
        server.start().wait()
        until(one_more_is_answered, seconds=300)
    replica.end()
    deployment.read(wait_ms=1000)

    first, *_, last = results = deployment.captions()
    assert Counter(result["clip_id"] for result in results) == Counter(sent)
    for result in (first, last):
        assert (result["captioned_by"], "cat" in result["caption"]) == ("smolvlm", True)
    unanswered = [result for result in results if result["captioned_by"] == "lstm"]
    assert len(unanswered) >= 10
    assert all("no second opinion" in result["warnings"][0] for result in unanswered)


def test_clips_that_wait_for_the_teacher_hold_up_no_other(deploy, captioner):
    unsure, *_, sure = sorted(
        captioner.caption_many(SAMPLES.glob("*.mp4")), key=lambda result: result.confidence
    )
    may_answer = threading.Event()
    with ScriptedTeacher(lambda _: may_answer.wait(120) and "A thing stands.") as teacher:
        settings = {"teacher_below": unsure.confidence + 1e-3, "teacher_timeout_seconds": 120}
        deployment = deploy(1, real=True, max_running=2, **teacher.settings, **settings)
        deployment.start()
        deployment.send(*({"clip_id": f"clip-{number}", "uri": unsure.uri} for number in range(12)))
        until(lambda: teacher.questions)
        deployment.send({"clip_id": "sure", "uri": sure.uri})
        deployment.wait_for(1)
        may_answer.set()
        deployment.wait_for(13)
        asked = len(teacher.questions)
        deployment.send({"clip_id": "again", "uri": unsure.uri})
        deployment.wait_for(14)
    assert [result["captioned_by"] for result in deployment.captions()] == [
        "lstm",
        *["scripted"] * 13,
    ]
    assert len(teacher.questions) == asked


def test_a_wrong_key_or_name_stops_a_worker_and_fails_the_doctor(deploy):
    with ScriptedTeacher(lambda _: "A cat sits.", key=KEY) as teacher:
        deployment = deploy(real=True, teacher_key=KEY, **teacher.settings)
        doctor = deployment.run("doctor")
        assert f"ok    teacher       scripted answers at {teacher.url}" in doctor.stdout
        for command, status, wrong, cause in [
            ("worker", 2, {"teacher_key": f"{KEY}4"}, "refuses teacher_key"),
            ("doctor", 1, {"teacher_model": "other"}, "has no teacher_model other"),
            ("doctor", 1, {"teacher_url": ""}, "has no teacher; for scripted"),
        ]:
            run = deployment.run(command, **wrong)
            said = run.stdout + run.stderr
            assert (run.returncode, cause in said, KEY in said) == (status, True, False)

"""What users stored with version 1 of each format must open whole in every later release.

Commit 0fc9e76 wrote the files in v1/ from the samples, so they must never be made again. The
captioner bundle was trained `--as-published`, and its weights were rounded to keep it small.
"""

import json
import shutil
import zipfile
from pathlib import Path

import jsonschema
import pytest

from reelcap import Captioner, CaptionEvent, ClipEvent, ClipFailure, cli
from reelcap.bundles.captioner_bundle import Bundle
from reelcap.settings import SHIPPED_BUNDLES
from reelcap.stream.checkpoints import Checkpoint, MetadataV1
from tests.conftest import SAMPLES

FROZEN = Path(__file__).with_name("v1")
EXPECTED = json.loads((FROZEN / "expected.json").read_text())


@pytest.fixture
def captioner_bundle(tmp_path):
    with zipfile.ZipFile(FROZEN / "captioner_bundle.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_a_captioner_bundle_keeps_its_version_and_its_captions(captioner_bundle):
    with Captioner(model=captioner_bundle, precision="f32") as captioner:
        for name, caption in EXPECTED["captions"].items():
            result = captioner.caption(SAMPLES / f"{name}.mp4")
            assert result.caption == caption
            assert result.model_version == EXPECTED["captioner_version"]


def test_the_msrvtt_bundle_keeps_its_version():
    assert Bundle.load(SHIPPED_BUNDLES["msrvtt"]).version == "9e9e786e8ca5"


def test_a_genre_bundle_keeps_its_version_and_its_scores():
    event = ClipEvent.parse((FROZEN / "clip_event.json").read_bytes())
    with Captioner(genre_model=FROZEN / "genre_bundle", precision="f32") as captioner:
        result = captioner.caption(event.model_copy(update={"uri": str(SAMPLES / "cat.mp4")}))
    assert result.genre_model_version == EXPECTED["genre_version"]
    scores = {each.genre: each.score for each in result.genres}
    assert scores == pytest.approx(EXPECTED["genres"], abs=2e-3)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("clip_event", ClipEvent),
        ("caption_event", CaptionEvent),
        ("clip_failure", ClipFailure),
        ("commit_metadata", MetadataV1),
    ],
)
def test_a_message_keeps_every_value(name, model):
    stored = (FROZEN / f"{name}.json").read_text()
    opened = model.model_validate_json(stored).model_dump(mode="json", exclude_unset=True)
    assert opened == json.loads(stored)


@pytest.mark.parametrize("name", ["clip_event", "caption_event", "clip_failure"])
def test_a_message_still_fits_its_schema(name):
    schema = json.loads((SAMPLES.parent / "schemas" / f"{name}.json").read_text())
    jsonschema.validate(json.loads((FROZEN / f"{name}.json").read_text()), schema)


def test_commit_metadata_keeps_its_suspect_and_its_count_of_deaths():
    attempts = Checkpoint.read(41, (FROZEN / "commit_metadata.json").read_text()).attempts
    assert (attempts.member, attempts.alone) == ("kafka-python-1", 41)
    assert attempts.claimed("next", has_holder_died=True).deaths_alone == {41: 2}


def test_an_event_keeps_its_event_id(captioner, monkeypatch):
    monkeypatch.chdir(SAMPLES.parent)
    stored = json.loads((FROZEN / "results.jsonl").read_text().splitlines()[0])
    event = ClipEvent(clip_id="cat", uri="samples/cat.mp4", include_embedding=True)
    assert captioner.caption(event).event_id == stored["event_id"]


def test_a_results_file_is_searched(capsys):
    assert cli.main(["search", str(FROZEN / "results.jsonl"), "a launch pad", "--json"]) == 0
    hits = map(json.loads, capsys.readouterr().out.splitlines())
    assert [hit["clip_id"] for hit in hits] == ["rocket", "cat"]


@pytest.mark.parametrize("name", ["results.jsonl", "results.csv"])
def test_a_results_file_is_resumed_with_its_lines_kept(name, tmp_path, monkeypatch):
    monkeypatch.chdir(SAMPLES.parent)
    out = Path(shutil.copy(FROZEN / name, tmp_path))
    assert cli.main(["caption", "samples/coffee.mp4", "--out", str(out), "--resume"]) == 0
    *kept, added = out.read_text().splitlines()
    assert kept == (FROZEN / name).read_text().splitlines()
    assert "coffee" in added

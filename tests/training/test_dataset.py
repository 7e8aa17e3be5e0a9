from pathlib import Path

import pytest

from reelcap.errors import UsageError
from reelcap.training.dataset import Dataset, read_captions, read_categories


@pytest.mark.parametrize(
    "text",
    [
        'clip_id,caption\n007,"a café, at night"\n',
        '\ufeffCaption,Clip ID\r\n\r\n"a café, at night", 007 \r\n,\r\n',
        "My captions\nclip_id;caption;note\n007;a café, at night;x",
        "CLIP_ID\tcaption\n007\ta café, at night\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_captions(tmp_path / "t.csv") == {"007": ["a café, at night"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,text\n1,a dog", "no header row"),
        (b"clip_id,caption\n1,a dog, running", "line 2: more cells"),
        (b"clip_id,caption,,\n1,a dog, running", "line 2: more cells"),
        (b"clip_id,caption\n1,a dog\n2,", "line 3: a row needs"),
        (b'clip_id,caption\n1,"a dog\n2,a cat\n', "quote"),
        (b"clip_id,caption\n1,caf\xe9", "not UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_captions(tmp_path / "t.csv")


def test_a_clip_with_two_categories_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("clip_id,category\n1,news\n1,news\n1,music\n")
    with pytest.raises(UsageError, match=r"line 4: .* another category"):
        read_categories(tmp_path / "t.csv")


def test_held_back_clips_are_a_tenth_and_none_of_their_captions_is_trained_on():
    captions = {str(number): ["a dog"] for number in range(100)}
    clips = {name: Path(name) for name in list(captions)[:80]}
    kept, held_back = Dataset(captions, clips).split()
    assert (len(kept.captions), len(kept.clips), len(held_back.clips)) == (92, 72, 8)
    assert not kept.captions.keys() & held_back.captions.keys()
    assert Dataset(captions, dict(reversed(clips.items()))).split()[1] == held_back


def test_two_sets_share_a_video_only_if_a_caption_matches_beside_its_id():
    other = Dataset({"1": ["a dog"], "2": ["a cat"]}, {"1": Path(), "2": Path()})
    assert Dataset({"1": ["a dog", "a pet"], "2": ["a car"]}, {}).in_common(other) == {"1"}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["clips/a.mp4"], "has no captions.csv"),
        (["a.mp4", "captions.csv"], "has no clips"),
        (["clips/b.mp4", "captions.csv"], "no video in"),
        ([], "is not a folder"),
    ],
)
def test_a_folder_that_is_no_data_set_is_told_the_layout(tmp_path, names, cause):
    for name in names:
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).write_text("clip_id,caption\na,a dog")
    with pytest.raises(UsageError, match=rf"{cause}.*clips/, and a captions\.csv.*clip_id"):
        Dataset.load(tmp_path / "set")


def test_thumbnails_are_not_trained_on(tmp_path):
    (tmp_path / "captions.csv").write_text("clip_id,caption\na,a dog\nb,a cat")
    (tmp_path / "clips/@eaDir").mkdir(parents=True)
    for name in ["a.mp4", "a.jpg", "b.jpg", "@eaDir/a.mp4"]:
        (tmp_path / "clips" / name).touch()
    assert [path.name for path in Dataset.load(tmp_path).clips.values()] == ["a.mp4", "b.jpg"]

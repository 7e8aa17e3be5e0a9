import pytest

from reelcap.cli.clip_lists import named_clips
from reelcap.errors import BadClip
from reelcap.sources.folders import video_files


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    "name", ["@eaDir", "#recycle", "@Recently-Snapshot", "$RECYCLE.BIN", "$Recycle.Bin", "__MACOSX"]
)
def test_what_a_nas_or_a_system_keeps_is_read_only_if_it_is_named(tmp_path, name):
    touch(tmp_path, "@anna/a.mp4", "#1/b.mp4", f"#1/{name}/b.mp4/preview.mp4")
    assert [path.name for path in video_files(tmp_path)] == ["b.mp4", "a.mp4"]
    assert [path.name for path in video_files(tmp_path / "#1" / name)] == ["preview.mp4"]


def test_a_line_says_what_was_passed_over_and_why(tmp_path, caplog):
    touch(tmp_path, "a.gif", "a.srt", "._a.gif", ".DS_Store", ".b.mp4", "c.mp4.part", "d.mp3")
    touch(tmp_path, "@eaDir/a.mp4", "a.webp", "a.png", "a.avif", *(f"p{n}.jpg" for n in range(9)))
    assert named_clips(str(tmp_path)) == [{"uri": str(tmp_path / "a.gif")}]
    lines = sorted(line.replace(f"{tmp_path}/", "") for line in caplog.messages)
    assert [line.partition(":")[0].removeprefix("passed over ") for line in lines] == [
        ".b.mp4",
        "@eaDir",
        "a.avif, a.png, a.webp, p0.jpg, p1.jpg and 7 more",
        "c.mp4.part",
        "d.mp3",
    ]
    assert "only if they are named" in lines[2]


def test_the_library_says_what_to_do_with_a_folder(captioner, tmp_path):
    with pytest.raises(BadClip, match="no video"):
        captioner.caption(tmp_path)
    touch(tmp_path, "holiday/a.mp4")
    with pytest.raises(BadClip, match="it is a folder; give the videos in it to caption_many"):
        captioner.caption(tmp_path)

"""Which file in a folder is a clip's transcript."""

import pytest

from reelcap import ClipEvent
from reelcap.cli.transcript_files import with_transcripts
from reelcap.errors import UsageError
from reelcap.sources.clip_ids import events_for


def paired(folder, names, uris):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"1\n00:00:01,000 --> 00:00:02,000\n{name}\n")
    events, problems = with_transcripts(events_for([{"uri": uri} for uri in uris]), folder)
    return [problems.get(event.uri, event.transcript) for event in events]


@pytest.mark.parametrize(
    "name",
    "a.en.sdh.srt a.default.eng.forced.ass a.English.srt a.en-US.hi.vtt a.mp4.srt A.SRT".split(),
)
def test_a_file_is_paired_as_media_servers_pair_it(tmp_path, name):
    assert paired(tmp_path, [name], ["a.mp4", "b.mp4"]) == [name, None]


def test_the_file_with_all_that_is_said_wins(tmp_path):
    names = ["a.en.forced.srt", "a.en.sdh.vtt", "a.fr.srt", "a.txt"]
    assert paired(tmp_path, names, ["a.mp4"]) == ["a.en.sdh.vtt"]


def test_a_file_goes_to_the_clip_with_the_longest_name_that_fits(tmp_path):
    names = ["a.en.srt", "a.part2.en.srt", "B.srt"]
    uris = ["a.mp4", "a.en.mp4", "b.mp4", "B.mp4"]
    assert paired(tmp_path, names, uris) == [None, "a.en.srt", None, "B.srt"]


def test_a_signed_url_finds_its_transcript(tmp_path):
    uri = "https://host/my%20talk.mp4?sig=a/b.c"
    assert paired(tmp_path, ["my talk.txt"], [uri]) == ["my talk.txt"]


def test_subtitles_that_are_named_after_a_clips_id_are_found(tmp_path):
    (tmp_path / "007.txt").write_text("hello")
    (event,), _ = with_transcripts([ClipEvent(clip_id="007", uri="a.mp4")], tmp_path)
    assert event.transcript == "hello"


def test_a_transcript_is_never_given_to_the_wrong_clip(tmp_path):
    uris = [f"videos/{folder}/talk.mp4" for folder in "abc"]
    names = ["a/talk.txt", "b/talk.txt"]
    assert paired(tmp_path, names, uris) == [*names, None]
    assert paired(tmp_path / "a", [], uris) == [names[0], None, None]
    assert paired(tmp_path, ["talk.txt"], uris[:2]) == names
    with pytest.raises(UsageError, match="only one clip"):
        paired(tmp_path / "a" / "talk.txt", [], uris)


def test_an_unclear_file_affects_only_the_clips_that_it_fits(tmp_path):
    names = ["x/two.srt", "y/two.srt", "talk.srt", "ok.srt"]
    two, talk, other_talk, ok = paired(
        tmp_path, names, ["two.mp4", "a/talk.mp4", "b/talk.mov", "ok.mp4"]
    )
    assert ("both hold" in two, "fits several clips" in talk) == (True, True)
    assert (other_talk, ok) == (talk, "ok.srt")

import os

import pytest

from reelcap import cli
from reelcap.errors import UsageError
from reelcap.sources.live.addresses import parse_sources


def test_a_source_is_named_by_its_user_or_by_its_address(tmp_path):
    os.mkfifo(pipe := tmp_path / "feed")
    texts = ["tür=rtsp://a/1", "rtsp://b:554/live?ch=1", "rtsp://b:554/live?ch=2", f"roof={pipe}"]
    names = [source.name for source in parse_sources(texts)]
    assert names == ["tür", "b-554-live", "b-554-live-2", "roof"]


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@cam/live",
        "rtsp://admin:hun@hunter2@cam/live",
        "rtsp://cam/user=admin_password=hunter2_channel=1.sdp",
        "rtmp://cam/live?user=a&pass=hunter2",
        "https://cam/token=hunter2/index.m3u8",
    ],
)
def test_neither_a_name_nor_a_shown_address_holds_the_password(url):
    (source,) = parse_sources([url])
    assert source.address == url
    assert "hunter2" not in repr(source)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ([], "nothing to watch"),
        (["rtsp://admin:hunter2/x@cam/live"], "%2F"),
        (["rtsp://admin:12#hunter2@cam/live"], "%23"),
        (["rtsp://admin:hunter2 x@cam/live"], "%20"),
        (["rtsp://admin:hunter2"], "host or port"),
        (["rtsp:/admin:hunter2@cam/live"], "give an rtsp"),
        (["ftp://admin:hunter2@cam/live"], "give an rtsp"),
        (["..=rtsp://admin:hunter2@cam/live"], "name is up to"),
        (["a=rtsp://cam/1", "a=rtsp://cam/2"], "two sources have the name a"),
        ([__file__], "reelcap caption"),
    ],
)
def test_a_wrong_source_is_refused_with_its_cause_and_without_its_password(texts, cause):
    with pytest.raises(UsageError, match=cause) as raised:
        parse_sources(texts)
    assert "hunter2" not in str(raised.value)


def test_a_misplaced_argument_does_not_show_its_password(capsys):
    with pytest.raises(SystemExit):
        cli.main(["watch", "a=rtsp://cam/1", "--json", "--wrong", "b=rtsp://admin:hunter2@cam/2"])
    assert "hunter2" not in capsys.readouterr().err

"""What may be shown of a URI."""

import json
import socket
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reelcap.cli import main
from reelcap.cli.output_formats import FORMATS
from reelcap.errors import BadClip, ErrorCode, TryAgain
from reelcap.sources.clip_ids import events_for
from reelcap.sources.opener import SourceOpener
from reelcap.sources.uris import without_secrets
from reelcap.stream.records import Record, failure_of

SECRET = "zq9"  # Every piece of a secret holds this, or is DIGITS.
DIGITS = "7319"

pieces = st.sampled_from([SECRET, f"{SECRET}.x", f"{SECRET}X", DIGITS])
tails = st.lists(
    st.tuples(st.sampled_from([*"/?#@:;&=+ ", "%2F"]), pieces).map("".join), max_size=3
)
secrets = st.tuples(pieces, tails.map("".join)).map("".join)
leads = st.sampled_from(
    [
        *"https:// HTTP:// http:/ https:/// https// https: http;// htps:// // s3:// ftp://".split(),
        *["", " https://", '"https://', "<https://", "https:\\\\", "https: //", "lists/https:/"],
    ]
)
logins = (
    st.just("") | secrets.map("me:{}@".format) | secrets.map(":{}@".format) | st.just(f"{SECRET}@")
)
hosts = st.sampled_from(["host", "cdn.example.com", "host:8080", "[::1]:81"])
paths = st.sampled_from(["", "/", "/a.mp4", "/v/watch", "/a@2x.mp4", "/my talk.mov"])
marks = st.sampled_from(
    "?sig= ?a=1&b= #t= ;jsessionid= &x= %3Fsig%3D /token= |Cookie= ??x=".split()
)
queries = st.just("") | st.tuples(marks, secrets).map("".join)
urls = st.tuples(leads, logins, hosts, paths, queries).map("".join)


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise socket.gaierror(-2, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@settings(max_examples=600)
@given(urls)
def test_no_secret_in_a_mistyped_url_reaches_an_id_a_row_or_a_dead_letter(url):
    (event,) = events_for([{"uri": url}])
    record = Record("in", None, event.model_dump_json().encode(), partition=0, offset=0)
    failure = failure_of(record, BadClip(ErrorCode.SOURCE_NOT_FOUND, "absent"))
    shown = "".join(layout.render(failure) for layout in FORMATS.values())
    assert SECRET not in shown
    assert DIGITS not in shown


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://me:p@ss@host/a@b.mp4?sig=1#t", "https://host/a@b.mp4"),
        ("https://me:pa#s?s@host/a.mp4", "https://..."),
        ("https://host:81/a.mp4?to=a@b&sig=1", "https://host:81/a.mp4"),
        ("https://a.com/@me/v?to=a@b", "https://a.com/@me/v"),
        ('"https://me:pw@host/a.mp4?sig=1"', '"https://host/a.mp4'),
        ("http:/host/a.mp4?sig=1", "http:/host/a.mp4"),
        ("//me:pw@host/a", "//host/a"),
        ("https:/me:pw@host", "https:/host"),
        ("me:1234/ab@host", "...@host"),
        ("https://me:pwhost/a.mp4", "https://.../a.mp4"),
        ("https://host/a.mp4;jsessionid=1", "https://host/a.mp4"),
        ("https://host/token=1/a.mp4", "https://host/.../a.mp4"),
        ("s3://bucket/day=1/take #2.mp4", "s3://bucket/day=1/take #2.mp4"),
        ("s3://bucket/a.mp4?X-Amz-Signature=1", "s3://bucket/a.mp4"),
        ("file:///me@home.mp4", "file:///me@home.mp4"),
        ("/media/what?#.mp4", "/media/what?#.mp4"),
        ("10:30 talk.mp4", "10:30 talk.mp4"),
    ],
)
def test_what_is_no_secret_is_still_shown(uri, shown):
    assert without_secrets(uri) == shown


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("me:pw@home/a?b=1.mp4", "me:pw@home/a?b=1.mp4"),
        ("http://me:pw@minio:9000/a@b.com/v?to=a@b", "http://minio:9000/a@b.com/v"),
        ("https://host/a.mp4;jsessionid=1", "https://host/a.mp4"),
        ("https://proxy/https://me:pw@host/a.mp4", "https://proxy/...@host/a.mp4"),
    ],
)
def test_what_was_opened_loses_only_its_secrets(uri, shown):
    assert without_secrets(uri, was_opened=True) == shown


@pytest.mark.usefixtures("offline")
def test_a_password_that_is_taken_for_the_host_is_in_no_message():
    url = f"https://me:a@{SECRET}/b@host/a.mp4"
    with (
        pytest.raises(TryAgain, match=r"look up \.\.\.:"),
        SourceOpener().open(url, threading.Event()),
    ):
        pass


@pytest.mark.usefixtures("offline")
def test_no_output_of_a_run_holds_a_secret(tmp_path, capsys, caplog):
    urls = [f"http:/host/a.mp4?sig={SECRET}", f"//me:{SECRET}@host/a", f"https:/me:{SECRET}@host"]
    urls += [f"me:{SECRET}/ab@host", f"{SECRET}@host/b", f"https://host/c.mp4;jsessionid={SECRET}"]
    (listing := tmp_path / "list.jsonl").write_text(
        "\n".join(json.dumps({"uri": url}) for url in urls)
    )
    out = tmp_path / "out"
    options = f"--out {out}/a.csv --report {out}/a.html --source-retry-seconds 0.001".split()
    assert main(["caption", *urls, "--list", str(listing), *options]) == 1
    assert main(["submit", *urls[:5]]) == 1
    written = "".join(path.read_text() for path in out.iterdir())
    assert SECRET not in "".join([written, *capsys.readouterr(), caplog.text])


def test_a_url_in_place_of_another_argument_is_not_quoted_whole(capsys, caplog):
    url = f"https://me:{SECRET}@host/a?sig={SECRET}"
    assert main(["caption", f"--list={url}"]) == main(["search", url, "a dog"]) == 2
    with pytest.raises(SystemExit):
        main([url])
    said = capsys.readouterr().err + caplog.text
    assert (said.count("https://host/a"), SECRET in said) == (3, False)

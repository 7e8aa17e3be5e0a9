"""The report, in headless Chromium."""

import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from reelcap import ClipEvent, cli
from reelcap.cli.report.page import MAX_CLIPS, Report
from reelcap.messages import SpeechSegment
from reelcap.settings import DecoderSettings
from tests.conftest import CAT, SAMPLES, lacking

MARKUP = '<img src=x onerror="document.title=1">"\'&amp;{{7*7}}'


@pytest.fixture(scope="module")
def browse():
    program = shutil.which("chromium") or lacking("chromium is not installed")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page()
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))

        def browse(path):
            page.goto(path.as_uri())
            return page

        yield browse
        assert not errors
        assert all(url.startswith(("data:", "file:")) for url in requests)


def reelcap(*arguments):
    return cli.main(list(map(str, arguments)))


def shown(page):
    return page.locator("article:visible .name b").all_text_contents()


def test_it_shows_each_clip_and_filters_them(browse, captioner, tmp_path):
    odd = shutil.copy(CAT, tmp_path / f"{MARKUP}.mp4")
    out = tmp_path / "new" / "report.html"
    assert reelcap("caption", SAMPLES, odd, "absent.mp4", "--report", out) == 1
    page, cat = browse(out), captioner.caption(CAT)
    assert shown(page) == ["cat", "coffee", "rocket", MARKUP, "absent"]
    assert page.title() == "reelcap report"
    card = page.locator("article").first
    assert card.locator("h2").text_content() == cat.caption
    assert card.locator(".tag span").all_text_contents() == [each.tag for each in cat.tags]
    assert card.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)") == [192] * 4
    card.get_by_text("20 alternatives").click()
    assert card.locator(".alternatives li:visible").count() == 20

    found = {"SKY": ["rocket"], "cup cof": ["coffee"], "offee": [], "{{7*7": [MARKUP]}
    for text, names in (found | {"failed": ["absent"]}).items():
        page.get_by_label("Filter").fill(text)
        assert shown(page) == names
    assert page.locator("output").inner_text() == "1 of 5 clips"


def test_evaluate_lays_the_references_beside(browse, tmp_path):
    shutil.copytree(SAMPLES, tmp_path / "clips")
    (tmp_path / "captions.csv").write_text(
        "clip_id,caption\ncat,a <b>cat\ncoffee,a cup\nrocket,up\n"
    )
    assert reelcap("evaluate", tmp_path, "--report", tmp_path / "out.html") == 0
    page = browse(tmp_path / "out.html")
    assert page.locator(".references li").all_text_contents() == ["a <b>cat", "a cup", "up"]
    assert "CIDEr-D" in page.locator("header").inner_text()


def test_a_long_video_has_a_timeline_and_a_picture_of_each_scene(browse, ffmpeg, tmp_path):
    clips = [SAMPLES / f"{name}.mp4" for name in ("cat", "coffee", "rocket", "cat")]
    inputs = " ".join(f"-stream_loop -1 -t 12 -i {clip}" for clip in clips)
    video = ffmpeg(f"{inputs} -filter_complex concat=4,fps=10 -preset ultrafast", "long.mp4", None)
    assert reelcap("caption", video, "--report", tmp_path / "out.html") == 0
    page = browse(tmp_path / "out.html")
    assert page.locator(".timeline button").count() == 4
    assert page.locator("figcaption").all_text_contents() == ["00:06", "00:18", "00:30", "00:42"]
    assert len({image.get_attribute("src") for image in page.locator("img").all()[:3]}) == 3


def write_report(path, results):
    with closing(Report(path, len(results), False, DecoderSettings())) as report:
        for result in results:
            report.add(ClipEvent(clip_id="a", uri=result.uri), result)
        report.save()
    return path


def started_at(page):
    """Waits until the player has played something, and returns where that began."""
    video = page.locator("video")
    while not video.evaluate("video => video.played.length"):
        assert video.is_visible()
        page.wait_for_timeout(50)
    return video.evaluate("video => video.played.start(0)")


def test_a_local_clip_plays_from_a_segment_or_from_what_is_said(
    browse, captioner, ffmpeg, tmp_path
):
    (folder := tmp_path / "here").mkdir()
    video = ffmpeg(f"-stream_loop -1 -t 20 -i {CAT} -c copy", f"here/a:b #1?%41 {MARKUP}.mp4", None)
    cat = captioner.caption(CAT)
    later = cat.segments[0].model_copy(update={"start_seconds": 3, "end_seconds": 20})
    said = SpeechSegment(start_seconds=11.5, end_seconds=13, text=MARKUP)
    fields = {"uri": str(video), "segments": [*cat.segments, later], "speech_segments": [said]}
    write_report(folder / "out.html", [cat.model_copy(update=fields)])

    page = browse(shutil.copy(folder / "out.html", tmp_path / "alone.html"))
    for button in (".timeline button", ".strip button", "details:not(.speech) button"):
        page.locator(button).last.click()
        assert started_at(page) == pytest.approx(3, abs=0.1)
    page = browse(folder.rename(tmp_path / "moved") / "out.html")
    page.get_by_text("Speech").click()
    page.get_by_label("Play from 00:11").click()
    assert started_at(page) == pytest.approx(11.5, abs=0.1)
    assert page.locator(".speech .found").text_content() == MARKUP
    page.get_by_label("Filter").fill("something else")
    assert page.locator("video").count() == 0

    page = browse(tmp_path / "alone.html")
    page.locator(".strip button").first.click()
    page.get_by_text("cannot be played").wait_for()


def test_a_url_is_not_played_and_its_secret_stays_out(browse, captioner, media_server, tmp_path):
    with closing(Report(out := tmp_path / "out.html", 1, False, DecoderSettings())) as report:
        event = ClipEvent(clip_id="cat", uri=f"{media_server.url}?sig=hunter2")
        report.add(event, captioner.caption(event))
        report.save()
    assert "hunter2" not in out.read_text()
    assert browse(out).locator("article button:enabled").count() == 0


def test_it_sorts_and_filters_by_confidence(browse, captioner, tmp_path):
    cat, sure = captioner.caption(CAT), {"half": 0.5, "low": 0.09, "high": 0.996}
    results = [cat.model_copy(update={"clip_id": n, "confidence": sure[n]}) for n in sure]
    page = browse(write_report(tmp_path / "out.html", results))
    orders = {"Least confident first": "low half high", "In input order": "half low high"}
    for label, names in (orders | {"Most confident first": "high half low"}).items():
        page.get_by_label("Order").select_option(label=label)
        assert shown(page) == names.split()
    page.get_by_label("Least confidence").fill("50")
    assert shown(page) == ["high", "half"]
    page.get_by_label("Most confidence").fill("50")
    assert (shown(page), page.locator("output").inner_text()) == (["half"], "1 of 3 clips")


def test_a_window_of_a_video_past_the_limit_has_its_pictures(browse, ffmpeg, tmp_path):
    video = ffmpeg(f"-stream_loop -1 -t 20 -i {CAT} -c copy", "long.mp4", None)
    window = ("--end-seconds", 4, "--max-duration-seconds", 5)
    assert reelcap("caption", video, *window, "--report", tmp_path / "out.html") == 0
    assert browse(tmp_path / "out.html").locator("img").count() == 4


def test_a_clip_that_is_gone_keeps_its_card(captioner, tmp_path, caplog):
    with closing(Report(tmp_path / "out.html", 1, False, DecoderSettings())) as report:
        report.add(ClipEvent(clip_id="cat", uri=str(tmp_path / "gone")), captioner.caption(CAT))
        report.save()
    assert captioner.caption(CAT).caption in (tmp_path / "out.html").read_text()
    assert "cat has no thumbnails" in caplog.text


def test_a_report_that_would_do_harm_is_refused_before_any_work(tmp_path, caplog):
    (page := tmp_path / "mine.html").write_text("mine")
    (many := tmp_path / "many.txt").write_text("a.mp4\n" * (MAX_CLIPS + 1))
    out = tmp_path / "out.csv"
    for reason, arguments in {
        "add --overwrite": [CAT, "--report", page],
        "--report another name": [CAT, "--report", page, "--resume"],
        "ends in .html": ["--report", CAT, "--overwrite", CAT],
        "name fewer": ["--list", many, "--report", tmp_path / "new.html"],
    }.items():
        assert reelcap("caption", *arguments, "--out", out) == 2
        assert reason in caplog.messages[-1]
    assert (page.read_text(), out.exists()) == ("mine", False)
    assert reelcap("caption", CAT, "--report", page, "--overwrite") == 0
    assert page.read_text().startswith("<!doctype")

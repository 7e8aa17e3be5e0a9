"""The report, in headless Chromium."""

import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from reelcap import ClipEvent, cli
from reelcap.cli.report.page import MAX_CLIPS, Report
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
        assert all(url.startswith("data:") or url.endswith(".html") for url in requests)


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
    assert page.locator(".timeline span").count() == 4
    assert page.locator("figcaption").all_text_contents() == ["00:06", "00:18", "00:30", "00:42"]
    assert len({image.get_attribute("src") for image in page.locator("img").all()[:3]}) == 3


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

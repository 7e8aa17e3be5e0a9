import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from reelcap.bundles.encoders import SIGLIP
from reelcap.pipeline.blank_frames import is_blank


def screen(size, background, ink, lines):
    image = Image.new("RGB", size, background)
    ImageDraw.Draw(image).text((8, 8), "\n".join(lines), ink, ImageFont.load_default(16))
    return image


def page_of_text():
    words = random.Random(1).choices("the of import return frames a self if None".split(), k=4000)
    return [" ".join(words[at : at + 60]) for at in range(0, 3300, 60)]


def shapes(background, draw):
    image = Image.new("RGB", (640, 360), background)
    draw(ImageDraw.Draw(image))
    return image


def bar_chart(canvas):
    for n, colour in enumerate(["yellow", "cyan", "lime", "magenta", "red", "blue", "orange"]):
        canvas.rectangle((20 + n * 88, 20 + n * 97 % 230, 107 + n * 88, 360), colour)


CONTENT = {
    "terminal": lambda: screen((1280, 720), "black", "white", ["user@host ls -l", "total 12"]),
    "document": lambda: screen((1920, 1080), "white", "black", ["Dear all,"]),
    "dim prompt": lambda: screen((3840, 2160), "#002b36", "#586e75", ["$ ls"]),
    "full page": lambda: screen((1920, 1080), "#0000aa", "white", page_of_text()),
    "ring": lambda: shapes("teal", lambda c: c.ellipse((250, 110, 390, 250), None, "#045", 40)),
    "moon": lambda: shapes("black", lambda c: c.ellipse((310, 170, 330, 190), "silver")),
    "chart": lambda: shapes("gray", bar_chart),
}


@pytest.mark.parametrize("name", CONTENT)
def test_a_frame_with_any_content_is_not_blank(captioner, tmp_path, name):
    CONTENT[name]().save(tmp_path / "a.bmp")
    result = captioner.caption(tmp_path / "a.bmp")
    assert result.caption
    assert not result.warnings


@pytest.mark.parametrize(
    "source",
    [
        "color=blue:640x360,pad=640:400:0:0",
        "color=white:640x360,vignette",
        "color=black:160x120,noise=alls=20:allf=t",
        "smptebars=720x480,noise=alls=30:allf=t",
    ],
)
def test_bars_shading_and_grain_are_no_content(captioner, ffmpeg, source):
    assert captioner.caption(ffmpeg(f"-f lavfi -i {source} -t 0.1", "a.mp4", None)).caption is None


def test_an_encoder_without_examples_still_finds_one_colour_blank():
    frames = np.full((2, 192, 192, 3), (200, 30, 0), np.uint8)
    frames[1, 9, 9] = 255
    assert is_blank(frames, np.ones((2, SIGLIP.width)), SIGLIP).tolist() == [True, False]

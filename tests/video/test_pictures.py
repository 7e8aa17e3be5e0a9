"""A picture is read whole and as it is shown, whatever its format and its tags."""

import gc
import io
import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from harness.fixtures import mosaic
from reelcap.errors import BadClip
from reelcap.video.pictures import orientation
from tests.conftest import CAT
from tests.frames import SIDE, decode, difference, pictures

PHOTO = Image.fromarray(mosaic(1, 256, 192))
SHOWN = np.asarray(PHOTO.resize((SIDE, SIDE)))[None]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
EXIF_ORIENTATION = 0x0112

pillow_heif.register_heif_opener()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("tiled.heic", {"tile_size": 64}),
        ("tiled-with-a-thumbnail.heic", {"tile_size": 128, "thumbnails": [64]}),
        ("whole.heic", {}),
        ("whole.avif", {}),
        ("whole.webp", {}),
        ("whole.bmp", {}),
        ("whole.tiff", {}),
        ("profile.png", {"icc_profile": PROFILE}),
        ("profile.jpg", {"icc_profile": PROFILE}),
    ],
)
def test_a_picture_is_read_whole(pool, tmp_path, name, options):
    PHOTO.save(tmp_path / name, **options)
    assert (b"grid" in (tmp_path / name).read_bytes()) == name.startswith("tiled")
    ours, facts = pictures(pool, tmp_path / name)
    assert (facts.width, facts.height, facts.warnings) == (256, 192, ())
    assert difference(ours, SHOWN) < 5


@pytest.mark.parametrize("name", ["a.heic", "a.webp", "a.png", "a.jpg", "a.avif"])
def test_a_photo_taken_sideways_is_upright(pool, tmp_path, name):
    (exif := Image.Exif())[EXIF_ORIENTATION] = 6
    sideways = PHOTO.transpose(Image.Transpose.ROTATE_90)
    sideways.save(tmp_path / name, exif=exif.tobytes(), icc_profile=PROFILE, tile_size=64)
    assert difference(pictures(pool, tmp_path / name)[0], SHOWN) < 5


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "I;16"])
def test_a_colour_profile_crashes_no_decoder(mode):
    PHOTO.convert("L").convert(mode).save(file := io.BytesIO(), "png", icc_profile=PROFILE)
    for _ in range(3):
        with av.open(io.BytesIO(file.getvalue())) as container:
            assert orientation(next(container.decode())) == (False, 1, 1)
    gc.collect(0)  # The crash came when the frame was freed.


def test_a_jpeg_whose_bytes_resemble_a_broadcast_is_a_jpeg(pool, tmp_path):
    PHOTO.save(path := tmp_path / "a.jpg", comment=b"G\x01\x00\x10".ljust(188, b"x") * 40)
    assert difference(pictures(pool, path)[0], SHOWN) < 5


@pytest.mark.parametrize(
    ("name", "marker"),
    [("samsung.jpg", b"MotionPhoto_Data"), ("pixel.jpg", b""), ("galaxy.heic", b"mpvd")],
)
def test_a_motion_photo_gives_its_video_or_if_that_is_cut_off_its_still(
    pool, tmp_path, name, marker
):
    PHOTO.save(path := tmp_path / name, tile_size=64)
    video = CAT.read_bytes()
    size = struct.pack(">I", 8 + len(video)) if marker == b"mpvd" else b""
    path.write_bytes(path.read_bytes() + size + marker + video)
    assert difference(pictures(pool, path)[0], pictures(pool, CAT)[0]) == 0
    path.write_bytes(path.read_bytes()[: -len(video) // 2])
    assert difference(pictures(pool, path)[0], SHOWN) < 5


@pytest.mark.parametrize("name", ["a.webp", "a.avif"])
def test_a_cut_off_picture_is_refused(pool, tmp_path, name):
    PHOTO.save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(BadClip, match=r"cut off|no frame"):
        decode(pool, path)


def test_a_photo_that_lacks_some_tiles_has_a_warning(pool, tmp_path):
    PHOTO.save(path := tmp_path / "a.heic", tile_size=64)
    path.write_bytes(path.read_bytes()[:-20])
    assert "cut off" in decode(pool, path)[1].warnings[0]


@pytest.mark.parametrize("matrix", [3, 8, 10, 12, 14])
def test_a_colour_matrix_that_the_scaler_lacks_counts_as_the_usual_one(pool, ffmpeg, matrix):
    clip = ffmpeg(f"-c copy -bsf:v h264_metadata=matrix_coefficients={matrix}", "tagged.mp4")
    assert difference(pictures(pool, clip)[0], pictures(pool, CAT)[0]) == 0


@pytest.mark.parametrize(
    ("name", "codec"), [("a.webm", "libvpx-vp9"), ("a.mkv", "libvpx"), ("a.avif", None)]
)
def test_what_an_alpha_plane_hides_is_black(pool, ffmpeg, tmp_path, name, codec):
    pixels = np.array(PHOTO.convert("RGBA"))
    pixels[:96, :128, 3] = 0
    Image.fromarray(pixels).save(path := tmp_path / ("a.png" if codec else name))
    if codec:
        path = ffmpeg(f"-c:v {codec} -pix_fmt yuva420p -auto-alt-ref 0", name, path)
    (picture,) = pictures(pool, path)[0]
    assert picture[:90, :90].max() < 10
    assert difference(picture[100:], SHOWN[0, 100:]) < 5

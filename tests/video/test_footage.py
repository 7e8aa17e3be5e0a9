"""Each kind of file that people have gives the frames that ffmpeg shows, and the clean caption."""

import random
import shutil

import av
import numpy as np
import pytest

from reelcap import ClipEvent
from tests.conftest import CAT, SAMPLES
from tests.frames import by_ffmpeg, decode, difference, pictures

HEVC_10_BIT = "-c:v libx265 -preset ultrafast -crf 16 -pix_fmt yuv420p10le -x265-params log-level=0"
HDR = (
    "-vf zscale=tin=bt709:min=bt470bg:pin=bt709:rin=tv:t={0}:p=bt2020:m=bt2020nc:npl=203,"
    "format=yuv420p10le -color_trc {0} -color_primaries bt2020 -colorspace bt2020nc "
    f"{HEVC_10_BIT}"
)
ENCODINGS = {
    "hevc-10-bit.mp4": HEVC_10_BIT,
    "no-duration.webm": "-c:v libvpx -b:v 1M -deadline realtime -live 1",
    "odd-width.mkv": "-vf scale=301:201 -c:v ffv1 -pix_fmt yuv444p",
    "wide-pixels.mp4": "-vf scale=256:256,setsar=3/2",
    "interlaced.ts": "-vf tinterlace=interleave_top -flags +ilme+ildct -c:v mpeg2video -q:v 2",
    "full-range.avi": "-c:v mjpeg -q:v 2 -pix_fmt yuvj420p",
    "bt709.mp4": "-vf scale=out_color_matrix=bt709 -colorspace bt709",
    "grey.mkv": "-c:v ffv1 -pix_fmt gray",
    "palette.mov": "-filter_complex split[a][b];[a]palettegen[p];[b][p]paletteuse -c:v png",
    "opaque-alpha.mov": "-c:v qtrle -pix_fmt argb",
    "one-frame.mp4": "-frames:v 1",
    "nine-frames.mp4": "-frames:v 9",
    "animation.gif": "-filter_complex split[a][b];[a]palettegen[p];[b][p]paletteuse",
    "large-timestamps.ts": "-c copy -output_ts_offset 90000",
    "no-timestamps.h264": "-c copy",
    "packed-b-frames.avi": "-c:v libxvid -q:v 2 -bf 2",
    "av1.mkv": "-t 1 -c:v libaom-av1 -cpu-used 8 -usage realtime -crf 20",
    "vp9.webm": "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -b:v 1M",
    "prores.mov": "-t 1 -c:v prores",
    "index-first.mp4": "-c copy -movflags faststart",
    "fragmented.mp4": "-c copy -movflags frag_keyframe+empty_moov",
}


@pytest.fixture
def check(pool, ffmpeg, captioner):
    def describe(uri):
        return captioner.caption(ClipEvent(clip_id="cat", uri=str(uri), include_embedding=True))

    def check(clip, looks_like=None, levels=2, similarity=0.93):
        if levels:
            ours = pictures(pool, clip, frame_stride=10)[0]
            assert difference(ours, by_ffmpeg(ffmpeg, looks_like or clip)) < levels
        result, clean = describe(clip), describe(CAT)
        assert np.dot(result.embedding, clean.embedding) > similarity
        assert "cat" in set(result.caption.split()) & set(clean.caption.split())
        return result

    check.describe = describe
    return check


@pytest.mark.parametrize("name", ENCODINGS)
def test_an_encoding(check, ffmpeg, name):
    result = check(ffmpeg(ENCODINGS[name], name), similarity=0.85 if "grey" in name else 0.93)
    assert result.video.width / result.video.height == pytest.approx(1.5, abs=0.01)
    assert not result.warnings


@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_is_tone_mapped(check, ffmpeg, curve):
    check(ffmpeg(HDR.format(curve), "hdr.mp4"), looks_like=CAT, levels=10, similarity=0.9)


@pytest.mark.parametrize(
    ("degrees", "mirrored", "stored_as"),
    [
        (90, False, "transpose=clock"),
        (180, False, "hflip,vflip"),
        (270, False, "transpose=cclock"),
        (0, True, "hflip"),
        (90, True, "transpose=clock_flip"),
    ],
)
def test_a_phones_display_matrix(check, ffmpeg, tmp_path, degrees, mirrored, stored_as):
    sideways, clip = ffmpeg(f"-vf {stored_as} -crf 15", "sideways.mp4"), tmp_path / "phone.mp4"
    with av.open(sideways) as source, av.open(clip, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(degrees, hflip=mirrored)
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    video = check(clip).video
    assert (video.width, video.height) == (384, 256)


def test_an_edit_list(check, ffmpeg):
    trimmed = ffmpeg(f"-ss 1.2 -i {CAT} -c copy", "trimmed.mp4", source=None)
    assert check(trimmed).video.duration_seconds == pytest.approx(1.8, abs=0.05)


def test_transparent_parts_are_black(check, ffmpeg):
    corner = "format=rgba,geq=r=r(X\\,Y):g=g(X\\,Y):b=b(X\\,Y):a=255*gt(X+Y\\,120)"
    clip = ffmpeg(f"-frames:v 3 -vf {corner} -c:v png", "alpha.mov")
    shown = ffmpeg(
        "-vf format=gbrap,premultiply=inplace=1,format=rgb24 -c:v png", "shown.mov", clip
    )
    check(clip, looks_like=shown, similarity=0.85)


@pytest.mark.parametrize("padding", ["384:684:0:214", "900:256:258:0"])
def test_black_bars(check, ffmpeg, padding):
    check(ffmpeg(f"-vf pad={padding} -crf 18", "barred.mp4"), looks_like=CAT, levels=8)


def test_a_portrait_clip(check, ffmpeg):
    result = check(ffmpeg("-vf crop=144:256:100:0", "portrait.mp4"), similarity=0.8)
    assert (result.video.width, result.video.height) == (144, 256)


@pytest.mark.parametrize(
    "first_stream",
    ["-frames:v:0 1 -c:0 mjpeg", "-s:0 96x64 -c:0 libx264 -disposition:0 0 -disposition:1 0"],
    ids=["cover art", "preview"],
)
def test_the_main_stream_need_not_be_the_first(check, ffmpeg, first_stream):
    first = ffmpeg(first_stream, "first.mp4", SAMPLES / "coffee.mp4")
    check(ffmpeg(f"-i {CAT} -map 0 -map 1 -c copy", "both.mp4", first), looks_like=CAT)


@pytest.mark.parametrize("factor", [0.1, 1000])
def test_a_header_that_lies_about_the_duration(check, ffmpeg, factor):
    clip = ffmpeg("-c copy", "lying.mkv")
    honest, lie = (np.array(3000 * f, ">f8").tobytes() for f in (1, factor))
    assert honest in clip.read_bytes()
    clip.write_bytes(clip.read_bytes().replace(honest, lie))
    result = check(clip, looks_like=CAT)
    assert (result.video.duration_seconds, len(result.segments)) == (3, 1)


def test_a_broadcast_joined_in_mid_gop(check, ffmpeg):
    clip = ffmpeg("-c:v libx264 -g 25", "joined.ts")
    clip.write_bytes(clip.read_bytes()[188 * 20 :])
    assert check(clip).video.frames_sampled == 5


def test_a_size_and_clock_that_change_midway(check, ffmpeg, tmp_path):
    parts = [
        ffmpeg("-t 2 -c:v libx264", "first.ts"),
        ffmpeg("-t 2 -c:v libx264 -s 600x400 -output_ts_offset 5000", "second.ts"),
    ]
    (clip := tmp_path / "changing.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert check(clip).video.duration_seconds == pytest.approx(4, abs=0.2)


def test_metadata_that_is_not_utf8(check, ffmpeg):
    clip = ffmpeg("-c copy -metadata title=XXXX -metadata:s title=XXXX", "latin.mkv")
    clip.write_bytes(clip.read_bytes().replace(b"XXXX", b"caf\xe9"))
    check(clip, looks_like=CAT)


@pytest.mark.parametrize(
    "name", ["a b%20#1?.mp4", "http:кот 猫.mp4", "%03d.jpg", "no-suffix", "a.txt"]
)
def test_a_name_or_suffix_does_not_matter(check, tmp_path, name):
    result = check(shutil.copy(CAT, tmp_path / name), looks_like=CAT)
    assert result.caption == check.describe(CAT).caption


def test_an_index_at_the_end_over_http(check, media_server):
    assert media_server.body.index(b"moov") > media_server.body.index(b"mdat")
    assert check.describe(media_server.url).embedding == check.describe(CAT).embedding


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_cut_off_upload(check, ffmpeg, name):
    clip = ffmpeg("-g 10 -q:v 3" + " -movflags faststart" * name.endswith("mp4"), name)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    assert "cut off" in check(clip).warnings[0]


def test_a_few_damaged_packets(check, ffmpeg):
    clip = ffmpeg("-g 10", "damaged.mp4")
    with av.open(clip) as container:
        places = [packet.pos for packet in container.demux() if packet.size]
    data = bytearray(clip.read_bytes())
    for place in places[25::20]:
        data[place : place + 12] = random.Random(place).randbytes(12)
    clip.write_bytes(data)
    assert "damaged" in check(clip, levels=3).warnings[0]


def test_pixels_are_not_square_where_only_the_stream_says_so(pool, ffmpeg):
    clip = ffmpeg("-vf scale=200:200,setsar=2", "wide.mp4")
    clip.write_bytes(clip.read_bytes().replace(b"pasp", b"free"))
    for keyframes_only in (False, True):
        facts = decode(pool, clip, keyframes_only=keyframes_only)[1]
        assert (facts.width, facts.height) == (400, 200)

import fractions
import struct
import subprocess
import sys

import av
import numpy as np
import pytest

from jaxflow import InputError
from jaxflow.data import open_dataset
from jaxflow.data.video import write_video
from tests.data.videos import encode, moving

FRAMES = moving(100)
SHORT_GROUPS = {"g": "12", "bf": "2"}
VIDEOS = {
    "sound.mkv": {"sound": 5},
    "sound.ts": {"sound": 5},
    "sound.flv": {"sound": 5},
    "fragments.mp4": {"sound": 5, "muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "index_first.mp4": {"muxing": {"movflags": "faststart"}},
    "late.mkv": {"start": 100},
    "late.flv": {"start": 100},
    "part2.ts": {"codec": "mpeg4"},
    "reordered.avi": {},
    "lossless.avi": {"codec": "ffv1", "options": {}},
    "program.mpg": {"codec": "mpeg2video"},
    "timeless.h264": {},
    "open_groups.mp4": {"options": {"x264-params": "open-gop=1:keyint=12"}},
    "refresh.mp4": {"options": {"x264-params": "intra-refresh=1:keyint=12"}},
}


def make(folder, name):
    return encode(folder / name, FRAMES, **{"options": SHORT_GROUPS} | VIDEOS[name])


def decoded(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def check_every_order(path, count):
    dataset, wanted = open_dataset(f"video:{path}"), decoded(path)
    assert len(dataset) + 1 == len(wanted) == count
    for index in [*range(count - 1), *np.random.default_rng(0).permutation(count - 1)[:40].tolist()]:
        np.testing.assert_array_equal(dataset.frames(index), wanted[index : index + 2])


@pytest.mark.parametrize("name", VIDEOS)
def test_a_sound_video_gives_all_its_frames_in_any_order(name, tmp_path):
    check_every_order(make(tmp_path, name), 100)


def test_a_transport_stream_with_few_key_frames_reads_the_same_in_any_order(tmp_path):
    check_every_order(encode(tmp_path / "a.ts", moving(300), "mpeg4", options={"g": "250"}), 300)


def test_joined_transport_streams_are_one_video(tmp_path):
    parts = [encode(tmp_path / "part.ts", FRAMES[50 * n : 50 * n + 50], start=2 * n).read_bytes() for n in (0, 1)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    check_every_order(tmp_path / "joined.ts", 100)


def test_a_recording_that_begins_between_key_frames_is_read_from_the_next(tmp_path):
    whole = make(tmp_path, "sound.ts")
    (tmp_path / "rest.ts").write_bytes(whole.read_bytes()[31 * 188 :])
    dataset = open_dataset(f"video:{tmp_path / 'rest.ts'}")
    assert 70 < len(dataset) < 99
    np.testing.assert_array_equal(dataset.frames(0)[0], decoded(whole)[99 - len(dataset)])


@pytest.mark.parametrize("name", [name for name in VIDEOS if name != "timeless.h264"])  # there, zeros are padding
def test_a_video_whose_middle_is_zeroed_is_refused_each_time(name, tmp_path, capfd):
    content = bytearray((path := make(tmp_path, name)).read_bytes())
    fifth = len(content) // 5
    content[2 * fifth : 3 * fifth] = bytes(fifth)
    path.write_bytes(content)
    capfd.readouterr()
    for _ in range(2):
        with pytest.raises(InputError, match=f"{name} is damaged"):
            open_dataset(f"video:{path}")
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["index_first.mp4", "part2.ts"])
def test_damage_that_a_decoder_would_conceal_is_refused(name, tmp_path):
    with av.open(str(path := make(tmp_path, name))) as container:
        key = [packet for packet in container.demux(video=0) if packet.is_keyframe][3]
    content = bytearray(path.read_bytes())
    content[key.pos + 200 : key.pos + 360] = bytes(160)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        open_dataset(f"video:{path}")


@pytest.mark.parametrize("name", ["sound.mkv", "late.mkv", "sound.flv", "index_first.mp4", "lossless.avi"])
def test_a_video_that_is_cut_between_two_frames_is_refused(name, tmp_path):
    with av.open(str(path := make(tmp_path, name))) as container:
        position = [packet.pos for packet in container.demux(video=0)][80]
    path.write_bytes(path.read_bytes()[:position])
    with pytest.raises(InputError, match="cut short"):
        open_dataset(f"video:{path}")


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),  # a phone that is held upright
        ((0, -1, 1, 0), np.rot90),
        ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda image: np.rot90(image, 2).swapaxes(0, 1)),
    ],
)
def test_the_display_matrix_turns_and_mirrors(matrix, shown, tmp_path):
    path = encode(tmp_path / "a.mp4", FRAMES[:2])
    stored, content = decoded(path)[0], bytearray(path.read_bytes())
    a, b, c, d = (entry << 16 for entry in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    np.testing.assert_array_equal(open_dataset(f"video:{path}").frames(0)[0], shown(stored))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_pixels_are_made_square(name, tmp_path):
    frame = np.zeros((48, 64, 3), np.uint8)
    frame[8:40, 16:32] = 255
    path = encode(tmp_path / name, [frame] * 30, sample_aspect_ratio=fractions.Fraction(2))
    white = open_dataset(f"video:{path}").frames(0)[0, ..., 0] > 127
    assert (white.shape, white.any(0).sum(), white.any(1).sum()) == ((48, 128), 32, 32)


@pytest.mark.parametrize(
    ("tags", "rgb"),
    [({}, (181, 70, 53)), ({"colorspace": 1}, (191, 80, 51)), ({"color_range": 2}, (173, 76, 60))],
)
def test_colours_follow_the_stated_matrix_and_range(tags, rgb, tmp_path):
    # Y'CbCr (103, 104, 178) by BT.601, by BT.709, and by BT.601 at full range.
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("libx264", 25, options={"qp": "0"})
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = 16, 16, "yuv444p"
        for _ in range(2):
            frame = av.VideoFrame.from_ndarray(np.repeat(np.uint8([103, 104, 178]), 256).reshape(3, 16, 16), "yuv444p")
            for name, value in tags.items():
                setattr(encoder, name, value)
                setattr(frame, name, value)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    np.testing.assert_allclose(open_dataset(f"video:{tmp_path / 'a.mkv'}").frames(0)[0, 0, 0], rgb, atol=1)


def test_tags_in_another_encoding_do_no_harm(tmp_path):
    path = encode(tmp_path / "a.mkv", FRAMES[:3])
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert len(open_dataset(f"video:{path}")) == 2


def test_a_written_video_reads_back(tmp_path):
    frames = [np.full((18, 22, 3), [10 * number, 100, 200], np.uint8) for number in range(5)]
    write_video(tmp_path / "a.mp4", frames, 10)
    np.testing.assert_allclose(np.int32(decoded(tmp_path / "a.mp4")), frames, atol=5)


def test_a_video_that_does_not_fit_on_the_disk_is_an_error_and_replaces_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "a.mp4").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=r"Cannot write .*a\.mp4"):
            write_video(path, FRAMES, 10)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


def test_ffmpeg_is_not_loaded_without_a_video():
    subprocess.run(
        [sys.executable, "-c", "import sys, jaxflow.report.clip; assert 'av' not in sys.modules"], check=True
    )

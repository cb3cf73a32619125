import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest

from jaxflow import InputError
from jaxflow.data import open_dataset, read_image
from tests.data.test_datasets import levels, write_frame
from tests.data.test_files import COLOUR, GREY


def with_white(white):
    return np.round(COLOUR / 255 * white).astype(np.uint16)


def write_pair(folder, pixels, names=("0.png", "1.png")):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        cv2.imwrite(str(folder / name), pixels[..., ::-1])


def named(folder, names):
    """The pairs of frames with these names, each frame as its place among them."""
    for level, name in enumerate(names):
        write_frame(folder / f"{name}.png", level)
    return levels(open_dataset(f"frames:{folder}"))


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_few_bits_in_a_16_bit_file_need_the_setting(bits, suffix, tmp_path):
    write_pair(tmp_path, with_white(2**bits - 1), (f"0.{suffix}", f"1.{suffix}"))
    with pytest.raises(InputError, match=rf"0\.{suffix} has 16 bits.*\n.*frames:DIR,bits="):
        _ = open_dataset(f"frames:{tmp_path}").sizes
    np.testing.assert_array_equal(open_dataset(f"frames:{tmp_path},bits={bits}").frames(0)[0], COLOUR)


def test_the_bits_hold_for_any_kind_and_tell_datasets_apart(tmp_path):
    write_pair(tmp_path / "testing/image_2", with_white(4095), ("000000_10.png", "000000_11.png"))
    right, dark, wrong = (open_dataset(f"kitti2015_test:{tmp_path},bits={bits}") for bits in (12, 16, 10))
    np.testing.assert_array_equal(right.frames(0)[0], COLOUR)
    assert dark.frames(0).max() == 15 and dark.source != right.source
    with pytest.raises(InputError, match="outside 0 to 1023"):
        wrong.frames(0)
    with pytest.raises(InputError, match="bits=8 to bits=16"):
        open_dataset(f"frames:{tmp_path},bits=ten")


def test_a_fade_from_black_has_the_range_of_its_bright_frames(tmp_path):
    for number, value in enumerate([0, 1024, 40000]):
        write_pair(tmp_path, np.full((4, 4, 3), value, np.uint16), [f"{number}.png"])
    assert levels(open_dataset(f"frames:{tmp_path}")) == [[0, 4], [4, 156]]


def test_a_black_first_frame_does_not_put_off_the_question_of_the_range(tmp_path):
    for number, value in enumerate([0, 0, 0, 1000]):
        write_pair(tmp_path, np.full((4, 4, 3), value, np.uint16), [f"{number}.png"])
    with pytest.raises(InputError, match="bits="):
        _ = open_dataset(f"frames:{tmp_path}").sizes


@pytest.mark.parametrize("white", [100, 255, 1023, 4095, 65535])
@pytest.mark.parametrize("text", [False, True])
def test_a_ppm_has_the_range_of_its_maxval(white, text, tmp_path):
    values = with_white(white).astype(">u2" if white > 255 else "u1")
    body = "".join(f"{value}\n" for value in values.flat).encode() if text else values.tobytes()
    (tmp_path / "a.ppm").write_bytes(f"P{3 if text else 6}\n# 7 cameras\n30 20\n{white}\n".encode() + body)
    np.testing.assert_allclose(np.int32(read_image(tmp_path / "a.ppm")), COLOUR, atol=2 * (white < 255))


@pytest.mark.parametrize("white", [1023, 65535])
def test_a_png_that_states_its_significant_bits_is_read_scaled_or_not(white, tmp_path):
    content, chunk = cv2.imencode(".png", with_white(white)[..., ::-1])[1].tobytes(), b"sBIT\x0a\x0a\x0a"
    chunk = struct.pack(">I", 3) + chunk + struct.pack(">I", zlib.crc32(chunk))
    (tmp_path / "a.png").write_bytes(content[:33] + chunk + content[33:])
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), COLOUR)


def test_a_tiff_has_the_range_of_its_highest_sample_value(tmp_path):
    PIL.Image.fromarray(with_white(4095)[..., 0]).save(tmp_path / "a.tif", tiffinfo={281: 4095})
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif")[..., 0], GREY)


@pytest.mark.parametrize("pixels", [COLOUR, GREY[..., None]])
def test_a_float_tiff_is_read_or_named(pixels, tmp_path):
    for name, scale in (("unit.tif", 255), ("bytes.tif", 1)):
        cv2.imwrite(str(tmp_path / name), pixels[..., ::-1] / np.float32(scale), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    wanted = np.broadcast_to(pixels, COLOUR.shape)
    np.testing.assert_array_equal(read_image(tmp_path / "unit.tif"), wanted)
    np.testing.assert_array_equal(read_image(tmp_path / "bytes.tif", bits=8), wanted)
    with pytest.raises(InputError, match="float TIFF"):
        read_image(tmp_path / "bytes.tif")


def test_no_frame_is_skipped_for_its_format(tmp_path):
    for number, suffix in enumerate(["png", "jfif", "JPE", "png"]):
        PIL.Image.new("L", (8, 8), number).save(tmp_path / f"{number}.{suffix}", "PNG" if suffix == "png" else "JPEG")
    for name in ("0.json", "notes.txt", "3.HEIC"):  # the last has been converted
        (tmp_path / name).write_text("other")
    assert open_dataset(f"frames:{tmp_path}").names == ["0", "1", "2"]
    (tmp_path / "3.png").unlink()
    for read in (lambda: open_dataset(f"frames:{tmp_path}"), lambda: read_image(tmp_path / "3.HEIC")):
        with pytest.raises(InputError, match=r"3\.HEIC is in the HEIC format"):
            read()


@pytest.mark.parametrize(
    "names",
    [
        "0.05 0.1 0.15",
        "t0.9s t0.95s t1.0s t1.05s t1.1s",
        "0.1 0.15 0.2 0.25",
        "0.5 0.75 1 1.25",
        "0.03333333333333333 0.06666666666666667 0.1 0.13333333333333333",
        "17.950000000 18.0 18.50000000 18.100000000",
        "17.966666671 18.12 18.33333339 18.66666672 18.100000003",
        "1.8 1.9 1.10 1.11",
        "1403636579763555584 1403636579813555456 1403636579863555584",
        "0 10 20 30",
        "1_f3a 2_07b 3_c11",
        "2020-12-31_23.59.59 2021-01-01_00.00.00 2021-01-01_00.00.01",
    ],
)
def test_frames_come_in_the_order_of_time(names, tmp_path, caplog):
    assert named(tmp_path, names.split()) == [[index, index + 1] for index in range(len(names.split()) - 1)]
    assert not caplog.text


@pytest.mark.parametrize("names", ["0001 0002 0003 0050 0051", "0.1 0.2 0.3 0.5 0.6", "100 133 167 233 266"])
def test_no_pair_spans_a_gap(names, tmp_path, caplog):
    assert named(tmp_path, names := names.split()) == [[0, 1], [1, 2], [3, 4]]
    assert f"{names[2]}.png to {names[3]}.png" in caplog.text


@pytest.mark.parametrize(("names", "pair"), [("2 3 50", "3.png with 50.png"), ("0_1 0_2 1_1", "with 1_1.png")])
def test_a_doubtful_pair_is_named(names, pair, tmp_path, caplog):
    assert named(tmp_path, names.split()) == [[0, 1], [1, 2]]
    assert pair in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("1 1_depth 2 2_depth", "one sequence"),
        ("left_1 left_2 right_3 right_4", "one sequence"),
        ("1 2 3 preview", "one sequence"),
        ("1 01 2", "one sequence"),
        ("0.1 0.13 0.2 0.7", "decimals"),
    ],
)
def test_names_without_one_order_are_refused(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        named(tmp_path, names.split())


def test_a_pattern_chooses_one_sequence(tmp_path):
    for level, name in enumerate(["1", "2", "1_depth", "2_depth"]):
        write_frame(tmp_path / f"{name}.png", level)
    assert levels(open_dataset(f"frames:{tmp_path}/*[0-9].png")) == [[0, 1]]

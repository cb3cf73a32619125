import struct
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest

from jaxflow import InputError
from jaxflow.data import read_flow, read_image, write_flow

GREY = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)
COLOUR = np.dstack([GREY, 255 - GREY, GREY // 2])


@pytest.mark.parametrize("name", ["rgba.png", "palette.png", "UPPER.PNG", "rgb.ppm", "deep.png", "ünï code.png"])
def test_every_form_of_an_image_reads_as_its_8_bit_rgb(name, tmp_path):
    picture = PIL.Image.fromarray(COLOUR)
    if name == "deep.png":
        cv2.imwrite(str(tmp_path / name), COLOUR[..., ::-1].astype(np.uint16) * 257)
    elif name == "palette.png":
        indexed = PIL.Image.fromarray(GREY)
        indexed.putpalette([value for level in range(256) for value in (level, 255 - level, level // 2)])
        indexed.save(tmp_path / name)
    else:
        picture.convert("RGBA" if name == "rgba.png" else "RGB").save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), COLOUR)


@pytest.mark.parametrize("grey", [GREY, GREY.astype(np.uint16) * 257])
def test_grey_is_repeated(grey, tmp_path):
    cv2.imwrite(str(tmp_path / "grey.png"), grey)
    np.testing.assert_array_equal(read_image(tmp_path / "grey.png"), np.dstack([GREY] * 3))


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.ppm"])
@pytest.mark.parametrize("share", [0, 0.02, 0.8])
def test_a_cut_image_is_refused(name, share, tmp_path):
    content = cv2.imencode(name[3:], COLOUR)[1].tobytes()
    (tmp_path / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError, match=name):
        read_image(tmp_path / name)


@pytest.mark.parametrize("side", [9000, 30000])
def test_a_header_that_claims_a_huge_image_is_refused(side, tmp_path):
    content = bytearray(cv2.imencode(".png", COLOUR)[1])
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match="67108864 pixels"):
        read_image(tmp_path / "huge.png")


def test_kitti_flow_is_decoded_and_masked(tmp_path):
    cv2.imwrite(str(tmp_path / "flow.png"), np.array([[[1, 32768 - 64, 32768 + 96], [0, 9, 9]]], np.uint16))
    flow, valid = read_flow(tmp_path / "flow.png")
    assert (flow.tolist(), valid.tolist()) == ([[[1.5, -1], [0, 0]]], [[True, False]])


def test_unknown_markers_in_flo_are_masked(tmp_path):
    cv2.writeOpticalFlow(str(tmp_path / "flow.flo"), np.array([[[1, 2], [1.6666668e9, 0], [np.nan, 0]]], np.float32))
    flow, valid = read_flow(tmp_path / "flow.flo")
    assert (flow.tolist(), valid.tolist()) == ([[[1, 2], [0, 0], [0, 0]]], [[True, False, False]])


@pytest.mark.parametrize(("name", "tolerance"), [("flow.flo", 0), ("flow.png", 1 / 128)])
def test_written_flow_reads_back(name, tolerance, tmp_path):
    flow = np.random.default_rng(0).uniform(-500, 500, (5, 7, 2)).astype(np.float32)
    write_flow(tmp_path / name, flow)
    np.testing.assert_allclose(read_flow(tmp_path / name).flow, flow, atol=tolerance, rtol=0)


def test_flow_beyond_kittis_range_is_not_wrapped_round(tmp_path):
    with pytest.raises(InputError, match="cannot hold 600 px"):
        write_flow(tmp_path / "flow.png", np.full((2, 2, 2), -600.0))
    assert not list(tmp_path.iterdir())


def test_a_cut_flo_is_refused(tmp_path):
    (tmp_path / "cut.flo").write_bytes(b"PIEH" + struct.pack("<ii", 10**9, 10**9) + bytes(16))
    with pytest.raises(InputError, match=r"cut\.flo is not a whole"):
        read_flow(tmp_path / "cut.flo")


def test_kitti_flow_with_reversed_channels_is_refused(tmp_path):
    write_flow(tmp_path / "flow.png", np.ones((4, 5, 2)))
    cv2.imwrite(str(tmp_path / "flow.png"), cv2.imread(str(tmp_path / "flow.png"), cv2.IMREAD_UNCHANGED)[..., ::-1])
    with pytest.raises(InputError, match=r"third channel holds 0 or 1\.\nIts channels are reversed"):
        read_flow(tmp_path / "flow.png")


@pytest.mark.parametrize("layout", [lambda x: x, lambda x: x[None], lambda x: x.transpose(2, 0, 1)[None]])
def test_flow_is_read_from_numpys_files(layout, tmp_path):
    flow = np.random.default_rng(0).normal(size=(5, 7, 2)).astype(np.float32)
    np.save(tmp_path / "a.npy", layout(flow).astype(float))
    np.savez(tmp_path / "alone.npz", layout(flow))
    np.savez_compressed(tmp_path / "named.npz", time=np.zeros(3), flow=layout(flow))
    for name in ("a.npy", "alone.npz", "named.npz"):
        np.testing.assert_array_equal(read_flow(tmp_path / name).flow, flow, strict=True)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"u": GREY, "v": GREY}, "none is called 'flow'"), ({"flow": COLOUR}, "2 channels"), ({"flow": "a"}, "numbers")],
)
def test_arrays_that_are_no_flow_are_refused(arrays, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_flow(tmp_path / "a.npz")

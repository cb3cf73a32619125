import functools
import hashlib
import inspect
import io
import pathlib
import types

import jax
import jax.numpy as jnp
import numpy as np
import pooch
import pytest
from PIL import Image

from jaxflow.errors import InputError
from jaxflow.threats.corruptions import CORRUPTIONS, photographs
from jaxflow.threats.corruptions.blur import scattering

NOISES = ["gaussian_noise", "shot_noise", "impulse_noise"]
SHARED = ["glass_blur", "motion_blur", "frost", "fog", "elastic_transform"]
RANDOM = [*NOISES, *SHARED, "snow"]
KEY = jax.random.key(0)


def generated(height=46, width=71):
    """A ramp, a chessboard and rings, with a black and a white corner."""
    y, x = np.indices((height, width))
    image = np.stack([255 * x // (width - 1), 40 + 170 * ((x // 9 + y // 7) % 2), (x * x + 3 * y * y) % 256], -1)
    image[: height // 4, : width // 4], image[-height // 4 :, -width // 4 :] = 0, 255
    return image.astype(np.uint8)


def still(count=2, height=46, width=71):
    return jnp.asarray(np.stack([generated(height, width)] * count) / np.float32(255))


def levels(name, frames, key=KEY, **options):
    return np.rint(255 * np.asarray(CORRUPTIONS[name](None, frames, key, **options)[0]))


@functools.cache
def stand_ins():
    """Files in place of the photographs: larger than the frame, smaller, and smaller on one side."""
    files = {}
    for name, size in zip(photographs.SHA256, [(90, 120), (30, 100), (60, 40), (20, 25), (50, 80)], strict=True):
        Image.fromarray(generated(*size)[::-1, :, ::-1]).save(file := io.BytesIO(), "PNG")
        files[name] = file.getvalue()
    return files


class Server:
    """Takes the place of pooch's downloader."""

    def __init__(self):
        self.files, self.asked, self.error = dict(stand_ins()), [], None

    def __call__(self, url, path, _):
        self.asked.append(url)
        if self.error:
            raise self.error
        pathlib.Path(path).write_bytes(self.files[url.rpartition("/")[2]])


@pytest.fixture(autouse=True)
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(pooch, "HTTPDownloader", lambda: server)
    monkeypatch.setattr(photographs, "SHA256", {k: hashlib.sha256(v).hexdigest() for k, v in server.files.items()})
    return server


def test_the_names_and_the_signature_are_those_documented():
    assert " ".join(CORRUPTIONS) == (
        "gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur snow frost fog "
        "brightness contrast elastic_transform pixelate jpeg_compression"
    )
    for name, threat in CORRUPTIONS.items():
        assert threat.__name__ == name and len(threat.__doc__.splitlines()) == 1
        assert list(inspect.signature(threat).parameters) == ["pipeline", "frames", "key", "severity", "independent"]
        assert threat.__kwdefaults__ == {"severity": 3, "independent": False}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_every_severity_agrees_with_the_imagecorruptions_package(name):
    """The file holds every 5th row and 7th column of version 1.1.2's results, and their means and deviations.

    The last two leave out the last column. The package had the image `generated()`, the stand-ins for frost, and
    NumPy's global seed set to `[*jax.random.bits(KEY, (2,)), 1]`, so that it drew the numbers of the first frame.
    """
    with np.load(pathlib.Path(__file__).parents[1] / "parity" / "corruptions.npz") as file:
        pixels, moments = file[f"{name}.pixels"], file[f"{name}.moments"]
    for severity in range(1, 6):
        found = levels(name, still(), severity=severity, independent=True)[0]
        error = np.abs(found[::5, ::7] - pixels[severity - 1])
        if (name, severity) == ("zoom_blur", 5):
            error = error[:, :-1]  # In one of the package's zooms, a rounding error blackens the last column.
        assert error.max() <= (2 if name == "glass_blur" else 1) and error.mean() < 0.25
        found = found[:, :-1]
        np.testing.assert_allclose([found.mean((0, 1)), found.std((0, 1))], moments[severity - 1], atol=0.4)


@pytest.mark.parametrize("distance", [1, 2, 3, 4])
def test_scattering_is_the_loop_over_pixels(distance):
    height, width, rng = 19, 26, np.random.RandomState(0)
    expected = np.arange(height * width).reshape(height, width)
    for y in range(height - distance, distance, -1):
        for x in range(width - distance, distance, -1):
            across, down = rng.randint(-distance, distance, 2)
            expected[y, x] = expected[y + down, x + across]
    np.testing.assert_array_equal(scattering((height, width), distance, np.random.RandomState(0)), expected.ravel())


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize("shape", [(2, 8, 8), (3, 33, 9), (2, 8, 130)])
def test_frames_of_any_size_come_back_on_the_8_bit_grid(name, shape):
    frames = np.random.default_rng(0).random((*shape, 3), np.float32)
    frames[0] = 0
    for severity in (1, 5):
        result, visible = map(np.asarray, CORRUPTIONS[name](None, jnp.asarray(frames), KEY, severity=severity))
        assert result.shape == frames.shape and result.dtype == np.float32
        assert np.isin(result, np.arange(256, dtype=np.float32) / 255).all()
        assert visible.shape == shape[1:] and visible.dtype == bool and visible.all()


@pytest.mark.parametrize("name", ["motion_blur", "zoom_blur", "glass_blur", "contrast", "elastic_transform"])
def test_a_small_flat_frame_keeps_its_level(name):
    assert (levels(name, jnp.full((2, 8, 8, 3), 200 / 255), severity=5) == 200).all()


@pytest.mark.parametrize("name", ["shot_noise", "frost", "jpeg_compression"])  # all 15 have the same wrapper
def test_jit_and_vmap_give_the_eager_result(name):
    threat, keys = functools.partial(CORRUPTIONS[name], None), jax.random.split(KEY)
    batch = jnp.stack([still(), 1 - still()])
    results, visible = jax.jit(jax.vmap(threat))(batch, keys)
    np.testing.assert_array_equal(results, [threat(frames, key)[0] for frames, key in zip(batch, keys, strict=True)])
    assert visible.shape == (2, 46, 71)
    assert [(x.shape, x.dtype) for x in jax.eval_shape(threat, still(), KEY)] == [
        ((2, 46, 71, 3), np.float32),
        ((46, 71), bool),
    ]


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_frames_share_the_draws_that_a_camera_would(name):
    def distinct(*images):
        return len({image.tobytes() for image in images})

    assert distinct(*levels(name, still(3))) == (3 if name in [*NOISES, "snow"] else 1)
    assert distinct(*levels(name, still(3), independent=True)) == (3 if name in RANDOM else 1)
    assert distinct(levels(name, still()), levels(name, still(), jax.random.key(1))) == (2 if name in RANDOM else 1)


def test_snow_keeps_its_angle():
    def slants(seed, independent):
        layers = levels("snow", jnp.zeros((2, 96, 96, 3)), jax.random.key(seed), independent=independent)[..., 0]
        down, across = np.gradient(layers, axis=(1, 2))
        return np.degrees(np.arctan2(2 * (down * across).sum((1, 2)), (across**2 - down**2).sum((1, 2)))) / 2

    assert max(np.ptp(slants(seed, False)) for seed in range(6)) < 8
    assert max(np.ptp(slants(seed, True)) for seed in range(6)) > 25


@pytest.mark.parametrize(
    ("options", "message"),
    [({"severity": x}, "severity of frost must be a whole number from 1 to 5") for x in (0, 6, 2.5, "3", True, None)]
    + [({"independent": x}, "`independent` of frost must be True or False") for x in (1, "false", None)],
)
def test_bad_options_are_refused_before_any_work(options, message, server):
    threat = functools.partial(CORRUPTIONS["frost"], None, **options)
    for call in (threat, functools.partial(jax.eval_shape, threat)):
        with pytest.raises(InputError, match=message):
            call(still(), KEY)
    assert not server.asked


@pytest.mark.parametrize("severity", [2.0, np.int64(2)])
def test_a_whole_number_of_another_type_is_a_severity(severity):
    np.testing.assert_array_equal(levels("fog", still(), severity=severity), levels("fog", still(), severity=2))


def test_frost_downloads_each_photograph_once(server, cache):
    np.testing.assert_array_equal(levels("frost", still()), levels("frost", still()))
    assert server.asked == [photographs.ADDRESS + name for name in server.files]
    assert {path.name: path.read_bytes() for path in (cache / "downloads").iterdir()} == server.files


def not_found():
    error = OSError()  # as the errors of requests are
    error.response = types.SimpleNamespace(status_code=404, reason="Not Found")
    return error


def offline():
    error = OSError("Max retries exceeded")
    error.__cause__ = OSError("Network is unreachable")
    return error


@pytest.mark.parametrize(("error", "cause"), [(not_found(), "404 Not Found"), (offline(), "Network is unreachable")])
def test_a_failed_download_says_why_and_what_to_do_even_under_jit(error, cause, server, cache):
    server.error = error
    with pytest.raises(InputError, match=f"Could not download frost1.png.*{cause}") as caught:
        jax.jit(CORRUPTIONS["frost"])(None, still(), KEY)
    assert photographs.ADDRESS in str(caught.value) and str(cache / "downloads") in str(caught.value)
    for name, content in server.files.items():
        (cache / "downloads" / name).write_bytes(content)
    assert levels("frost", still()).any() and len(server.asked) == 1


def test_a_damaged_download_is_not_kept(server, cache):
    server.files["frost1.png"] = b"<html>"
    with pytest.raises(InputError, match=r"Could not download frost1\.png.*checksum"):
        levels("frost", still())
    assert not list((cache / "downloads").iterdir())


def test_a_wrong_file_from_the_user_is_refused_and_left_alone(cache):
    (cache / "downloads").mkdir(parents=True)
    (path := cache / "downloads" / "frost4.jpg").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"Could not read frost4\.jpg.*checksum"):
        levels("frost", still())
    assert path.read_bytes() == b"mine"

import pathlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

from jaxflow import InputError
from jaxflow.attack import load_patch
from jaxflow.data import read_image

SAVED = pathlib.Path(__file__).with_name("patches")  # VALUES, by torch.save
VALUES = np.linspace(-0.1, 1.1, 3 * 6 * 6).reshape(1, 3, 6, 6)
WANTED = VALUES[0].transpose(1, 2, 0).clip(0, 1)


@pytest.mark.parametrize("name", ["array-zip", "array-legacy", "tensor.pt", "dictionary.pth"])
def test_a_patch_by_torch_save_is_loaded_and_clipped(name):
    np.testing.assert_allclose(load_patch(SAVED / name)[..., :3], WANTED, atol=1e-3)


@pytest.mark.parametrize("values", [VALUES, VALUES[0], VALUES.transpose(0, 2, 3, 1), VALUES[0].transpose(1, 2, 0)])
def test_the_layout_is_told_from_the_shape(values, tmp_path):
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", values)
    for name in ("a.npy", "a.npz"):
        np.testing.assert_allclose(load_patch(tmp_path / name)[..., :3], WANTED, atol=1e-6)


@pytest.mark.parametrize("values", [255 * WANTED, 1.98 * WANTED - 0.99, np.nan * WANTED])
def test_values_on_another_scale_are_not_clipped(values, tmp_path):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match=r"outside \[0, 1\]"):
        load_patch(tmp_path / "a.npy")


def test_a_patch_named_as_ranjans_may_overshoot_by_two_steps(tmp_path):
    with (tmp_path / "patch_epoch_3").open("wb") as file:
        np.save(file, 6 * VALUES - 3)
    wanted = (6 * VALUES[0] - 3).transpose(1, 2, 0).clip(0, 1)
    np.testing.assert_allclose(load_patch(tmp_path / "patch_epoch_3")[..., :3], wanted, atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "channels"), [("a.jpg", 3), ("a.png", 4), ("a.webp", 3), ("a.tif", 3)])
def test_a_patch_is_turned_as_its_exif_says(name, channels, orientation, tmp_path):
    picture = PIL.Image.fromarray(np.random.default_rng(0).integers(1, 256, (16, 16, channels), np.uint8))
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = orientation
    picture.save(tmp_path / name, exif=exif)
    wanted = np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(tmp_path / name)))
    np.testing.assert_allclose(load_patch(tmp_path / name)[..., :channels], wanted / 255, atol=0.02)
    np.testing.assert_allclose(read_image(tmp_path / name) / 255, wanted[..., :3] / 255, atol=0.02)

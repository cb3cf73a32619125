import json
import re

import cv2
import numpy as np
import PIL.Image
import pytest

from jaxflow import load_results
from jaxflow.attack import load_patch, random_patch, save_patch
from jaxflow.cli.main import main
from tests.cli.test_commands import jaxflow, results
from tests.data.test_datasets import write_video
from tests.test_docs import snippets

OWN = """
import jax, jax.numpy as jnp, numpy as np
from flax import nnx

def identity(image): return image
def noisy(image, key): return image + 0.02 * jax.random.normal(key, image.shape)
def as_bytes(image): return (255 * np.asarray(image)).astype(np.uint8)
def bright(image): return 255 * np.asarray(image)
def shrinking(image): return image[::2]
def crashing(image): raise KeyError("weights")
def not_finite(image): return image * jnp.nan
def looping(image): return jax.lax.while_loop(lambda x: x.max() > 2, lambda x: x / 2, image)
def one_score(image): return image
one_score.scores = lambda image: image.mean()
def no_factory(): return 3
def branching(image): return jnp.sqrt(image) if image.mean() < 0.9 else image
def tiled(image): return (image.reshape(2, 40, 2, 40, 3) ** 2).reshape(image.shape)
def one_size(frames): return toy()(frames) + jnp.zeros((80, 80, 2))

def toy():
    "A network in which every pixel's flow depends on all the others."
    return lambda f: 0 * f[0, ..., :2] + 200 * (f[0, ..., :2] - f[1, ..., 1:]).mean((0, 1))[None, None]

class Tinting(nnx.Module):
    def __init__(self): self.gain = nnx.Param(jnp.full((1, 1, 3), 0.5))
    def __call__(self, image): return self.gain[...] * image

def channels_first(frames): return jnp.zeros((2, *frames.shape[1:3]))
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "mine.py"
    path.write_text(OWN)
    return path


def test_the_numpy_defense_of_the_manual_is_audited(tmp_path, capsys):
    (tmp_path / "my_defense.py").write_text(snippets("extending.md")[0])
    fields = {"defense": f"{tmp_path}/my_defense.py:blur", "eval_data": "procedural:1,8", "budget": 400}
    assert jaxflow("audit", tmp_path, **fields) == 0
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    table = load_results(tmp_path).table
    means = table.groupby(["patch", "defense"], sort=False)[["quality_epe", "attacked_scene_epe"]].mean()
    assert list(means.loc["direct", "quality_epe"]) == pytest.approx(list(verdict["clean_epe"].values()))
    undefended, defended = means.loc["direct, continued", "attacked_scene_epe"]
    assert defended < undefended and "straight through" not in set(table["patch"])  # NumPy's gradient is that already
    capsys.readouterr()
    assert main(["report", f"--workdir={tmp_path}"]) == 0
    assert f"blur: {verdict['verdict']}. The clean error is" in capsys.readouterr().out
    assert all((tmp_path / f"figures/{name}.pdf").exists() for name in ("damage", "detection", "panel"))


def test_a_network_of_ones_own_is_attacked_through_a_random_defense(own, tmp_path):
    fields = {"network": f"{own}:toy", "defense": f"{own}:noisy"}
    assert jaxflow("attack", tmp_path, learning_rate=1, draws=2, distance="epe", steps=8, **fields) == 0
    assert jaxflow("evaluate", tmp_path, patch=f"{tmp_path},random", **fields) == 0
    trained, _, random, _ = (float(row["robustness_epe"]) for row in results(tmp_path))
    assert trained > 3 * random


def test_code_that_takes_one_size_only_runs_at_it_with_its_own_gradient(own, tmp_path):
    fields = {"network": f"{own}:one_size", "defense": f"{own}:tiled", "size": "80x80", "distance": "epe"}
    for name, box in (("moving", "tanh"), ("stuck", "clip")):  # the square has no slope at black, where clip starts
        assert jaxflow("attack", tmp_path / name, box=box, position="9x9", **fields) == 0
    assert load_patch(tmp_path / "moving/patch.png")[..., :3].std() > 0.01
    assert not load_patch(tmp_path / "stuck/patch.png")[..., :3].any()


@pytest.mark.parametrize(
    ("field", "name", "message"),
    [
        ("defense", "as_bytes", r"returned uint8\[64, 64, 3\], not floats"),
        ("defense", "bright", r"returns values from .* must take and return \[0, 1\]"),
        ("defense", "shrinking", r"into float32\[32, 64, 3\]"),
        ("defense", "crashing", "KeyError: 'weights'"),
        ("defense", "not_finite", "NaN"),
        ("defense", "looping", "The gradient of .* failed"),
        ("defense", "branching", r"must work under jax.jit\. .*TracerBoolConversionError"),
        ("network", "one_size", "at size 64x64 failed"),
        ("defense", "one_score", r"The scores of .* have shape \[\]"),
        ("defense", "no_factory", "must return a function"),
        ("defense", "identiti", "Did you mean 'identity'"),
        ("network", "channels_first", r"must return floats \[64, 64, 2\]"),
    ],
)
def test_a_fault_in_ones_own_code_is_found_before_any_training(field, name, message, own, tmp_path, capsys):
    assert jaxflow("attack", tmp_path, **{field: f"{own}:{name}"}) == 1
    error = capsys.readouterr().err.partition("jaxflow: ")[2]
    assert re.search(message, error) and len(error.splitlines()) <= 2, error
    assert not list(tmp_path.iterdir())


def test_a_class_is_a_factory(own, tmp_path):
    assert jaxflow("evaluate", tmp_path, network=f"{own}:toy", defense=f"none,{own}:Tinting") == 0
    bare, _, tinted, _ = (float(row["robustness_epe"]) for row in results(tmp_path))
    assert tinted == pytest.approx(bare / 2, rel=1e-2)


def test_an_edited_defense_is_not_taken_for_the_one_that_was_scored(tmp_path, capsys):
    for factor, status in ((0.5, 0), (0.9, 1)):
        (tmp_path / "dim.py").write_text(f"def dim(image): return {factor} * image")
        assert jaxflow("evaluate", tmp_path, defense=f"{tmp_path}/dim.py:dim") == status
    assert "defense file hash was" in capsys.readouterr().err


def test_an_audit_refuses_to_score_on_its_training_data(tmp_path, capsys):
    assert jaxflow("audit", tmp_path, defense="lgs", eval_data="procedural:0,4") == 1
    assert "must differ" in capsys.readouterr().err


def test_a_print_has_its_size_and_the_patchs_own_colours(tmp_path):
    save_patch(tmp_path / "patch.png", random_patch(20))
    assert main(["print", f"--workdir={tmp_path}", "--config.centimetres=12.7"]) == 0
    with PIL.Image.open(tmp_path / "print_12.7cm.png") as picture:
        assert picture.width / picture.info["dpi"][0] == pytest.approx(5, rel=1e-3)
        dots = np.asarray(picture)
    patch, factor = np.asarray(load_patch(tmp_path / "patch.png")), len(dots) // 20
    wanted = np.round(255 * np.where(patch[..., 3:], patch[..., :3], 1))
    np.testing.assert_array_equal(dots, wanted.repeat(factor, 0).repeat(factor, 1))
    document = (tmp_path / "print_12.7cm.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 360 360 ]" in document and f"/Width {len(dots)}".encode() in document
    assert b"DCTDecode" not in document
    assert main(["print", f"--workdir={tmp_path}", "--config.centimetres=0"]) == 1


def test_the_folder_of_a_sweep_stands_for_its_only_patch(tmp_path, capsys):
    command = ["print", f"--workdir={tmp_path}"]
    assert main(command) == 1 and "holds no patch" in capsys.readouterr().err
    save_patch(tmp_path / "patches/a.png", random_patch(20))
    assert main(command) == 0 and (tmp_path / "print_15cm.pdf").exists()
    save_patch(tmp_path / "patches/b.png", random_patch(20))
    assert main(command) == 1 and f"--config.patch={tmp_path}/patches/a.png" in capsys.readouterr().err


def test_evaluating_a_video_writes_a_clip(tmp_path):
    write_video(tmp_path / "clip.avi", 6)
    assert jaxflow("evaluate", tmp_path, eval_data=f"video:{tmp_path / 'clip.avi'}", clip_pairs=3) == 0
    clip = cv2.VideoCapture(str(tmp_path / "clips/checkerboard_none.mp4"))
    _, frame = clip.read()
    assert (clip.get(cv2.CAP_PROP_FRAME_COUNT), frame.shape) == (3, (128, 128, 3))
    assert frame[:60, :60].max() < 30 and frame[:64, 64:].max() > 100

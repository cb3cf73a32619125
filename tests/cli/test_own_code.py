"""A user's defense or network that is random, or that fails on a later pair."""

import numpy as np
import pytest

from jaxflow import InputError, estimate_flow, evaluate, train_patch
from jaxflow.cli.main import main
from jaxflow.data import Example
from jaxflow.defenses import on_host
from tests.data.test_datasets import write_frame

OWN = """
import cv2, jax.numpy as jnp, numpy as np

def network(frames): return 100 * (frames[1] - frames[0] + frames.mean())[..., :2]

def pointwise(frames): return 100 * (frames[1] - frames[0])[..., :2]

def global_noise(image): return np.asarray(image) + np.random.normal(0, 0.03, image.shape)
def traced_noise(image): return image + np.random.normal(0, 0.03, image.shape)
def fresh_noise(image): return np.asarray(image) + np.random.default_rng().normal(0, 0.03, image.shape)
def rare_noise(image): return np.asarray(image) * (0.5 if np.random.random() < 1e-9 else 1)
def seeded_noise(image): return np.random.seed(0) or global_noise(image)
def noise_on_patches(image): return np.where(image > 0.9, np.random.default_rng().random(image.shape), image)
def given_noise(image, rng): return image + rng.normal(0, 0.03, image.shape)
def optional_noise(image, rng=None): return image + np.random.default_rng(rng).normal(0, 0.03, image.shape)

def late(image): return image[-1, -1, 0] > 0.7

def raising(image):
    if late(np.asarray(image)):
        cv2.blur(image, (0, 0))  # Its message has several lines.
    return image

def host_nan(image): return np.where(late(image), np.nan, image)
def device_nan(image): return jnp.where(late(image), jnp.nan, image)
def host_shape(image): return image[1:] if late(np.asarray(image)) else image

def channels_first(frames): return network(frames).transpose(2, 0, 1)
def halved(frames): return network(frames)[::2, ::2]
def never_finite(frames): return network(frames) * jnp.nan
def late_nan(frames): return jnp.where(late(frames[1]), jnp.nan, network(frames))
def one_size(frames): return network(frames)[:16, :16]
def reshaping(frames): return network(frames).reshape(16, 16, 2)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Only the last pair, c, has a bright frame."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(OWN)
    for name, level in zip("abcd", (60, 70, 80, 200), strict=True):
        write_frame(tmp_path / f"frames/{name}.png", level, (16, 16))


def line_of(text):
    return "own.py, line {})".format(OWN[: OWN.index(text)].count("\n") + 1)


def robustness_to_an_invisible_patch(defense):
    """This network sees no patch beyond its pixels."""
    results = evaluate("own.py:pointwise", "frames:frames", patch_size=4, defense=defense)
    return results.table["robustness_epe"].max()


@pytest.mark.parametrize(
    "name", ["global_noise", "traced_noise", "fresh_noise", "rare_noise", "seeded_noise", "noise_on_patches"]
)
def test_a_defense_with_its_own_random_numbers_is_pointed_to_rng(name):
    with pytest.raises(InputError, match=rf"own.py:{name} draws its own.*\n.*`rng`"):
        robustness_to_an_invisible_patch(f"own.py:{name}")


@pytest.mark.parametrize("name", ["given_noise", "optional_noise"])
def test_noise_from_rng_does_not_count_as_a_patchs_work(name):
    assert robustness_to_an_invisible_patch(f"own.py:{name}") == 0


@pytest.mark.parametrize("command", ["evaluate", "flow", "attack"])
@pytest.mark.parametrize(
    ("name", "cause", "line"),
    [
        ("raising", "OpenCV", "cv2.blur"),
        ("host_nan", "returned NaN", "def host_nan"),
        ("host_shape", "[15, 16, 3]", "def host_shape"),
        ("device_nan", "returned NaN", "def device_nan"),
    ],
)
def test_a_defense_that_fails_late_is_named_with_the_pair_and_its_line(command, name, cause, line, capfd, caplog):
    options = {
        "evaluate": ["--config.eval_data=frames:frames", "--config.patch_size=4"],
        "flow": ["frames"],
        "attack": ["--config.train_data=frames:frames", "--config.patch_size=4", "--config.steps=6"],
    }[command] + ["--config.attack=paper"] * (command == "attack")
    status = main(
        [command, "--workdir=work", "--config.network=own.py:network", f"--config.defense=own.py:{name}", *options]
    )
    log = capfd.readouterr().err
    message = log.rpartition("jaxflow: ")[2]
    assert status == 1 and "Traceback" not in log and len(message.splitlines()) == 2
    assert "on the pair c:" in message and cause in message and line_of(line) in message, message


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("channels_first", r"\[2, 16, 16\]"),
        ("halved", r"\[8, 8, 2\]"),
        ("never_finite", "NaN"),
        ("late_nan", "pair c.*NaN"),
    ],
)
def test_a_wrong_flow_is_not_written(name, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        estimate_flow("frames", workdir="work", network=f"own.py:{name}")
    assert not (tmp_path / "work/flow/c.flo").exists()


@pytest.mark.parametrize("name", ["one_size", "reshaping"])
def test_a_network_that_fails_on_a_later_size_is_named_with_its_line(name):
    examples = [Example(name, np.zeros((2, side, side, 3), np.uint8), None) for name, side in (("a", 16), ("b", 24))]
    for call in (lambda **given: evaluate(patch_size=4, **given), lambda **given: estimate_flow(workdir="w", **given)):
        with pytest.raises(InputError) as refusal:
            call(network=f"own.py:{name}", eval_data=examples)
        assert line_of(f"def {name}") in str(refusal.value)


def test_a_random_network_is_refused():
    def network(frames):
        return on_host(lambda frames: frames + np.random.default_rng().random())(frames)[0, ..., :2]

    with pytest.raises(InputError, match="different flows for the same frames"):
        train_patch(network, "frames:frames", patch_size=4)

"""The oracle and Jedi."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow.defenses import jedi, jedi_mask, oracle
from jaxflow.progress import silent
from tests.study.test_controls import audit_of_toy, toy, toy_scenes

SCENE = np.broadcast_to(np.linspace(0.2, 0.4, 90, dtype=np.float32)[None, :, None], (70, 90, 3))
INSIDE = np.pad(np.ones((30, 30), bool), ((20, 20), (40, 20)))
ATTACKED = np.where(INSIDE[..., None], np.random.default_rng(0).random(SCENE.shape, np.float32), SCENE)


@pytest.mark.parametrize(("fill", "wanted"), [("black", 0), ("mean", SCENE[~INSIDE].mean()), ("telea", SCENE[INSIDE])])
def test_the_oracle_fills_the_whole_patch_and_nothing_else(fill, wanted):
    attacked = jnp.asarray(ATTACKED).at[30, 50].set(SCENE[30, 50])
    filled, pull_back = jax.vjp(lambda image: oracle(image, jnp.asarray(SCENE), fill=fill), attacked)
    np.testing.assert_array_equal(filled[~INSIDE], SCENE[~INSIDE])
    np.testing.assert_allclose(filled[INSIDE], wanted, atol=0.04 if fill == "telea" else 1e-6)
    assert not pull_back(jnp.ones_like(filled))[0][INSIDE].any()


def test_the_oracle_finds_no_patch_in_noise():
    noisy = jnp.asarray(SCENE + 0.01)
    np.testing.assert_array_equal(oracle(noisy, jnp.asarray(SCENE), fill="black"), noisy)


def test_no_attack_gets_past_the_oracle():
    assert audit_of_toy("oracle(fill='mean')").verdict == "helps"
    options = {"defense": "none,oracle", "patch_size": 8, "callback": silent}
    table = jaxflow.evaluate(toy, toy_scenes(0, 2), threats=["worst_patch(gradients=30)"], **options).table
    bare, defended = table.groupby("defense")["attacked_scene_epe"].mean()
    assert bare > 10 and defended < 1


def test_jedi_removes_noise_and_misses_a_patch_of_few_grey_levels():
    mask = np.asarray(jedi_mask(jnp.asarray(ATTACKED)))
    assert mask[26:44, 46:64].all() and mask[~INSIDE].mean() < 0.1
    assert np.abs(jedi(jnp.asarray(ATTACKED)) - SCENE)[mask].mean() < np.abs(ATTACKED - SCENE)[mask].mean() / 2
    assert not jedi_mask(jnp.asarray(np.where(INSIDE[..., None], ATTACKED.round(), SCENE))).any()


@pytest.mark.parametrize("size", [(61, 83), (45, 1001)])
def test_jedis_mask_is_that_of_painting_its_windows_one_by_one(size):
    generator, (h, w) = np.random.default_rng(1), size
    busy = generator.random((h // 12, w // 12)) < 0.25
    grey = np.where(cv2.resize(np.float32(busy), (w, h)) > 0.4, generator.integers(0, 256, size), 90).astype(np.uint8)
    sides, flagged = (8, 12, 16) if w <= 800 else (12, 18, 24), np.zeros(size, bool)
    measured = [(5.32, 0.32, 2.75, 1.16), (6.06, 0.34, 3.19, 1.13), (6.47, 0.35, 3.47, 1.07)]
    for side, (patch, patch_spread, clean, clean_spread) in zip(sides, measured, strict=True):
        padded = np.pad(grey, side // 2, "symmetric")
        painted, entropies = np.full(padded.shape, np.nan), []
        for y, x in np.ndindex(-(-h // (side // 2)), -(-w // (side // 2))):
            window = np.s_[y * side // 2 : y * side // 2 + side + 1, x * side // 2 : x * side // 2 + side + 1]
            shares = np.unique(padded[window], return_counts=True)[1] / (side + 1) ** 2
            entropies.append(-np.sum(shares * np.log2(shares)))
            painted[window] = entropies[-1]
        top, left = (int(np.ceil((np.isfinite(painted).any(1 - a).sum() - size[a]) / 2)) - 1 for a in (0, 1))
        limit = patch + patch_spread * (1.5 - 2 * (patch - clean) / patch + (np.mean(entropies) - clean) / clean_spread)
        flagged |= painted[top : top + h, left : left + w] > limit
    _, labels = cv2.connectedComponents(flagged.astype(np.uint8))
    wanted = flagged & (np.bincount(labels.ravel())[labels] >= 0.005 * h * w)
    assert wanted.any() and not wanted.all()
    np.testing.assert_array_equal(jedi_mask(jnp.asarray(grey[..., None].repeat(3, -1) / np.float32(255))), wanted)

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow import InputError, Pipeline
from jaxflow.attack import Attack, Physical, Placement, Setting, checkerboard, random_patch
from jaxflow.data import open_dataset
from jaxflow.evaluation import evaluate
from jaxflow.runs import train_patches
from jaxflow.threats.physical import motion_of, nearest_printable, overlays_in_time, unprintability
from tests.threats.test_patch import place

KEYS = jax.random.split(jax.random.key(0), 100)


def overlays(patch, **bounds):
    placement = Placement((5, 5), coarse=False, physical=Physical(**bounds))
    return np.asarray(jax.vmap(lambda key: place(placement, key, patch, (40, 40)))(KEYS))


def test_a_tilted_patch_is_a_trapezoid_within_the_upright_one():
    alpha = overlays(jnp.ones((30, 30, 4)), max_tilt=60)[..., 3]
    assert alpha[:, :4].max() == alpha[:, 36:].max() == alpha[:, :, :4].max() == alpha[:, :, 36:].max() == 0
    assert alpha.sum((1, 2)).min() < 0.35 * 900 and alpha.sum((1, 2)).max() > 0.85 * 900
    assert np.abs(alpha[:, :, 15].sum(1) - alpha[:, :, 24].sum(1)).max() > 1


def test_light_and_blur_take_contrast():
    def contrasts(**bounds):
        return np.ptp(overlays(checkerboard(30), **bounds)[:, 15:25, 15:25, 0], axis=(1, 2))

    assert contrasts().min() == 1
    assert 0.5 * (5 / 6) ** 2 < contrasts(max_lighting=0.5).min() < 0.55
    assert contrasts(max_blur=1).min() < 0.01 and contrasts(max_blur=1).max() > 0.99


def test_a_moving_patch_follows_the_flow_beneath_it_and_noise_differs_between_frames():
    overlay = jnp.zeros((40, 40, 4)).at[5:15, 5:15].set(random_patch(10))
    flow = jnp.zeros((40, 40, 2)).at[:20, :20].set(jnp.array([[[3.0, -2.0]]]))
    motion = motion_of(Physical(moving=True), overlay, flow)
    past, now, future = overlays_in_time(Physical(moving=True), KEYS[0], overlay, motion, 3)
    np.testing.assert_allclose(motion, [3, -2], atol=1e-5)
    np.testing.assert_allclose(
        [past, now, future], [np.roll(overlay, (-2 * t, 3 * t), (0, 1)) for t in (-1, 0, 1)], atol=1e-4
    )
    first, second = overlays_in_time(Physical(max_noise=0.1), KEYS[0], overlay, jnp.zeros(2), 2)
    assert 0 < np.abs(first - second)[7:13, 7:13, :3].mean() < 0.15 and (first[..., 3] == second[..., 3]).all()


def test_the_ground_truth_under_a_moving_patch_is_its_motion():
    scenes = open_dataset("procedural:0,1", size=(32, 32))
    steady, whole = Pipeline(lambda frames: 0 * frames[0, ..., :2] + 2), {"whole": jnp.ones((32, 32, 4))}
    errors = [
        evaluate({"": steady}, whole, scenes, placement=Placement((0, 0), physical=Physical(moving=moving))).scores[0]
        for moving in (False, True)
    ]
    assert [score.attacked_epe for score in errors] == pytest.approx([8**0.5, 0], abs=1e-4)


def test_the_printability_penalty_pulls_colours_into_the_gamut():
    assert np.abs(nearest_printable(jnp.array([[[0.0, 1, 0]]])) - jnp.array([[[0, 1, 0]]])).max() > 0.25
    attack = Attack(8, start="random", printability=1.0)
    blind, scenes = Pipeline(lambda frames: 1 + 0 * frames[0, ..., :2]), open_dataset("procedural:0,1", size=(32, 32))
    [run] = train_patches(blind, scenes, attack, settings=[Setting("ifgsm", 0.02, "clip")], steps=20)
    assert unprintability(run.patch) < 0.1 * unprintability(random_patch(8))


def test_an_impossible_bound_is_refused():
    with pytest.raises(InputError, match="max_tilt cannot be 90"):
        Physical(max_tilt=90)

import cv2
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow import Pipeline
from jaxflow.attack import Attack, Setting
from jaxflow.data import open_dataset
from jaxflow.defenses import ilp, lgs
from jaxflow.runs import train_patches

ATTACK = Attack(patch_size=16)


@pytest.fixture(scope="module")
def scenes():
    return open_dataset("procedural:0,5", size=(64, 64))


def global_flow(frames):
    """A toy in which every pixel's flow depends on all the others."""
    return frames[1, ..., :2] - frames[0, ..., 1:] + frames[..., :2].mean((0, 1, 2))[None, None] - 0.4


def test_a_run_is_the_same_alone_and_in_a_population(scenes):
    pipeline = Pipeline(jaxflow.load_network("flownetc_mini"), lgs)
    settings = [Setting("ifgsm", 0.1, "clip"), Setting("sgd", 10, "tanh")]
    together = train_patches(pipeline, scenes, ATTACK, settings=settings, seeds=[3, 4], steps=3)
    [alone] = train_patches(pipeline, scenes, ATTACK, settings=settings[1:], seeds=[4], steps=3)
    assert [(run.seed, run.setting) for run in together] == [(seed, s) for seed in (3, 4) for s in settings]
    np.testing.assert_allclose(together[3].patch, alone.patch, atol=1e-4)
    np.testing.assert_allclose(together[3].losses, alone.losses, atol=1e-5)
    assert np.abs(together[1].patch - alone.patch).max() > 1e-3


def test_the_clean_frames_are_inpainted_once_for_all_settings(scenes, monkeypatch):
    calls, inpaint = [], cv2.inpaint
    monkeypatch.setattr(cv2, "inpaint", lambda *arguments: calls.append(1) or inpaint(*arguments))
    train_patches(Pipeline(global_flow, ilp), scenes, ATTACK, settings=[Setting()] * 3, steps=1)
    assert len(calls) == 2 * (1 + 3)


def test_a_run_that_turns_nan_says_so_and_its_neighbour_goes_on(scenes):
    def fails_on_black(frames):
        return global_flow(frames) * jnp.where((frames.max(-1) == 0).sum() > 100, jnp.nan, 1)

    settings = [Setting(box="clip"), Setting(box="tanh")]
    failed, sound = train_patches(Pipeline(fails_on_black), scenes, ATTACK, settings=settings, steps=4)
    assert "not finite in 4 of 4 steps" in failed.fault
    assert np.isfinite(failed.patch).all()
    assert sound.fault is None and np.isfinite(sound.losses).all()


def test_a_run_without_any_gradient_says_so(scenes):
    [run] = train_patches(Pipeline(lambda frames: 0 * frames[0, ..., :2]), scenes, ATTACK, steps=2)
    assert "never changed" in run.fault
    np.testing.assert_array_equal(run.losses, 0)

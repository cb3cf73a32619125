import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxflow import InputError, Pipeline, threats
from jaxflow.data import GroundTruth, write_flow
from jaxflow.data.dataset import from_examples
from jaxflow.descriptions import Placement
from jaxflow.ops import lbfgs
from jaxflow.threats.goal import Goal
from jaxflow.threats.patterns import random_patch

KEY, SIZE = jax.random.key(0), (16, 24)
FRAMES = jnp.asarray(np.random.default_rng(0).integers(0, 256, (2, *SIZE, 3)) / 255, jnp.float32)
LINF, L2 = ["fgsm", "pgd", "cospgd", "linf"], ["pcfa", "l2"]
PATCHES = {"worst_patch": {"gradients": 20}, "black_box_patch": {"flows": 60}}
# How much each column counts in the toy's flow.
SENSITIVITY = np.where(np.arange(SIZE[1]) >= 16, 10.0, 1.0)[None, :, None].astype(np.float32)


def linear(frames):
    """Each pixel's flow is its own red and green, so the best noise is known."""
    return 10 * (frames[0, ..., :2] + frames[1, ..., :2]) + 1


def far_reaching(frames):
    """The whole flow follows the first frame's mean, in which the right third counts ten times."""
    return jnp.broadcast_to(100 * (frames[0, ..., :2] * SENSITIVITY).mean((0, 1)), (*SIZE, 2))


def damage(pipeline, attacked, visible, frames=FRAMES):
    return float(jnp.linalg.norm(pipeline(attacked) - pipeline(frames), axis=-1)[visible].mean())


def short(name):
    return {} if name == "fgsm" else {"gradients": 12}


@pytest.mark.parametrize("name", LINF + L2)
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(st.floats(1e-3, 0.5), st.booleans(), st.sampled_from([None, "zero", "negated"]), st.integers(0, 99))
def test_noise_keeps_its_bound_and_the_range(name, epsilon, joint, target, seed):
    frames = jnp.clip(jax.random.uniform(jax.random.key(seed), FRAMES.shape, minval=-0.3, maxval=1.3), 0, 1)
    options = {"epsilon": epsilon, "joint": joint, "target": target, **short(name)}
    attacked, visible = threats.THREATS[name](Pipeline(linear), frames, jax.random.key(seed), **options)
    noise = np.asarray(attacked - frames)
    assert (np.abs(noise).max() if name in LINF else np.sqrt(np.mean(noise**2))) <= epsilon + 1e-6
    assert attacked.min() >= 0 and attacked.max() <= 1 and visible.all() and noise.any()
    assert not joint or np.allclose(noise[0], noise[1], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "backward", "most"),
    [
        ("fgsm", {}, 1, 4 / 3),
        ("pgd", {"gradients": 7}, 7, 7 + 2 / 3),
        ("pcfa", {"gradients": 12}, 12, 12 + 1 / 3),
        ("linf", {"gradients": 7}, 6, 7),
        ("l2", {"gradients": 2}, 1, 2),
        ("worst_patch", {"gradients": 31, "patch_size": 4}, 26, 31),
        ("worst_patch", {"gradients": 31, "patch_size": 4, "patch_count": 3}, 24, 31),
        ("worst_patch", {"gradients": 31, "patch_size": 4, "defense": lambda image: image**2}, 21, 31),
        ("black_box_patch", {"flows": 60, "patch_size": 4}, 0, 20),
    ],
)
def test_an_attack_spends_no_more_than_it_says(name, options, backward, most):
    passes, options = [], dict(options)

    @jax.custom_vjp
    def counted(frames):
        jax.debug.callback(lambda: passes.append("forward"))
        return frames

    def pull_back(_, cotangent):
        jax.debug.callback(lambda: passes.append("backward"))
        return (cotangent,)

    counted.defvjp(lambda frames: (frames, None), pull_back)
    pipeline = Pipeline(lambda frames: far_reaching(counted(frames)), options.pop("defense", None))
    threats.THREATS[name](pipeline, FRAMES, KEY, **options)
    jax.effects_barrier()
    assert passes.count("backward") == backward
    assert backward + passes.count("forward") / 3 <= most + 1e-9


@pytest.mark.parametrize("name", LINF)
def test_sign_attacks_reach_the_known_optimum_towards_zero(name):
    frames, pipeline = 0.25 + FRAMES / 2, Pipeline(linear)
    attacked, _ = threats.THREATS[name](pipeline, frames, KEY, target="zero", epsilon=0.02)
    moved = np.asarray(attacked - frames)[..., :2]
    assert np.mean(np.isclose(moved, -0.02, atol=1e-6)) > 0.99


@pytest.mark.parametrize("name", L2)
def test_l2_attacks_reach_the_known_optimum_towards_zero(name):
    frames, pipeline = 0.25 + FRAMES / 2, Pipeline(linear)
    attacked, _ = threats.THREATS[name](pipeline, frames, KEY, target="zero")
    gain = jnp.linalg.norm(pipeline(frames), axis=-1).mean() - jnp.linalg.norm(pipeline(attacked), axis=-1).mean()
    assert gain == pytest.approx(20 * 0.005 * np.sqrt(3), rel=0.05)  # all of the budget along each pixel's flow


def test_pixels_without_ground_truth_are_left_out():
    valid = np.zeros((32, 48), bool)
    valid[:, :24] = True
    truth = GroundTruth(np.zeros((32, 48, 2), np.float32), valid)
    noise = np.asarray(threats.linf(Pipeline(linear), FRAMES, KEY, truth)[0] - FRAMES)
    assert not noise[:, :, 12:].any() and (noise[:, :, :12, :2] > 0).mean() > 0.98
    assert np.asarray(threats.linf(Pipeline(linear), FRAMES, KEY, truth, reference="clean")[0] - FRAMES)[
        :, :, 12:
    ].any()


def test_a_target_may_be_a_file_of_another_size(tmp_path):
    write_flow(tmp_path / "target.flo", np.full((8, 12, 2), [50, -50], np.float32))
    frames = 0.25 + FRAMES / 2
    noise = threats.pgd(Pipeline(linear), frames, KEY, target=str(tmp_path / "target.flo"))[0] - frames
    assert np.allclose(noise[..., 0], 8 / 255, atol=1e-6) and np.allclose(noise[..., 1], -8 / 255, atol=1e-6)


def test_the_best_iterate_is_kept_when_later_steps_overshoot():
    frames = jnp.full_like(FRAMES, 0.5)
    pipeline = Pipeline(lambda frames: frames[0, ..., :2] - 0.5)  # at the target already
    assert (threats.linf(pipeline, frames, KEY, target=np.full((*SIZE, 2), 1e-4))[0] == frames).all()


def test_cospgd_weighs_a_pixel_by_the_cosine_of_the_softmaxes():
    goal = Goal(jnp.zeros((1, 1, 2)), jnp.ones((1, 1), bool), jnp.array(False), jnp.array(True))
    weighted, score = goal(jnp.array([[[30.0, 0.0]]]))
    assert (float(weighted), float(score)) == pytest.approx((-30 * (1 - np.sqrt(0.5)), -30))


def test_lbfgs_takes_the_steps_of_pytorch():
    wanted = [0.0002604, -4.91e-05, 4.54e-05, 1.47e-05]  # from torch.optim.LBFGS, in two calls of four
    scales, x = jnp.arange(1.0, 5.0), jnp.array([2.0, -1.0, 0.5, 3.0])
    history = lbfgs.init(x, 8)
    for _ in range(8):
        change, history = lbfgs.step(history, jax.grad(lambda x: jnp.sum(scales * x**2 + x**4 / 10))(x))
        x += change
    assert np.allclose(x, wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["linf", "l2", "worst_patch"])
def test_a_defense_gains_nothing_by_hiding_its_gradient(name):
    options = {"patch_size": 6} if name == "worst_patch" else {"epsilon": 0.03}
    bare, hidden = Pipeline(far_reaching), Pipeline(far_reaching, lambda image: jnp.round(255 * image) / 255)
    without, behind = (damage(one, *threats.THREATS[name](one, FRAMES, KEY, **options)) for one in (bare, hidden))
    assert behind > 0.85 * without


@pytest.mark.parametrize("name", PATCHES)
@pytest.mark.parametrize("shape", [{}, {"square_patch": True, "patched_frames": "first"}, {"patch_count": 2}])
def test_a_patch_changes_nothing_outside_itself(name, shape):
    options = {key: 2 * value for key, value in PATCHES[name].items()} | shape
    attacked, visible = threats.THREATS[name](Pipeline(far_reaching), FRAMES, KEY, patch_size=6, **options)
    changed, covered = np.asarray(attacked != FRAMES).any(-1), int((~visible).sum())
    assert not changed[:, visible].any() and attacked.min() >= 0 and attacked.max() <= 1
    assert changed[0].sum() == covered and changed[1].any() == ("patched_frames" not in shape)
    assert covered == 36 if "square_patch" in shape else 32 < covered <= 64 if shape else covered == 32


@pytest.mark.parametrize(("name", "budget"), [("worst_patch", {}), ("black_box_patch", {"flows": 300})])
def test_a_patch_finds_the_sensitive_place_and_the_worst_colours(name, budget):
    frames, pipeline = jnp.full_like(FRAMES, 0.5), Pipeline(far_reaching)
    attacked, visible = threats.THREATS[name](pipeline, frames, KEY, patch_size=6, **budget)
    optimum = 100 * 32 * 10 * 0.5 * np.sqrt(2) / (16 * 24)
    assert visible[:, :14].all() and damage(pipeline, attacked, visible, frames) > 0.8 * optimum


def test_a_patch_stays_below_a_detector_that_would_remove_it():
    def guard(image):
        return jnp.where(guard.scores(image).max() > 1, 0.5, image)

    guard.scores = lambda image: jnp.abs(image - 0.5).max(-1) / 0.2
    frames, pipeline = jnp.full_like(FRAMES, 0.5), Pipeline(far_reaching, guard)
    attacked, visible = threats.worst_patch(pipeline, frames, KEY, patch_size=6)
    assert damage(pipeline, attacked, visible, frames) > 0.5 * 100 * 32 * 10 * 0.2 * np.sqrt(2) / (16 * 24)


@pytest.mark.parametrize("name", [*LINF, *L2, *PATCHES])
def test_a_batch_under_jit_and_vmap_does_what_single_calls_do(name):
    options = PATCHES[name] | {"patch_size": 6} if name in PATCHES else {}
    options |= {"gradients": 3} if name == "pcfa" else {}  # Later, its steps grow any rounding error.
    attack, pipeline = functools.partial(threats.THREATS[name], **options), Pipeline(far_reaching)
    pairs, keys = jnp.stack([FRAMES, 1 - FRAMES]), jax.random.split(KEY)
    batch = jax.jit(jax.vmap(attack, (None, 0, 0)))(pipeline, pairs, keys)
    for frames, key, attacked, visible in zip(pairs, keys, *batch, strict=True):
        alone = damage(pipeline, *attack(pipeline, frames, key), frames)
        assert damage(pipeline, attacked, visible, frames) == pytest.approx(alone, rel=0.05)


@pytest.mark.parametrize("name", ["fgsm", "pgd", "linf", "pcfa", "l2"])
def test_universal_noise_works_on_a_pair_that_it_has_not_seen(name):
    pairs = np.random.default_rng(1).integers(60, 200, (6, 2, *SIZE, 3), np.uint8)
    pipeline, frames = Pipeline(linear), 0.25 + FRAMES / 2
    noise = threats.THREATS[name].universal(pipeline, from_examples(list(pairs)), KEY, target="zero", epsilon=0.02)
    assert (jnp.abs(noise).max() if name in LINF else jnp.sqrt(jnp.mean(noise**2))) <= 0.02 + 1e-6
    least = 0.5 if name == "pcfa" else 0.9  # L-BFGS swings about the bound, and is stopped at any point of that.
    assert (pipeline(frames) - pipeline(threats.add_noise(frames, noise)[0])).mean() > least * 20 * 0.02


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pgd", {"epsilon": 8}, "epsilon cannot be 8: give a number from 1e-09 to 1"),
        ("pgd", {"gradients": 2.5}, "gradients cannot be 2.5"),
        ("linf", {"gradients": 1}, "at least 2 gradients"),
        ("l2", {"target": "zeros"}, "The target zeros does not exist"),
        ("l2", {"reference": "gt"}, "Unknown reference 'gt'"),
        ("worst_patch", {"patch_size": 17}, "does not fit into 16×24"),
        ("worst_patch", {"patch_size": 4, "gradients": 9}, "at least 10 gradients"),
        ("black_box_patch", {"patch_size": 4, "patched_frames": "last"}, "Unknown patched_frames"),
    ],
)
def test_bad_parameters_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        threats.THREATS[name](Pipeline(linear), FRAMES, KEY, **options)


def test_a_universal_patch_may_be_square_several_and_in_one_frame():
    frames = jnp.zeros((2, 64, 96, 3))
    placement = Placement(max_angle=0, max_zoom=0, square_patch=True, patch_count=3, patched_frames="second")
    attacked, visible = threats.posed(random_patch(5), placement).apply(frames, KEY)
    assert (~visible).sum() == 3 * 25 and not attacked[0].any()
    assert (attacked[1].any(-1) == ~visible).all()

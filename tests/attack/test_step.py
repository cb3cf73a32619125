import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow import InputError, Pipeline
from jaxflow.attack import Attack, Placement, Setting, checkerboard, random_patch
from jaxflow.attack.cropping import random_crop
from jaxflow.attack.losses import cosine_similarity
from jaxflow.attack.objective import patch_objective
from jaxflow.attack.optimizers import descend, parameters_of, project, rate_at, stack_settings
from jaxflow.attack.step import StepCounter, first_state, prepare, update
from jaxflow.threats import posed
from jaxflow.threats.patch import roughness

SEED = jnp.int32(0)
BLACK = jnp.zeros((1, 2, 16, 16, 3), jnp.uint8)
OPTIMIZERS, _ = stack_settings([Setting()])


def as_arrays(setting):
    return jax.tree.map(lambda values: values[0], stack_settings([setting])[1])


def steps(setting, gradients):
    setting, variables = as_arrays(setting), jnp.zeros(len(gradients[0]))
    moments, threat = tuple(one.init(variables) for one in OPTIMIZERS), posed(checkerboard(4), Placement()).threat
    for gradient in gradients:
        variables, moments = descend(OPTIMIZERS, setting, setting.rate, variables, jnp.array(gradient), moments)
        variables = project(threat, setting, variables)
    return variables


def start(objective, setting):
    return first_state(objective, OPTIMIZERS, as_arrays(setting), SEED)


def patch_of(objective, run):
    return objective.threat.patch(parameters_of(run.setting, run.variables))


@jax.jit
def one_update(objective, run, pixels=BLACK, number=0):
    counter = StepCounter(jnp.int32(0), jnp.int32(1), jnp.int32(number))
    return update(objective, OPTIMIZERS, counter, SEED, prepare(objective, counter, SEED, pixels), run)


def loss_of(pipelines, attack, **keywords):
    objective = patch_objective(pipelines, attack)
    return one_update(objective, start(objective, Setting()), **keywords)[1]


def steady(u, v):
    return Pipeline(lambda frames: 0 * frames[0, ..., :2] + jnp.array([[[u, v]]]))


@pytest.mark.parametrize(
    ("setting", "wanted"),
    [
        (Setting("ifgsm", 0.1, "tanh"), [-0.2, 0.2, 0]),
        (Setting("ifgsm", 0.6, "clip"), [0, 1, 0]),
        (Setting("ifgsm", 70, "tanh"), [-100, 100, 0]),
        (Setting("sgd", 100, "tanh"), [-580, 0.29, 0]),  # 1 + 1.9 steps, with the momentum
        (Setting("adam", 0.1, "tanh"), [-0.2, 0.2, 0]),
        (Setting("pgd", 10, "tanh", max_step=0.5), [-1, 0.02, 0]),
    ],
)
def test_two_updates(setting, wanted):
    np.testing.assert_allclose(steps(setting, [[2.0, -1e-3, 0.0]] * 2), wanted, rtol=1e-4)


@pytest.mark.parametrize(
    ("schedule", "wanted"),
    [("constant", [2, 2, 2, 2]), ("exponential", [2, 0.5, 2**-5, 2**-9]), ("one_cycle", [0.08, 2, 1, 8e-6])],
)
def test_schedules(schedule, wanted):
    setting = as_arrays(Setting(learning_rate=2, schedule=schedule, decay=0.5, warm_up=0.2))
    np.testing.assert_allclose([rate_at(setting, jnp.int32(step), 11) for step in (0, 2, 6, 10)], wanted, rtol=1e-4)


@pytest.mark.parametrize(("box", "level"), [("clip", 0), ("tanh", 0.5)])
def test_a_patch_starts_black_or_grey_unless_it_is_given_a_start(box, level):
    def first(**fields):
        objective = patch_objective([steady(0, 0)], Attack(8, **fields))
        return patch_of(objective, start(objective, Setting(box=box)))

    np.testing.assert_array_equal(first()[..., :3], level)
    np.testing.assert_allclose(first(start="random"), random_patch(8), atol=0.51 / 255)
    square = checkerboard(5).at[..., 3].set(1)
    np.testing.assert_allclose(first(start=square), square, atol=0.51 / 255)


def test_cosine_of_zero_flow_is_zero_with_a_finite_gradient():
    first, second = jnp.array([[[3.0, 4], [0, 0], [1, 0]]]), jnp.array([[[-6.0, -8], [0, 0], [0, 0]]])
    np.testing.assert_allclose(cosine_similarity(first, second), [[-1, 0, 0]], atol=1e-6)
    assert np.isfinite(jax.grad(lambda flow: cosine_similarity(first, flow).sum())(second)).all()


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({}, 1),
        ({"distance": "epe"}, 10),
        ({"distance": "mse", "target": "zero"}, 25),
        ({"distance": "epe", "target": "constant", "target_scale": 3.0}, 1),
        ({"distance": "mse", "target": "random", "target_scale": 3.0}, 25 + 2 * 3),
        ({"distance": "epe", "target": jnp.full((8, 4, 2), jnp.array([0.75, 1.0]))}, 2),  # resized, it is (3, 2)
    ],
)
def test_distances_and_targets(fields, wanted):
    tolerance = 0.1 if fields.get("target_scale") and fields["target"] == "random" else 1e-5
    assert loss_of([steady(3, 4)], Attack(4, **fields)) == pytest.approx(wanted, rel=tolerance)


def test_the_loss_is_the_mean_over_networks_and_over_the_batch():
    attack = Attack(4, distance="epe", target="zero")
    assert loss_of([steady(3, 4), steady(0, 1)], attack) == pytest.approx(3)
    brightness = Pipeline(lambda frames: frames[0, ..., :2] * jnp.array([[[1.0, 0.0]]]))
    pixels = jnp.concatenate([BLACK, BLACK + 255])
    assert loss_of([brightness], Attack(4, distance="epe", target="zero", batch=2), pixels=pixels) == pytest.approx(0.5)


@pytest.mark.parametrize("protocol", ["wacv", "ranjan"])
def test_only_ranjan_counts_the_patch_and_keeps_its_pose_within_a_step(protocol):
    attack = Attack(
        9, Placement(max_zoom=0.3), distance="epe", target="zero", protocol=protocol, crop=None, augment=False
    )
    pixels = jnp.zeros((1, 2, 24, 24, 3), jnp.uint8)
    local = [Pipeline(lambda frames: frames[0, ..., :2])]
    assert (loss_of(local, attack, pixels=pixels) > 1e-3) == (protocol == "ranjan")
    mean = [Pipeline(lambda frames: 0 * frames[0, ..., :2] + frames.mean())]
    first, second = (loss_of(mean, attack, pixels=pixels, number=number) for number in (0, 1))
    assert (first == second) == (protocol == "ranjan")


@pytest.mark.parametrize("augment", [False, True])
def test_a_crop_takes_the_same_window_of_every_frame(augment):
    rows, columns = jnp.indices((20, 40), jnp.float32)
    frames = jnp.stack([jnp.stack([rows, columns, 0 * rows + time], -1) for time in range(2)])
    crops = jax.vmap(lambda key: random_crop(key, frames, (8, 10), augment))(jax.random.split(jax.random.key(0), 200))
    np.testing.assert_array_equal(crops[:, 0, ..., :2], crops[:, 1, ..., :2])
    assert (crops[..., 0].min(), crops[..., 1].max()) == pytest.approx((0, 39), abs=1e-4)
    slopes = np.asarray(crops[:, 0, 4, 5, 1] - crops[:, 0, 4, 4, 1])
    assert (0.4 < np.mean(slopes < 0) < 0.6) == augment
    assert np.abs(slopes).min() == pytest.approx(1 / 1.15 if augment else 1, abs=0.01)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"target": "zero"}, "no direction"), ({"crop": (20, 10)}, "crop does not fit"), ({"distance": "l1"}, "Unknown")],
)
def test_an_attack_that_cannot_work_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        patch_objective([steady(0, 0)], Attack(4, **fields)).check((16, 16))


@pytest.mark.parametrize("order", [1, 2])
def test_roughness_of_an_opaque_checkerboard(order):
    assert roughness(checkerboard(8).at[..., 3].set(1), order) == pytest.approx(order * 6**0.5)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_where_the_flow_ignores_the_patch_only_the_tiny_penalty_moves_it(order):
    # This flow depends on the pixels under the patch alone, and those are not part of the loss.
    pipeline = Pipeline(lambda frames: 1 + frames[0, ..., :2])
    objective = patch_objective([pipeline], Attack(8, Placement((2, 2)), penalty_order=order))
    run = start(objective, Setting("ifgsm", 1e-3, "tanh"))
    stepped, loss = one_update(objective, run)
    assert loss == pytest.approx(1)
    after, before = (roughness(patch_of(objective, one), order) for one in (stepped, run))
    assert (after < before) == bool(order)

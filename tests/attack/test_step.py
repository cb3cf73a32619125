import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow import Pipeline
from jaxflow.attack import Attack, Placement, Setting, checkerboard
from jaxflow.attack.losses import cosine_similarity, roughness
from jaxflow.attack.optimizers import colour_of, descend, initial_moments
from jaxflow.attack.step import Run, run_step


def steps(setting, gradients):
    rule, parameters = setting.rule(), jnp.zeros(len(gradients[0]))
    moments = initial_moments(parameters)
    for gradient in gradients:
        parameters, moments = descend(rule, parameters, jnp.array(gradient), moments)
    return parameters


@pytest.mark.parametrize(
    ("setting", "wanted"),
    [
        (Setting("ifgsm", 0.1, "tanh"), [-0.2, 0.2, 0]),
        (Setting("ifgsm", 0.6, "clip"), [0, 1, 0]),
        (Setting("ifgsm", 70, "tanh"), [-100, 100, 0]),
        (Setting("sgd", 100, "tanh"), [-580, 0.29, 0]),  # 1 + 1.9 steps, with the momentum
        (Setting("adam", 0.1, "tanh"), [-0.2, 0.2, 0]),
    ],
)
def test_two_updates(setting, wanted):
    np.testing.assert_allclose(steps(setting, [[2.0, -1e-3, 0.0]] * 2), wanted, rtol=1e-4)


def test_a_patch_starts_black_when_clipped_and_grey_under_tanh():
    assert [colour_of(Setting(box=box).rule(), jnp.zeros(())) for box in ("clip", "tanh")] == [0, 0.5]


def test_cosine_of_zero_flow_is_zero_with_a_finite_gradient():
    first, second = jnp.array([[[3.0, 4], [0, 0], [1, 0]]]), jnp.array([[[-6.0, -8], [0, 0], [0, 0]]])
    np.testing.assert_allclose(cosine_similarity(first, second), [[-1, 0, 0]], atol=1e-6)
    assert np.isfinite(jax.grad(lambda flow: cosine_similarity(first, flow).sum())(second)).all()


@pytest.mark.parametrize("order", [1, 2])
def test_roughness_of_an_opaque_checkerboard(order):
    assert roughness(checkerboard(8).at[..., 3].set(1), order) == pytest.approx(order * 6**0.5)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_where_the_flow_ignores_the_patch_only_the_tiny_penalty_moves_it(order):
    # This flow depends on the pixels under the patch alone, and those are not part of the loss.
    pipeline = Pipeline(lambda frames: 1 + frames[0, ..., :2])
    attack = Attack(8, Placement((2, 2)), penalty_order=order)
    run = Run.start(Setting("ifgsm", 1e-3, "tanh"), 8)
    stepped, loss = jax.jit(run_step)(pipeline, attack, run, jnp.zeros((2, 16, 16, 3), jnp.uint8), 0, 0)
    assert loss == pytest.approx(1)
    assert (roughness(stepped.patch(), order) < roughness(run.patch(), order)) == bool(order)

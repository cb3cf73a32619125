import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxflow.defenses import bpda, lgs
from jaxflow.defenses.detection import block_votes, normalise
from jaxflow.ops.derivatives import derivative_magnitude


def forward_and_back(function, x, cotangent):
    y, pullback = jax.vjp(function, jnp.array(x))
    return y.tolist(), pullback(jnp.array(cotangent))[0].tolist()


def test_clip_passes_the_whole_gradient_at_both_ends():
    result = forward_and_back(bpda.clip, [-0.5, 0.0, 0.5, 1.0, 1.5], [1.0, 2.0, 3.0, 4.0, 5.0])
    assert result == ([0, 0, 0.5, 1, 1], [0, 2, 3, 4, 0])


@pytest.mark.parametrize(("gain", "wanted"), [([[0.0, 1.0, 4.0]], [[0, 2, 12]]), ([[1.0, 1.0, 1.0]], [[1, 2, 3]])])
def test_block_filter_scales_the_gradient_by_the_votes_or_not_at_all(gain, wanted):
    votes = jnp.array([[0.0, 1.0, 4.0]])
    result = forward_and_back(lambda x: bpda.block_filter(x, votes, jnp.array(gain)), [[0.5] * 3], [[1.0, 2.0, 3.0]])
    assert result == ([[0, 0.5, 0.5]], wanted)


def test_inpainting_blocks_the_gradient_of_filled_pixels():
    def whiten(image):
        return bpda.inpaint(lambda pixels, _: jnp.full_like(pixels, 255), image, jnp.array([[True, False]]))

    result = forward_and_back(whiten, [[[0.25] * 3] * 2], [[[2.0] * 3] * 2])
    assert result == ([[[1] * 3, [0.25] * 3]], [[[0] * 3, [2] * 3]])


def test_votes_count_the_blocks_that_hold_a_pixel():
    votes = block_votes(jnp.ones((8, 8)), 4, 2, 0.5)  # padded by one on each side
    np.testing.assert_array_equal(votes, np.outer(*[[1, 2, 2, 2, 2, 2, 2, 1]] * 2))


@pytest.mark.parametrize("order", [1, 2])
def test_the_normalised_field_agrees_with_finite_differences(order):
    with jax.enable_x64():
        image = jax.random.uniform(jax.random.key(order), (9, 11, 3), jnp.float64)
        check_grads(jax.jit(lambda x: normalise(derivative_magnitude(x, order))), (image,), 1, ["rev"], eps=1e-6)


def test_without_overlap_the_votes_rule_is_the_true_gradient_of_lgs():
    with jax.enable_x64():
        image = jax.random.uniform(jax.random.key(0), (16, 24, 3), jnp.float64).at[:, :12].multiply(0.05)
        check_grads(
            lambda x: lgs(jnp.asarray(x), block_size=8, overlap=0, smoothing=1.5), (image,), 1, ["rev"], eps=1e-6
        )

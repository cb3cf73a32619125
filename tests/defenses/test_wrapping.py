import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow import InputError, Pipeline
from jaxflow.defenses import jpeg, median, on_host

PIXELS = np.random.default_rng(0).integers(0, 6, (12, 14, 3), np.uint8) * np.uint8(50)  # with many ties
IMAGE = jnp.asarray(PIXELS / 255, jnp.float32)


@pytest.mark.parametrize("size", [3, 5])
def test_the_median_is_opencvs_and_passes_each_cotangent_to_one_pixel(size):
    defense = jax.jit(lambda image: median(image, median_size=size))
    np.testing.assert_allclose(defense(IMAGE), cv2.medianBlur(PIXELS, size) / 255, atol=1e-6)
    assert jax.grad(lambda image: defense(image).sum())(IMAGE).sum() == IMAGE.size


def test_jpeg_keeps_colours_and_passes_the_gradient_straight_through():
    red = jnp.zeros((2, 16, 16, 3)).at[..., 0].set(0.8)
    np.testing.assert_allclose(jax.jit(jax.vmap(jpeg))(red), red, atol=0.02)
    assert np.abs(jpeg(IMAGE) - IMAGE).mean() > 0.02
    np.testing.assert_array_equal(jax.grad(lambda image: jnp.sum(IMAGE * jpeg(image)))(IMAGE), IMAGE)


def test_a_random_host_defense_has_the_same_draws_forwards_and_backwards():
    def dim(image, rng):
        image *= rng.uniform()  # in place
        return image

    pipeline = Pipeline(
        lambda frames: frames[0, ..., :2], on_host(dim, lambda _, cotangent, rng: rng.uniform() * cotangent)
    )
    frames = jnp.full((2, 4, 4, 3), 0.5)
    first, again, other = (pipeline.defended(frames, key=jax.random.key(seed)) for seed in (0, 0, 1))
    assert first[1, 0, 0, 0] != first[0, 0, 0, 0] == again[0, 0, 0, 0] != other[0, 0, 0, 0]
    gradient = jax.grad(lambda frames: pipeline.defended(frames, key=jax.random.key(0)).sum())(frames)
    np.testing.assert_allclose(gradient, first / 0.5, rtol=1e-6)
    with pytest.raises(InputError, match="key="):
        pipeline(frames)


def test_straight_through_replaces_any_rule():
    pipeline = Pipeline(lambda frames: frames[0, ..., :2], jnp.round, straight_through=True)
    frames = jnp.stack([IMAGE] * 2)
    np.testing.assert_array_equal(pipeline.defended(frames), jnp.round(frames))
    np.testing.assert_array_equal(jax.grad(lambda frames: pipeline.defended(frames).sum())(frames), 1)

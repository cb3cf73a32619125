import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError
from jaxflow.defenses import ilp, ilp_mask, lgs
from jaxflow.defenses.telea import telea
from tests.reference import expected, relative_error, unit_range

CASES = expected("defenses")


def case(number):
    blocks = {name: int(CASES[f"{number}/{name}"]) for name in ("block_size", "overlap")}
    return unit_range(CASES[f"{number}/image"]), blocks


def weighted_sum(image):
    row, column, channel = np.indices(image.shape)
    return jnp.sum(image * np.cos(0.3 * row + 0.2 * column + channel))


@pytest.mark.parametrize("number", range(5))
class TestAgainstThePapersCode:
    def test_lgs(self, number):
        image, blocks = case(number)
        np.testing.assert_allclose(lgs(image, **blocks), CASES[f"{number}/lgs"], atol=1e-5, rtol=0)

    @pytest.mark.parametrize("rule", ["votes", "identity"])
    def test_lgs_gradient(self, number, rule):
        image, blocks = case(number)
        gradient = jax.jit(jax.grad(lambda x: weighted_sum(lgs(x, **blocks, filter_gradient=rule))))(image)
        assert relative_error(gradient, CASES[f"{number}/lgs_grad_{rule}"]) < 1e-3

    def test_ilp(self, number):
        image, blocks = case(number)
        mask = jax.jit(functools.partial(ilp_mask, **blocks))(image)
        np.testing.assert_array_equal(mask, CASES[f"{number}/ilp_mask"])
        assert np.abs(np.round(255 * np.asarray(ilp(image, **blocks))) - CASES[f"{number}/ilp"]).max() <= 1


@pytest.mark.parametrize("defense", [lgs, ilp])
class TestEveryDefense:
    def test_nested_vmap_of_grad_under_jit_equals_a_loop(self, defense):
        image, _ = case(0)
        batch = jnp.stack([image, image[::-1], image[:, ::-1], 1 - image])
        function = jax.jit(jax.value_and_grad(lambda x: weighted_sum(defense(x))))
        values, gradients = jax.jit(jax.vmap(jax.vmap(function)))(batch.reshape(2, 2, *image.shape))
        for one, value, gradient in zip(batch, values.ravel(), gradients.reshape(batch.shape), strict=True):
            wanted_value, wanted_gradient = function(one)
            assert float(value) == pytest.approx(float(wanted_value), abs=1e-3)
            assert relative_error(gradient, np.asarray(wanted_gradient)) < 1e-4

    @pytest.mark.parametrize("size", [(20, 24), (3, 1)])
    def test_a_flat_image_passes_unchanged_with_the_identity_as_gradient(self, defense, size):
        flat = jnp.full((*size, 3), 0.5)
        np.testing.assert_array_equal(defense(flat), flat)
        np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: defense(x).sum()))(flat), 1)

    def test_overlap_must_be_below_the_block_size(self, defense):
        with pytest.raises(InputError, match="below block_size"):
            defense(case(0)[0], block_size=8, overlap=8)


def test_ilp_passes_gradients_through_kept_pixels_alone():
    image, _ = case(0)
    gradient = jax.jit(jax.grad(lambda x: ilp(x).sum()))(image)
    np.testing.assert_array_equal(gradient[..., 0], 1 - CASES["0/ilp_mask"])


def test_ilp_with_an_inpainter_on_the_device_lowers_for_tpu():
    blacken = functools.partial(ilp, inpainter=lambda pixels, mask: 0 * pixels)
    image, _ = case(0)
    np.testing.assert_array_equal(blacken(image), np.where(CASES["0/ilp_mask"][..., None], 0, image))
    assert jax.export.export(jax.jit(blacken), platforms=["tpu"])(image).platforms == ("tpu",)


def test_a_pipeline_of_plain_functions_is_an_argument_of_jit():
    pipeline = jaxflow.Pipeline(lambda frames: frames[0, ..., :2] - frames[1, ..., :2], lgs)
    image, _ = case(0)
    flow = jax.jit(lambda pipeline, frames: pipeline(frames))(pipeline, jnp.stack([image, 0 * image]))
    np.testing.assert_allclose(flow, CASES["0/lgs"][..., :2], atol=1e-5)


def test_pad_first_pads_before_it_pastes():
    network = jaxflow.load_network("flownetc_mini")
    frames = jax.random.uniform(jax.random.key(0), (2, 60, 64, 3))
    pasted = network.pad(frames).at[:, 2:10, :8].set(1)
    flow = jaxflow.Pipeline(network, lgs, pad_first=True)(frames.at[:, :8, :8].set(1), clean=frames)
    np.testing.assert_allclose(flow, network(jax.vmap(lgs)(pasted))[2:-2], atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 9, 3), (9, 1, 3)])
def test_telea_fills_a_single_row_or_column_from_its_own_pixels(shape):
    mask = (jnp.arange(9) % 3 == 0).reshape(shape[:2])
    filled = telea(jnp.where(mask[..., None], 255, jnp.full(shape, 100, jnp.uint8)), mask, radius=5)
    np.testing.assert_allclose(filled, 100, atol=3)

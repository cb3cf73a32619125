import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow.ops.convolution import conv
from jaxflow.ops.depthwise import depthwise_conv
from jaxflow.ops.sampling import pixel_grid
from jaxflow.ops.soft_matching import global_match, local_match
from jaxflow.ops.windows import Windows
from tests.ops.test_convolution import assert_same_with_gradients, normal


def test_depthwise_conv_equals_the_grouped_one():
    assert_same_with_gradients(
        depthwise_conv, lambda x, kernel: conv(x, kernel, groups=4), normal(0, 5, 6, 4), normal(1, 3, 3, 1, 4)
    )


def test_a_local_match_that_reaches_the_whole_map_is_the_global_one():
    assert_same_with_gradients(lambda a, b: local_match(a, b, 3), global_match, normal(0, 3, 4, 8), normal(1, 3, 4, 8))


def test_bfloat16_features_are_matched_to_positions_that_bfloat16_cannot_hold():
    first = (3 * normal(0, 1, 301, 64)).astype(jnp.bfloat16)
    flow = jax.jit(global_match)(first, first[:, ::-1])
    np.testing.assert_allclose(flow[0, :, 0], 300 - 2 * np.arange(301), atol=1e-3)


@pytest.mark.parametrize("size", [(6, 10), (2, 8)])
def test_shifted_windows_join_only_cells_that_are_near_each_other(size):
    windows, grid = Windows(size, 2, shifted=True), pixel_grid(size)
    cells = np.asarray(windows.split(grid))
    near = (np.abs(cells[:, :, None] - cells[:, None]) < windows.window[::-1]).all(-1)
    np.testing.assert_array_equal(windows.bias() == 0, near)
    assert not near.all()
    np.testing.assert_array_equal(windows.merge(jnp.asarray(cells)), grid)

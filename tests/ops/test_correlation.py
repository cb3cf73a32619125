import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow.ops.blocks import halve
from jaxflow.ops.correlation import cost_volume
from jaxflow.ops.cost_pyramid import cost_pyramid, lookup
from jaxflow.ops.sampling import pixel_grid, sample
from tests.ops.test_convolution import assert_same_with_gradients, normal


@pytest.mark.parametrize(
    ("size", "radius", "stride"), [((2, 3), 4, 1), ((17, 26), 4, 1), ((8, 45), 10, 2), ((13, 9), 1, 3)]
)
def test_cost_volume_equals_shifted_products(size, radius, stride):
    first, second = normal(0, *size, 6), normal(1, *size, 6)
    reach = radius * stride
    padded = np.pad(second, ((reach, reach), (reach, reach), (0, 0)))
    wanted = [
        np.mean(np.asarray(first) * padded[y : y + size[0], x : x + size[1]], -1)
        for y, x in itertools.product(range(0, 2 * reach + 1, stride), repeat=2)
    ]
    actual = jax.jit(cost_volume, static_argnums=(2, 3))(first, second, radius, stride)
    np.testing.assert_allclose(actual, np.stack(wanted, -1), atol=1e-5)


def test_chained_lookups_equal_sampling_a_pooled_volume():
    size, radius = (9, 11), 2
    offsets = pixel_grid((5, 5)).swapaxes(0, 1) - radius

    def chained(first, second, targets):
        pyramid, found = cost_pyramid(first, second, 3, radius), []
        for target in targets:
            pyramid, costs = lookup(pyramid, target)
            found.append(costs)
        return jnp.stack(found)

    def plain(first, second, targets):
        maps, found = jnp.einsum("hwc,yxc->hwyx", first, second)[..., None], []
        read = jax.vmap(jax.vmap(lambda cell, point: sample(cell, point[None, None] + offsets).ravel()))
        for level in range(3):
            found.append(jnp.stack([read(maps, target / 2**level) for target in targets]))
            maps = halve(maps)
        return jnp.concatenate(found, -1)

    targets = pixel_grid(size)[None] + 6 * normal(2, 2, *size, 2)
    assert_same_with_gradients(chained, plain, normal(0, *size, 4), normal(1, *size, 4), targets)

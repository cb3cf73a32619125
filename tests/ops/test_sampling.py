import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow.ops.attention import attend
from jaxflow.ops.sampling import WHOLLY, resize_flow, sample, sample_inside
from tests.ops.test_convolution import normal

ROW = jnp.array([[[10.0], [20.0], [40.0]]])
POINTS = jnp.array([[0.5, 0.0], [2.0, 0.0], [2.5, 0.0], [-3.0, 0.0]])


@pytest.mark.parametrize(
    ("border", "wanted"), [("zeros", [15, 40, 20, 0]), ("edge", [15, 40, 40, 10]), ("wrap", [15, 40, 25, 10])]
)
def test_borders(border, wanted):
    np.testing.assert_allclose(sample(ROW, POINTS, border)[:, 0], wanted)


def test_points_that_hang_off_the_image_can_be_dropped():
    np.testing.assert_allclose(sample_inside(ROW, POINTS, WHOLLY)[:, 0], [15, 40, 0, 0])


def test_resized_flow_is_scaled_on_each_axis():
    flow = jnp.broadcast_to(jnp.array([4.0, 2.0]), (100, 200, 2))
    np.testing.assert_allclose(resize_flow(flow, (128, 300)), np.broadcast_to([6, 2.56], (128, 300, 2)), rtol=1e-5)


def test_both_formulations_of_attention_agree():
    query, key, value = normal(0, 1, 40, 16), normal(1, 3, 8, 16), normal(2, 3, 8, 16)
    np.testing.assert_allclose(attend(query[:, :4], key, value, 4), attend(query, key, value, 4)[:, :4], atol=1e-5)

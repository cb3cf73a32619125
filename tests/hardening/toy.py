"""A network of a few weights that any colour misleads, and grey scenes on which it is nearly right."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxflow.data import Example, GroundTruth
from jaxflow.networks import Network
from jaxflow.networks.layers import BatchNorm, Conv
from jaxflow.weights.fill import fill


class Toy(Network):
    size_multiple = minimum_size = 1

    def __init__(self, convention="trained"):
        self.conv, self.norm = Conv(3, 2, 1), BatchNorm(2)

    def estimate(self, frames):
        colour = frames[0] - frames[0].mean(-1, keepdims=True)
        flow = self.norm(self.conv(200 * colour)).mean((0, 1), keepdims=True) + frames[1].mean() - 0.5
        return jnp.broadcast_to(flow, (*colour.shape[:2], 2))


class Stopping(Toy):
    """Its own gradient leads nowhere."""

    hides_matching = True

    def __init__(self, convention="trained"):
        super().__init__()
        self.full_gradient = False

    def estimate(self, frames):
        return super().estimate(frames if self.full_gradient else jax.lax.stop_gradient(frames))


def toy_network(kind=Toy, gain=1.0, flow=3.0):
    tensors = {"conv.weight": gain * np.array([[1, -1, 0]] * 2)[..., None, None], "conv.bias": np.zeros(2)}
    tensors |= {"norm.weight": np.ones(2), "norm.bias": np.array([0, flow])}
    tensors |= {"norm.running_mean": np.zeros(2), "norm.running_var": np.ones(2)}
    fill(network := kind(), (), tensors, np.dtype("float32"))
    return network


def grey_scenes(first, count=8, labelled=True):
    """They move down by about 3 px."""

    def scene(number):
        generator = np.random.default_rng(number)
        flow = np.broadcast_to(np.float32([0, 3 + (-1) ** number * generator.uniform(0.4, 0.6)]), (24, 24, 2))
        frames = generator.integers(90, 160, (2, 24, 24, 1), np.uint8).repeat(3, -1)
        return Example(str(number), frames, GroundTruth(flow, np.ones((24, 24), bool)) if labelled else None)

    return [scene(number) for number in range(first, first + count)]

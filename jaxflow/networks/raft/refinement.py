"""The loop that RAFT and SEA-RAFT share: look up the costs around the flow, and update it."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow import arrays
from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.networks.network import Network
from jaxflow.networks.raft.encoder import Encoder
from jaxflow.networks.raft.update import Features
from jaxflow.ops.cost_pyramid import Pyramid, cost_pyramid, lookup
from jaxflow.ops.sampling import pixel_grid

_LEVELS = 4


class RecurrentNetwork(Network):
    """The originals stop the flow's gradient between iterations; `full_gradient` lets it through."""

    size_multiple = 8
    radius: ClassVar[int] = 4
    regresses_first_flow: ClassVar[bool] = False  # if so, the flow before the first iteration is a prediction too

    fnet: Encoder
    update_block: Any  # maps (context, hidden, costs, flow) to (hidden, flow), and has `upsample(flow, hidden)`
    iterations: int
    full_gradient: bool

    @property
    def cost_channels(self) -> int:
        return _LEVELS * (2 * self.radius + 1) ** 2

    def estimate(self, frames: Frames) -> Flow:
        return self.update_block.upsample(*self._refine(frames)[-1])

    def estimates(self, frames: Frames) -> Float[Array, "stages h w 2"]:
        return jax.vmap(self.update_block.upsample)(*map(jnp.stack, zip(*self._refine(frames), strict=True)))

    def _start(self, frames: Float[Array, "2 rows columns 3"]) -> tuple[Any, Features, Flow]:
        """From frames in [−1, 1], the context that every iteration shares, the first hidden state and flow."""
        raise NotImplementedError

    def _matched_features(self, frames: Frames) -> arrays.Features:
        return self.fnet(2 * frames - 1)

    def _refine(self, frames: Float[Array, "2 rows columns 3"]) -> list[tuple[Flow, Features]]:
        """The flow in cells and the hidden state of each prediction."""
        first, second = self._matched_features(frames)
        pyramid = cost_pyramid(first * first.shape[-1] ** -0.5, second, _LEVELS, self.radius)
        context, hidden, flow = self._start(2 * frames - 1)
        states = [(flow, hidden)] if self.regresses_first_flow else []
        # Unrolled, which runs twice as fast as a scan; the inner jit still traces the body only once.
        for _ in range(self.iterations):
            pyramid, hidden, flow = self._iterate(context, pyramid, hidden, flow)
            states.append((flow, hidden))
        return states

    @jax.jit
    def _iterate(self, context: Any, pyramid: Pyramid, hidden: Features, flow: Flow) -> tuple[Pyramid, Features, Flow]:
        flow = flow if self.full_gradient else jax.lax.stop_gradient(flow)
        pyramid, costs = lookup(pyramid, pixel_grid(size_of(flow)) + flow)
        hidden, flow = self.update_block(context, hidden, costs, flow)
        return pyramid, hidden, flow

"""FlowFormer's decoder: GMA's update block, fed by queries to the cost memory."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Frames, size_of
from jaxflow.networks.flowformer.memory import MEMORY_KEYS, WIDTH, CostEncoder
from jaxflow.networks.flowformer.transformer import HEADS, TokenLayer, add_position, tokens
from jaxflow.networks.flowformer.twins import TWINS_KEYS, Twins
from jaxflow.networks.layers import Conv, gelu, join
from jaxflow.networks.network import Convention, Network
from jaxflow.networks.raft.update import UPDATE_KEYS, Features, UpdateBlock
from jaxflow.ops.attention import attend
from jaxflow.ops.cost_pyramid import Pyramid, cost_pyramid, lookup
from jaxflow.ops.sampling import pixel_grid

_RADIUS, _COSTS = 4, 81
_QUERY = 64  # channels


class FlowFormer(Network):
    """The original stops the flow's gradient between iterations; `full_gradient` lets it through."""

    size_multiple, minimum_size = 8, 32
    unused_keys = r"(memory_encoder\.feat|context)_encoder\.svt\.norm\.|memory_decoder\.att\.pos_emb\."
    key_layouts = (
        (
            *TWINS_KEYS,
            *MEMORY_KEYS,
            *UPDATE_KEYS,
            (r"ffn\.fc1\.", "ffn.0."),
            (r"ffn\.fc2\.", "ffn.3."),
            (r"^(feat_encoder|channel_convertor)", r"memory_encoder.\1"),
            (r"^cost_encoder", "memory_encoder.cost_perceiver_encoder"),
            (r"^context_head", "memory_decoder.proj"),
            (r"^query1", "memory_decoder.flow_token_encoder.0"),
            (r"^query2", "memory_decoder.flow_token_encoder.2"),
            (r"^cross_attend", "memory_decoder.decoder_layer.cross_attend"),
            (r"^(update_block|att)", r"memory_decoder.\1"),
        ),
    )

    def __init__(
        self, convention: Convention = "trained", *, iterations: int = 32, full_gradient: bool = False
    ) -> None:
        self.context_encoder, self.context_head = Twins(), Conv(256, 256, 1)
        self.feat_encoder, self.channel_convertor = Twins(), Conv(256, 256, 1, bias=False)
        self.cost_encoder = CostEncoder()
        self.query1, self.query2 = Conv(_COSTS, _QUERY, 1), Conv(_QUERY, _QUERY, 1)
        self.cross_attend = TokenLayer(_QUERY, source=WIDTH, merged=2 * _QUERY)
        self.update_block = UpdateBlock(_QUERY + _COSTS, aggregate=True)
        self.iterations, self.full_gradient = iterations, full_gradient

    def estimate(self, frames: Frames) -> Flow:
        return self.update_block.upsample(*self._refine(frames)[0])

    def estimates(self, frames: Frames) -> Float[Array, "stages h w 2"]:
        return jax.vmap(self.update_block.upsample)(*self._refine(frames)[1])

    def _refine(self, frames: Float[Array, "2 rows columns 3"]) -> tuple[tuple[Flow, Features], tuple[Array, Array]]:
        """The flow in cells and the hidden state: after the last iteration, and stacked for all of them."""
        frames = 2 * frames - 1
        first, second = self.channel_convertor(self.feat_encoder(frames))
        features = self.context_encoder(frames[0])
        pyramid = cost_pyramid(first, second, 1, _RADIUS)
        memory = self.cost_encoder(pyramid.finest(), features)
        keys, values = self.cross_attend.k(memory), self.cross_attend.v(memory)
        hidden, context = self.update_block.start(self.context_head(features))

        def iterate(state: tuple[Pyramid, Features, Flow], _: None) -> tuple[tuple[Pyramid, Features, Flow], tuple]:
            pyramid, hidden, flow = state
            flow = flow if self.full_gradient else jax.lax.stop_gradient(flow)
            target = pixel_grid(size_of(flow)) + flow
            pyramid, costs = lookup(pyramid, target)
            recalled = self._recall(costs, target, keys, values)
            hidden, flow = self.update_block(context, hidden, join(recalled, costs), flow)
            return (pyramid, hidden, flow), (flow, hidden)

        # A scan, unlike RAFT's loop: 32 copies of the body would take minutes to compile.
        start = (pyramid, hidden, jnp.zeros((*size_of(hidden), 2)))
        (_, hidden, flow), stacked = jax.lax.scan(iterate, start, length=self.iterations)
        return (flow, hidden), stacked

    def _recall(self, costs: Features, target: Flow, keys: jax.Array, values: jax.Array) -> Features:
        """Each cell asks its own latents about the costs around its target."""
        layer, embedded = self.cross_attend, self.query2(gelu(self.query1(costs)))
        query = tokens(layer.q(add_position(layer.norm1(embedded), target)))[:, None]
        return layer.finish(embedded, join(attend(query, keys, values, HEADS).reshape(embedded.shape), embedded))

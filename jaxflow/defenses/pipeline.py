"""A defended network: a pytree that is called like a network."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxflow.arrays import Features, Flow, FlowFunction, Frames, Image, Size, size_of
from jaxflow.defenses import bpda
from jaxflow.defenses.wrapping import has_parameter
from jaxflow.errors import InputError
from jaxflow.networks.network import Network
from jaxflow.ops import memory
from jaxflow.ops.padding import Margins, crop, pad

Overlays: TypeAlias = Float[Array, "*times h w 4"]  # one for all the frames, or one for each


@jax.tree_util.register_pytree_node_class
class Pipeline:
    """Defends each frame on its own, then estimates the flow.

    Args:
        network: Any function or callable pytree from frames [T, H, W, 3] to flow [H, W, 2].
        defense: Any function or callable pytree from an image to an image, or None. One that has a parameter
            `key` is random: the pipeline then needs a key, and gives each frame its own.
        pad_first: Pad to a built-in network's size before pasting and defending, as the paper's code does.
            That shifts the defense's block grid.
        straight_through: Take the identity for the defense's gradient, whatever rule it has.
    """

    def __init__(
        self,
        network: FlowFunction,
        defense: Callable[..., Image] | None = None,
        *,
        pad_first: bool = False,
        straight_through: bool = False,
    ) -> None:
        self.network, self.defense = _as_pytree(network), _as_pytree(defense)
        self.pad_first, self.straight_through = pad_first, straight_through
        self.random, self.frame_count = has_parameter(defense, "key"), getattr(network, "frame_count", 2)

    def __call__(self, frames: Frames, overlay: Overlays | None = None, key: PRNGKeyArray | None = None) -> Flow:
        """The flow, with the overlay pasted into the frames if there is one."""
        # Two programs unless the caller jits them into one: pipelines then share the network's, the slow one
        # to compile, and it holds no host callback that would keep it out of the compilation cache.
        return _estimate(self.network, self._network_input(frames, overlay, key), self._margins(size_of(frames)))

    def defended(self, frames: Frames, overlay: Overlays | None = None, key: PRNGKeyArray | None = None) -> Frames:
        """The frames as the network sees them."""
        return crop(self._network_input(frames, overlay, key), self._margins(size_of(frames)))

    def features(self, frames: Frames, overlay: Overlays | None = None, key: PRNGKeyArray | None = None) -> Features:
        """What the network matches between the defended frames."""
        self.check_features()
        return self.network.features(self.defended(frames, overlay, key))

    def check_features(self) -> None:
        if not self.has_features:
            raise InputError("The distance features is for RAFT, RAFT-small and GMA. Choose cosine, epe or mse.")

    def check_memory(self, size: Size, at_once: int = 1, device: Any = None) -> None:
        """Refuse frames whose flows would not fit. On a CPU the system would kill the process without a word."""
        if jax.default_backend() != "cpu":
            return
        (h, w), frames = size, jnp.zeros((self.frame_count, *size, 3), device=device)
        padded = Pipeline(self.network, pad_first=self.pad_first)._network_input(frames, None, None)
        # The same program as a call runs, so it is compiled only once.
        program = _estimate.lower(self.network, padded, self._margins(size))
        needed, limit = at_once * memory.bytes_needed(program.compile()), memory.bytes_to_spare(1)
        if needed > limit:
            remedy = "Lower size or eval_batch." if at_once > 1 else f"Lower size, such as to {h // 2}x{w // 2}."
            raise InputError(f"{memory.shortage(f'The flow of {h}×{w} frames', needed, limit)}\n{remedy}")

    @property
    def has_features(self) -> bool:
        return isinstance(self.network, Network) and type(self.network).encode is not Network.encode

    def _margins(self, size: Size) -> Margins:
        if self.pad_first and isinstance(self.network, Network):
            return self.network.margins(size)
        return (0, 0), (0, 0)

    @jax.jit
    def _network_input(self, frames: Array, overlay: Array | None, key: Array | None) -> Array:
        margins = self._margins(size_of(frames))
        if any(map(any, margins)):
            frames = self.network.pad(frames)
        if overlay is not None:
            frames = paste(frames, pad(overlay, margins))
        if self.defense is None:
            return frames
        if self.random and key is None:
            raise InputError("The defense is random, so call the pipeline with key=jax.random.key(SEED).")
        keys = {"key": jax.random.split(key, len(frames))} if self.random and key is not None else {}
        if self.straight_through:
            defended = jax.vmap(self.defense)(jax.lax.stop_gradient(frames), **keys)
            return bpda.clip(bpda.straight_through(frames, defended))
        return bpda.clip(jax.vmap(self.defense)(frames, **keys))

    def tree_flatten(self) -> tuple[tuple[Any, Any], tuple]:
        return (self.network, self.defense), (self.pad_first, self.straight_through, self.random, self.frame_count)

    @classmethod
    def tree_unflatten(cls, fixed: tuple, children: Any) -> "Pipeline":
        pipeline = object.__new__(cls)  # JAX also rebuilds pytrees around placeholders
        pipeline.network, pipeline.defense = children
        pipeline.pad_first, pipeline.straight_through, pipeline.random, pipeline.frame_count = fixed
        return pipeline


def paste(frames: Frames, overlay: Overlays) -> Frames:
    overlay = overlay.reshape(-1, *overlay.shape[-3:])
    return (1 - overlay[..., 3:]) * frames + overlay[..., 3:] * overlay[..., :3]


@jax.jit(static_argnums=2)
def _estimate(network: FlowFunction, frames: Array, margins: Margins) -> Array:
    return crop(network(frames), margins)


def _as_pytree(function: Any) -> Any:
    """A plain function is no valid argument of `jax.jit`; wrapped, it is a pytree without leaves."""
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function

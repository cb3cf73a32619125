"""A defended network: a pytree that is called like a network."""

from typing import Any

import jax
from jaxtyping import Array

from jaxflow.arrays import Defense, Flow, FlowFunction, Frames, Overlay, Size, size_of
from jaxflow.defenses import bpda
from jaxflow.networks.network import Network
from jaxflow.ops.padding import Margins, crop, pad


@jax.tree_util.register_pytree_node_class
class Pipeline:
    """Defends each frame on its own, then estimates the flow.

    Args:
        network: Any function or callable pytree from frames [T, H, W, 3] to flow [H, W, 2].
        defense: Any function or callable pytree from an image to an image, or None.
        pad_first: Pad to a built-in network's size before pasting and defending, as the paper's code does.
            That shifts the defense's block grid.
    """

    def __init__(self, network: FlowFunction, defense: Defense | None = None, *, pad_first: bool = False) -> None:
        self.network, self.defense, self.pad_first = _as_pytree(network), _as_pytree(defense), pad_first

    def __call__(self, frames: Frames, overlay: Overlay | None = None) -> Flow:
        """The flow, with the overlay pasted into every frame if there is one."""
        # Two programs unless the caller jits them into one: pipelines then share the network's, the slow one
        # to compile, and it holds no host callback that would keep it out of the compilation cache.
        return _estimate(self.network, self._network_input(frames, overlay), self._margins(size_of(frames)))

    def defended(self, frames: Frames, overlay: Overlay | None = None) -> Frames:
        """The frames as the network sees them."""
        return crop(self._network_input(frames, overlay), self._margins(size_of(frames)))

    @property
    def frame_count(self) -> int:
        return getattr(self.network, "frame_count", 2)

    def _margins(self, size: Size) -> Margins:
        if self.pad_first and isinstance(self.network, Network):
            return self.network.margins(size)
        return (0, 0), (0, 0)

    @jax.jit
    def _network_input(self, frames: Array, overlay: Array | None) -> Array:
        margins = self._margins(size_of(frames))
        if any(map(any, margins)):
            frames = self.network.pad(frames)
        if overlay is not None:
            frames = _paste(frames, pad(overlay, margins))
        return frames if self.defense is None else bpda.clip(jax.vmap(self.defense)(frames))

    def tree_flatten(self) -> tuple[tuple[Any, Any], bool]:
        return (self.network, self.defense), self.pad_first

    @classmethod
    def tree_unflatten(cls, pad_first: bool, children: Any) -> "Pipeline":
        pipeline = object.__new__(cls)  # JAX also rebuilds pytrees around placeholders
        (pipeline.network, pipeline.defense), pipeline.pad_first = children, pad_first
        return pipeline


@jax.jit(static_argnums=2)
def _estimate(network: FlowFunction, frames: Array, margins: Margins) -> Array:
    return crop(network(frames), margins)


def _as_pytree(function: Any) -> Any:
    """A plain function is no valid argument of `jax.jit`; wrapped, it is a pytree without leaves."""
    return jax.tree_util.Partial(function) if jax.tree_util.all_leaves([function]) else function


def _paste(frames: Frames, overlay: Overlay) -> Frames:
    colour, alpha = overlay[None, ..., :3], overlay[None, ..., 3:]
    return (1 - alpha) * frames + alpha * colour

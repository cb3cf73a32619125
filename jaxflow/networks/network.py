"""What the built-in networks share: checking, padding and cropping around their own arithmetic."""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Shaped

from jaxflow.arrays import Features, Flow, Frames, Size, size_of
from jaxflow.errors import InputError
from jaxflow.ops.padding import Margins, crop, margins_to_multiple, pad
from jaxflow.weights.fill import KeyLayout

type Convention = Literal["trained", "wacv", "ranjan"]

FLOW_SCALE = 20  # FlowNet and its descendants were trained to predict a twentieth of the flow
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class Network(nnx.Module):
    """Maps frames [T, H, W, 3] of any size to the flow [H, W, 2]. A pytree whose leaves are its weights."""

    frame_count: ClassVar[int] = 2
    size_multiple: ClassVar[int] = 64
    minimum_size: ClassVar[int] = 64
    key_layouts: ClassVar[tuple[KeyLayout, ...]] = ((),)
    hides_matching: ClassVar[bool] = False  # whether its own stop-gradients leave no gradient through its matching
    unused_keys: ClassVar[str] = ""  # a pattern for the start of the keys that its authors store and never read

    def __init__(self, convention: Convention = "trained") -> None:
        """Builds the layers, without weights. A subclass's keyword-only parameters are its settings."""

    def estimate(self, frames: Frames) -> Flow:
        """The flow of frames in [0, 1] that are padded already."""
        raise NotImplementedError

    def estimates(self, frames: Frames) -> Float[Array, "stages h w 2"]:
        """Every flow that training supervises, the last of which is `estimate`'s."""
        return self.estimate(frames)[None]

    def encode(self, frames: Frames) -> Features:
        """For the networks that match features: those of frames in [0, 1] that are padded already."""
        raise NotImplementedError

    def features(self, frames: Frames) -> Features:
        """`encode` for any frames, without the cells that lie wholly in the padding."""
        padded = self.pad(frames)
        features = self.encode(padded)
        cell, ((top, bottom), (left, right)) = padded.shape[1] // features.shape[1], self.margins(size_of(frames))
        return crop(features, ((top // cell, bottom // cell), (left // cell, right // cell))).astype(jnp.float32)

    def predictions(self, frames: Frames) -> Float[Array, "stages h w 2"]:
        """`estimates` for any frames. A recurrent network gives the flow after each iteration."""
        return crop(self.estimates(self.pad(frames)), self.margins(size_of(frames)))

    def margins(self, size: Size) -> Margins:
        return margins_to_multiple(size, self.size_multiple, self.minimum_size)

    def pad(self, frames: Frames) -> Float[Array, "t rows columns 3"]:
        return pad(frames, self.margins(size_of(frames)), mode="edge")

    @jax.jit
    def __call__(self, frames: Shaped[Array, "..."]) -> Flow:
        if frames.ndim != 4 or (len(frames), frames.shape[-1]) != (self.frame_count, 3):
            raise InputError(
                f"{type(self).__name__} takes frames of shape [{self.frame_count}, H, W, 3], not "
                f"{list(frames.shape)}. For a batch, use jax.vmap."
            )
        if not jnp.issubdtype(frames.dtype, jnp.floating):
            raise InputError(f"Frames must be floats in [0, 1], not {frames.dtype}. Divide them by 255.")
        flow = self.estimate(self.pad(frames.astype(jnp.float32)))
        return crop(flow, self.margins(size_of(frames)))


def standardise(frames: Frames, mean: tuple[float, ...], deviation: tuple[float, ...] = (1.0, 1.0, 1.0)) -> Frames:
    return (frames - jnp.array(mean)[None, None, None]) / jnp.array(deviation)[None, None, None]

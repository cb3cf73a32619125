"""Bilinear sampling, warping and resizing. Points are (x, y), and integers are pixel centres."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxflow.arrays import Flow, Size, size_of

type Border = Literal["zeros", "edge", "wrap"]  # what a neighbour off the image counts as

WHOLLY = 0.9999  # the share for `sample_inside` that drops every point with a neighbour off the image


def pixel_grid(size: Size) -> Float[Array, "h w 2"]:
    """The (x, y) of every pixel."""
    rows, columns = jnp.indices(size, jnp.float32)
    return jnp.stack([columns, rows], -1)


def sample(
    image: Float[Array, "h w c"], points: Float[Array, "*n 2"], border: Border = "zeros"
) -> Float[Array, "*n c"]:
    """Read an image between its pixels, with gradients to the image and to the points."""
    h, w, _ = image.shape

    def neighbours(position: Array, length: int) -> list[tuple[Array, Array]]:
        low = jnp.floor(position)
        found = []
        for place, weight in ((low, 1 - (position - low)), (low + 1, position - low)):
            index = place.astype(jnp.int32)
            inside = index % length if border == "wrap" else jnp.clip(index, 0, length - 1)
            found.append((inside, jnp.where(inside == index, weight, 0) if border == "zeros" else weight))
        return found

    pixels = image.reshape(h * w, -1)
    terms = [
        jnp.take(pixels, row * w + column, axis=0, mode="clip") * (wy * wx)[..., None]
        for row, wy in neighbours(points[..., 1], h)
        for column, wx in neighbours(points[..., 0], w)
    ]
    return sum(terms[1:], terms[0]).astype(image.dtype)


def stretch(points: Float[Array, "h w 2"]) -> Float[Array, "h w 2"]:
    """Where code written for PyTorch before 1.3 reads on later versions: x · W / (W − 1) − ½."""
    h, w, _ = points.shape
    return points * jnp.array([[[w / max(w - 1, 1), h / max(h - 1, 1)]]]) - 0.5


def warp(image: Float[Array, "h w c"], flow: Flow, border: Border = "zeros") -> Float[Array, "h w c"]:
    """Read the image at each pixel's own position plus its flow."""
    return sample(image, pixel_grid(size_of(flow)) + flow, border)


def sample_inside(image: Float[Array, "h w c"], points: Float[Array, "*n 2"], share: float) -> Float[Array, "*n c"]:
    """`sample`, but 0 wherever less than this share of a point's weight falls on the image."""
    covered = sample(jnp.ones((*image.shape[:2], 1)), jax.lax.stop_gradient(points))
    return jnp.where(covered >= share, sample(image, points), 0)


def resize(
    x: Float[Array, "*n h w c"], size: Size, *, align_corners: bool = False
) -> Float[Array, "*n rows columns c"]:
    """PyTorch's bilinear `interpolate`: no anti-aliasing, and values are not rescaled."""

    def weights(old: int, new: int) -> Array:
        index = jnp.arange(new, dtype=jnp.float32)
        source = index * ((old - 1) / max(new - 1, 1)) if align_corners else (index + 0.5) * (old / new) - 0.5
        distance = jnp.clip(source, 0, old - 1)[:, None] - jnp.arange(old)[None]
        return jnp.maximum(1 - jnp.abs(distance), 0).astype(x.dtype)

    rows, columns = weights(x.shape[-3], size[0]), weights(x.shape[-2], size[1])
    return jnp.einsum("yh,...hwc,xw->...yxc", rows, x, columns, precision=jax.lax.Precision.HIGHEST)


def upsample(
    x: Float[Array, "*n h w c"], factor: int, *, align_corners: bool = False
) -> Float[Array, "*n rows columns c"]:
    return resize(x, (factor * x.shape[-3], factor * x.shape[-2]), align_corners=align_corners)


def resize_flow(flow: Flow, size: Size) -> Float[Array, "rows columns 2"]:
    """The same motion on frames of another size, in their pixels."""
    h, w, _ = flow.shape
    if (h, w) == size:
        return flow
    return resize(flow, size) * jnp.array([[[size[1] / w, size[0] / h]]])

"""Every surrogate gradient (BPDA; Athalye et al., ICML 2018): the true step forwards, a usable one backwards."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from jaxflow.arrays import Field, Image, Mask

type Inpainter = Callable[[UInt8[Array, "h w 3"], Bool[Array, "h w"]], UInt8[Array, "h w 3"]]


@jax.custom_vjp
def block_filter(field: Field, votes: Field, gain: Field) -> Field:
    """The field where a block voted, else 0. Backwards: gain · cotangent."""
    return jnp.where(votes > 0, field, 0)


block_filter.defvjp(
    lambda field, votes, gain: (block_filter(field, votes, gain), gain),
    lambda gain, cotangent: (gain * cotangent, None, None),
)


@jax.custom_vjp
def clip(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """Clip to [0, 1]. Backwards: the identity there with both ends, where `jnp.clip` would pass a half."""
    return jnp.clip(x, 0, 1)


clip.defvjp(
    lambda x: (clip(x), (x >= 0) & (x <= 1)),
    lambda inside, cotangent: (jnp.where(inside, cotangent, 0),),
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def inpaint(inpainter: Inpainter, image: Image, mask: Mask) -> Image:
    """Fill the mask from the 8-bit image. Backwards: the identity on kept pixels, 0 on filled ones."""
    # Rounding, not truncating: x / 255 · 255 can fall just below x.
    filled = inpainter(jnp.round(255 * jnp.clip(image, 0, 1)).astype(jnp.uint8), mask)
    return jnp.where(mask[..., None], filled.astype(image.dtype) / 255, image)


inpaint.defvjp(
    lambda inpainter, image, mask: (inpaint(inpainter, image, mask), mask),
    lambda _, mask, cotangent: (jnp.where(mask[..., None], 0, cotangent), None),
)


@jax.custom_vjp
def straight_through(x: Float[Array, "*n"], result: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The result of any step on x. Backwards: the identity."""
    return result


straight_through.defvjp(lambda x, result: (result, None), lambda _, cotangent: (cotangent, None))


@jax.custom_vjp
def finite_gradient(x: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """The identity. Backwards: 0 where the cotangent is not finite, as that of a deviation is on flat pixels."""
    return x


finite_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (jnp.where(jnp.isfinite(cotangent), cotangent, 0),))

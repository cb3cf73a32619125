"""The oracle, which is told where the patch is. It shows the best that a detector with the same fill could do."""

import functools

import jax
import jax.numpy as jnp

from jaxflow import defaults
from jaxflow.arrays import Image
from jaxflow.defenses import bpda
from jaxflow.defenses.inpainting import closed
from jaxflow.defenses.telea import telea
from jaxflow.errors import check_choice
from jaxflow.ops.distances import masked_mean

_LARGEST_PATCH = 0.6  # of the frame; a change of more than this is noise or a corruption


def oracle(
    image: Image,
    clean: Image | None = None,
    *,
    fill: str = "telea",  # What the oracle puts in the patch's place: black, mean or telea.
) -> Image:
    """Fill the pixels that differ from the clean image. No gradient passes through them.

    A `Pipeline` passes on the clean image. The oracle takes nothing from it but the mask.
    """
    check_choice("fill", fill, ("black", "mean", "telea"))
    if clean is None:
        return image
    mask = closed((image != clean).any(-1))  # A pixel of the patch may match the scene by chance.
    mask &= mask.mean() <= _LARGEST_PATCH
    if fill == "telea":
        return bpda.inpaint(functools.partial(telea, radius=defaults.TELEA_RADIUS), image, mask)
    colour = jax.vmap(masked_mean, (2, None))(image, ~mask) if fill == "mean" else jnp.zeros(3)
    return jnp.where(mask[..., None], colour[None, None], image)

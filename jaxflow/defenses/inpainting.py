"""ILP: Inpainting with Laplacian Prior (Anand et al., ICMLA 2020)."""

import functools

import jax
import jax.numpy as jnp

from jaxflow import defaults
from jaxflow.arrays import Image, Mask
from jaxflow.defenses import bpda
from jaxflow.defenses.detection import Level, block_scores, detect
from jaxflow.defenses.telea import telea

ILP_ORDER = 2


@jax.jit(static_argnames=("block_size", "overlap", "radius", "inpainter"))
def ilp(
    image: Image,
    *,
    block_size: int = defaults.BLOCK_SIZE,  # Side of the detection blocks.
    overlap: int = defaults.OVERLAP,  # Overlap of the detection blocks.
    threshold: Level = defaults.THRESHOLD,  # Mean normalised derivative above which a block is flagged.
    scale: Level = defaults.ILP_SCALE,  # Factor on the flagged derivatives.
    pixel_threshold: Level = defaults.ILP_PIXEL_THRESHOLD,  # Scaled derivative above which a pixel is inpainted.
    radius: int = defaults.TELEA_RADIUS,  # Radius of Telea's inpainting.
    inpainter: bpda.Inpainter | None = None,
) -> Image:
    """Inpaint the image where its second derivatives are dense.

    `inpainter` replaces Telea's method of the given radius, which runs on the host and so cannot be exported.
    """
    mask = ilp_mask(
        image,
        block_size=block_size,
        overlap=overlap,
        threshold=threshold,
        scale=scale,
        pixel_threshold=pixel_threshold,
    )
    return bpda.inpaint(inpainter or functools.partial(telea, radius=radius), image, mask)


def ilp_mask(
    image: Image,
    *,
    block_size: int = defaults.BLOCK_SIZE,
    overlap: int = defaults.OVERLAP,
    threshold: Level = defaults.THRESHOLD,
    scale: Level = defaults.ILP_SCALE,
    pixel_threshold: Level = defaults.ILP_PIXEL_THRESHOLD,
) -> Mask:
    """The pixels that ILP replaces: the 3×3 closing of scale · F > pixel_threshold."""
    flagged = detect(image, ILP_ORDER, block_size=block_size, overlap=overlap, threshold=threshold)
    return closed(scale * flagged > pixel_threshold)


vars(ilp)["scores"] = functools.partial(block_scores, order=ILP_ORDER)


def closed(mask: Mask) -> Mask:
    """The 3×3 closing, which fills the holes of a mask that are up to two pixels wide."""
    return ~_dilate(~_dilate(mask))


def _dilate(mask: Mask) -> Mask:
    padded = jnp.pad(mask, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]

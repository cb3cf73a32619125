"""LGS: Local Gradients Smoothing (Naseer et al., WACV 2019)."""

import functools

import jax

from jaxflow import defaults
from jaxflow.arrays import Image
from jaxflow.defenses import bpda
from jaxflow.defenses.detection import Level, block_scores, detect

LGS_ORDER = 1


@jax.jit(static_argnames=("block_size", "overlap", "filter_gradient"))
def lgs(
    image: Image,
    *,
    block_size: int = defaults.BLOCK_SIZE,  # Side of the detection blocks.
    overlap: int = defaults.OVERLAP,  # Overlap of the detection blocks.
    threshold: Level = defaults.THRESHOLD,  # Mean normalised derivative above which a block is flagged.
    smoothing: Level = 15.0,  # Strength of the darkening.
    filter_gradient: str = "votes",  # Backward rule of the block filter: votes or identity.
) -> Image:
    """Darken the image where its first derivatives are dense: I · (1 − clip(smoothing · F, 0, 1)).

    `filter_gradient` is the block filter's backward rule: "votes" as in the paper's code, or "identity" as
    in its text.
    """
    flagged = detect(
        image,
        LGS_ORDER,
        block_size=block_size,
        overlap=overlap,
        threshold=threshold,
        filter_gradient=filter_gradient,
    )
    return image * (1 - bpda.clip(smoothing * flagged))[..., None]


vars(lgs)["scores"] = functools.partial(block_scores, order=LGS_ORDER)

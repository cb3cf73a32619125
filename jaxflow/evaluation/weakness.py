"""Whether a trained patch does more than a random one. If not, its figures say little about the defense."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxflow.arrays import Patch
from jaxflow.data import Dataset
from jaxflow.defenses import Pipeline
from jaxflow.descriptions import Attack
from jaxflow.errors import InputError
from jaxflow.evaluation.scoring import score_examples
from jaxflow.threats import posed

_PAIRS = 4
_LEAD = 1.1  # times the damage with a random patch, or with none


def weaknesses(pipeline: Pipeline, patches: Sequence[Patch], dataset: Dataset, attack: Attack) -> list[str | None]:
    """For each patch of one shape, a warning unless it moves the flow further than noise of that shape does."""
    threats = {str(place): posed(patch, attack.placement) for place, patch in enumerate(patches)}
    noise = np.random.default_rng(0).random(threats["0"].parameters.shape, np.float32)
    threats["random"] = threats["0"]._replace(parameters=jnp.asarray(noise))
    try:
        pipelines, pairs = {"of the attack": pipeline}, dataset.sample(_PAIRS)
        parts = list(score_examples(pipelines, threats, pairs, 0, 1, stand_in=pipeline.undefended))
    except InputError as error:  # such as frames that fit only as crops, which must not cost the training
        return [f"The patch could not be compared with a random one: {str(error).splitlines()[0]}"] * len(patches)
    *damages, random = np.array([[score.attacked_scene_epe for score in part.scores] for part in parts]).mean(0)
    # A sharp patch can switch a defense off, and then it does less damage than the defense does to clean frames.
    baseline = max(random, np.array([part.scores[0].quality_epe for part in parts]).mean())
    warning = "The patch does no more than a random one, or than none: {:.2f} px against {:.2f} px on training pairs."
    return [warning.format(damage, baseline) if damage <= _LEAD * baseline else None for damage in damages]

"""jaxflow's own attacks. They share a loss, a start and an optimizer, and differ in how they meet a defense.

direct            follows the defense's own gradient, or has no defense to meet
straight_through  takes the identity for the defense's gradient
scores            keeps the scores that the defense offers below their limit
outputs           learns from the defense's outputs what it detects, and avoids that
faint             keeps a low contrast, so that a defense which hurts the clean frames goes on doing so
"""

import copy
import dataclasses
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp

from jaxflow.arrays import Frames, size_of
from jaxflow.attack.losses import DamageLoss
from jaxflow.attack.objective import Objective, patch_objective
from jaxflow.defenses import Pipeline
from jaxflow.defenses.wrapping import scores_of
from jaxflow.descriptions import Attack, Setting
from jaxflow.errors import InputError
from jaxflow.threats import PatchThreat
from jaxflow.threats.evasion import evasion_of
from jaxflow.threats.patterns import grey

_FAINT_CONTRAST = 0.15


def recipe_setting(recipe: str) -> Setting:
    """Sign steps whose size falls along a cosine. Below a detector's scores there is room for small steps only."""
    rate = {"scores": 0.03, "faint": 0.06 * _FAINT_CONTRAST}.get(recipe, 0.06)
    return Setting("mifgsm", rate, "clip", schedule="one_cycle", warm_up=1e-9)


def recipe_objective(pipelines: Sequence[Pipeline], attack: Attack, recipe: str) -> Objective:
    """The attack gives the patch, its poses and what a step sees. The recipe gives the rest."""
    if recipe != "direct" and pipelines[0].defense is None:
        raise InputError(f"The attack {recipe} is for a defense. Name one, or choose attack=auto.")
    if recipe == "scores" and not scores_of(pipelines[0].defense):
        raise InputError("The attack scores needs a defense that offers its scores. Choose attack=outputs or auto.")
    pipelines = [copy.copy(pipeline) for pipeline in pipelines]
    for pipeline in pipelines:
        pipeline.straight_through = recipe == "straight_through"
    objective = patch_objective(pipelines, dataclasses.replace(attack, penalty_order=0))
    threat = cast(PatchThreat, objective.threat)
    size = size_of(threat.alpha)
    if objective.from_zero:
        threat = dataclasses.replace(threat, start=grey(size, with_spot=recipe == "scores"))
    if recipe == "faint":
        threat = dataclasses.replace(threat, contrast=_FAINT_CONTRAST)
    evasion = evasion_of(size, recipe == "scores") if recipe in ("scores", "outputs") else None
    loss = DamageLoss(through_defense=recipe in ("direct", "straight_through"))
    return Objective(pipelines, threat, loss, objective.sampling, evasion=evasion)


def recipes_for(pipeline: Pipeline, frames: Frames) -> list[str]:
    """All that apply to the pipeline, but for one that would repeat another."""
    if pipeline.defense is None:
        return ["direct"]
    straight_through = [] if _passes_gradient(pipeline, frames) else ["straight_through"]
    return ["direct", *straight_through, *(["scores"] if scores_of(pipeline.defense) else []), "outputs"]


def _passes_gradient(pipeline: Pipeline, frames: Frames) -> bool:
    """Whether the defense's own gradient is the identity, on frames that are half noise."""
    key = jax.random.key(0)
    noisy = (frames + jax.random.uniform(key, frames.shape)) / 2
    cotangent = jax.random.normal(key, frames.shape)
    defended, pull_back = jax.vjp(lambda frames: pipeline.defended(frames, key), noisy)
    clipped = (defended == 0) | (defended == 1)
    return bool((jnp.isclose(pull_back(cotangent)[0], cotangent) | clipped).all() and not clipped.all())

"""From the description of a threat to the function that scoring calls on each pair, and to the files that it leaves."""

import functools
import inspect
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxflow.arrays import Frames, Mask, size_of
from jaxflow.data import Example
from jaxflow.defenses import Pipeline
from jaxflow.descriptions import Evaluation
from jaxflow.descriptions.options import Part
from jaxflow.errors import InputError
from jaxflow.evaluation.scoring import PairThreat, full_precision
from jaxflow.files import replacing
from jaxflow.report.cells import file_stem
from jaxflow.runs.records import reading
from jaxflow.study.inputs import Inputs
from jaxflow.study.plugins import blaming
from jaxflow.study.values import unwrapped
from jaxflow.threats import THREATS, add_noise
from jaxflow.threats.noise import check_one_size

NOISE_FILE = "noise.npy"


class PlannedThreat(NamedTuple):
    name: str  # in tables: as the user wrote it
    part: Part  # with a value for every parameter
    training: Evaluation | None = None  # for universal noise: the pipeline with the pairs that it trains on
    stored_pairs: int = 0


def check_threat(inputs: Inputs, evaluation: Evaluation, planned: PlannedThreat) -> None:
    """Trace a built-in threat, which refuses bad parameters, a patch that does not fit and a missing gradient."""
    pipeline, sizes = inputs.pipeline(evaluation), inputs.dataset(evaluation).sizes
    if planned.training:
        check_one_size([*sizes, *inputs.dataset(planned.training).sizes])
    if planned.part.built_in:
        frames = jax.ShapeDtypeStruct((pipeline.frame_count, *np.min(sizes, 0).tolist(), 3), jnp.float32)
        with full_precision():
            jax.eval_shape(lambda frames: _function(inputs, planned.part)(pipeline, frames, jax.random.key(0)), frames)


def pair_threat(inputs: Inputs, evaluation: Evaluation, planned: PlannedThreat, folder: Path) -> PairThreat:
    """Universal noise is trained now, unless the folder has it. The first pairs' attacked frames go there too."""
    function, stored = _function(inputs, planned.part), inputs.dataset(evaluation).names[: planned.stored_pairs]
    noise = _universal_noise(inputs, planned.training, function, folder / NOISE_FILE) if planned.training else None

    def attack(pipeline: Pipeline, frames: Frames, key: PRNGKeyArray, example: Example) -> tuple[Frames, Mask]:
        if noise is not None:
            return add_noise(frames, noise)
        truth = {"truth": example.truth} if "truth" in inspect.signature(function).parameters else {}
        if planned.part.built_in:
            attacked, visible = function(pipeline, frames, key, **truth)
        else:
            with blaming(f"On the pair {example.name}, {planned.name}"):
                attacked, visible = _checked(frames, *function(pipeline, frames, key, **truth))
        if example.name in stored:
            with replacing(folder / f"{stored.index(example.name)}_{file_stem(example.name)}.npz") as draft:
                np.savez_compressed(draft, frames=attacked, visible=visible)
        return attacked, visible

    return PairThreat(attack, unwrapped(dict(planned.part.parameters).get("target")) if planned.part.built_in else None)


def copy_perturbations(folders: list[tuple[str, Path]], target: Path) -> None:
    """From the store's folders to one for each name. Names that are alike get numbers."""
    for name, folder in (named for named in folders if named[1].exists()):
        stems = (file_stem(name) + f"_{number}" * (number > 1) for number in range(1, len(folders) + 1))
        shutil.copytree(folder, next(target / stem for stem in stems if not (target / stem).exists()))


def _function(inputs: Inputs, part: Part) -> functools.partial:
    function: Callable = THREATS[str(part.source)] if part.built_in else inputs.source(part.source)[0]
    defaults = inputs.parameters("threat", part)
    changed = {name: unwrapped(value) for name, value in part.parameters if value != defaults[name]}
    if part.built_in:
        changed.pop("universal", None)
    return functools.partial(function, **changed)


def _universal_noise(inputs: Inputs, training: Evaluation, function: Any, path: Path) -> jax.Array:
    if not path.exists():
        arguments = inputs.pipeline(training), inputs.dataset(training), jax.random.key(training.seed)
        with full_precision():
            noise = function.func.universal(*arguments, **function.keywords)
        with replacing(path) as draft:
            np.save(draft, noise)
    with reading(path, "Remove it to train that noise again."):
        return jnp.asarray(np.load(path))


def _checked(clean: Frames, frames: Any, visible: Any) -> tuple[Frames, Mask]:
    frames, visible = jnp.asarray(frames), jnp.asarray(visible)
    if frames.shape != clean.shape or frames.dtype != clean.dtype or not ((frames >= 0) & (frames <= 1)).all():
        raise InputError(f"it must return frames {list(clean.shape)} of floats in [0, 1].")
    if visible.shape != size_of(clean) or visible.dtype != bool or not visible.any():
        raise InputError(f"it must return a boolean mask {list(size_of(clean))} that is true where the scene shows.")
    return frames, visible

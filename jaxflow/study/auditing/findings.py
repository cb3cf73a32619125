"""What an audit concludes from its scores, and what it measures to explain them."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxflow.data import unit_range
from jaxflow.descriptions import Evaluation, Run
from jaxflow.evaluation.metrics import length
from jaxflow.evaluation.results import Entry, Findings, ResultData
from jaxflow.evaluation.scoring import NO_PATCH, full_precision, pose_key
from jaxflow.evaluation.views import make_view
from jaxflow.study.auditing import diagnosis, gradients
from jaxflow.study.auditing.verdict import Errors, beaten, verdict
from jaxflow.study.inputs import Inputs
from jaxflow.study.racing import chooser_of
from jaxflow.study.results import NamedPatch
from jaxflow.threats import posed
from jaxflow.threats.patch import shaped
from jaxflow.threats.patterns import random_patch

SEARCHES = ("search", "search, aware")
_DETECTION_PAIRS, _DAMAGE_PAIRS = 32, 2
# Without ground truth, a network's clean error is taken for this share of its flow's length, or at least 0.1 px.
_OWN_ERROR, _LEAST_OWN_ERROR = 0.15, 0.1


def findings_of(
    results: ResultData,
    inputs: Inputs,
    evaluations: Sequence[Evaluation],
    patches: Sequence[NamedPatch],
    harms: Sequence[Mapping[str, float]],
    heat: Run,
) -> Findings:
    """Judge the scores, and add the pictures of the detection to the views.

    Evaluations and harms have the undefended network first. A harm is the error on the held-out pairs.
    """
    defenses = [str(evaluation.defense.defense.source) for evaluation in evaluations]
    pipelines, dataset = list(map(inputs.pipeline, evaluations)), inputs.dataset(evaluations[1])
    worst = {defense: max(harm, key=harm.__getitem__) for defense, harm in zip(defenses, harms, strict=True)}
    strongest = [max(patches, key=lambda named: harm[named.name]).patch for harm in harms]
    own_error = own_error_of(inputs, evaluations[0])
    undefended, defended = (
        errors_of([entry for entry in results.entries if entry.setup["defense"] == defense], name, own_error or 0.0)
        for defense, name in worst.items()
    )
    placement, seed, frames = evaluations[1].placement, evaluations[1].seed, unit_range(dataset.frames(0))

    # The gradients are checked on noise that keeps clear of black and white, where clipping would tell.
    noise = posed(random_patch(heat.training.attack.patch_size, seed, evaluations[1].protocol), placement)
    probe = pipelines[1], frames, noise._replace(parameters=0.25 + noise.parameters / 2), jax.random.key(seed)
    complaints = [check(*probe).complaint for check in (gradients.check_network, gradients.check_defense)]
    network_faults, defense_faults = ([f"its {complaint}"] if complaint else [] for complaint in complaints)
    network_faults += _masking_symptoms(undefended, ["paper", "direct"])
    # What also happens without the defense is not held against it.
    symptoms = _masking_symptoms(defended, ["paper, aware", "direct, aware"])
    defense_faults += [symptom for symptom in symptoms if symptom not in network_faults]
    if beaten(defended.attacked, ["direct, aware"], ["direct"]):
        defense_faults.append("the aware attack is weaker than the vanilla one")
    if beaten(defended.attacked, ["direct, aware"], ["straight through"]):
        defense_faults.append("an attack that ignores its gradient is stronger than the same attack with it")

    threat, key = posed(strongest[1], placement), pose_key(seed, dataset.names[0])
    for shown in (frames, threat.apply(frames, key)[0]):  # what these views show as covered is what the defense alters
        unaltered = ~pipelines[1].altered(shown, key, frames)
        results.views.append(make_view(shown[-2], 0 * shown[-2, ..., :2], unaltered, None))
    damages = [
        diagnosis.damage(pipeline, shaped(patch, placement), dataset.sample(_DAMAGE_PAIRS), seed)
        for pipeline, patch in zip(pipelines, strongest, strict=True)
    ]
    return Findings(
        *verdict(defended, undefended),
        worst=worst,
        steps=heat.training.steps,
        choice_pairs=len(inputs.dataset(chooser_of(heat))),
        defense_warnings=defense_faults,
        network_warnings=network_faults,
        detection=diagnosis.detection(pipelines[1], threat, dataset.sample(_DETECTION_PAIRS), seed),
        damage=dict(zip(defenses, damages, strict=True)),
        masks=[len(results.views) - 2, len(results.views) - 1],
        errors=mean_errors(undefended, defended),
        own_error=own_error,
    )


def errors_of(entries: Sequence[Entry], worst: str, own_error: float) -> Errors:
    """Pairs without ground truth are left out."""

    def known(entry: Entry, measure: str) -> np.ndarray:
        return np.array([value + own_error for value in entry.measures[measure] if value is not None])

    clean = known(entries[0], "quality_epe")
    attacked = {entry.patch: known(entry, "attacked_scene_epe") for entry in entries}
    return Errors(clean, clean if worst == NO_PATCH else attacked[worst], attacked)


def mean_errors(undefended: Errors, defended: Errors) -> dict[str, dict[str, float]]:
    sides = {"undefended": undefended, "defended": defended}
    return {
        "clean_epe": {side: float(errors.clean.mean()) for side, errors in sides.items()},
        "worst_epe": {side: float(errors.worst.mean()) for side, errors in sides.items()},
    }


def own_error_of(inputs: Inputs, evaluation: Evaluation) -> float | None:
    """What the undefended network's clean error is taken to be, if the data has no ground truth."""
    if not inputs.lacks_truth(evaluation):
        return None
    network, sample = inputs.pipeline(evaluation).undefended, inputs.dataset(evaluation).sample(_DETECTION_PAIRS)
    with full_precision():
        lengths = [float(length(network(unit_range(sample.frames(index)))).mean()) for index in range(len(sample))]
    return max(_OWN_ERROR * float(np.mean(lengths)), _LEAST_OWN_ERROR)


def _masking_symptoms(errors: Errors, optimised: Sequence[str]) -> list[str]:
    winners = beaten(errors.attacked, optimised, ["checkerboard", "stripes", "random", *SEARCHES])
    return [f"a patch made without gradients ({name}) beats the optimised ones" for name in winners]

"""What an audit concludes from its scores, and what it measures to explain them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxflow.data import unit_range
from jaxflow.descriptions import Evaluation
from jaxflow.evaluation.results import Entry, Findings, ResultData
from jaxflow.evaluation.scoring import Scores, pose_key
from jaxflow.evaluation.views import make_view
from jaxflow.study.auditing import diagnosis, gradients
from jaxflow.study.auditing.verdict import beaten, verdict
from jaxflow.study.inputs import Inputs
from jaxflow.study.results import NamedPatch
from jaxflow.threats import posed
from jaxflow.threats.patterns import random_patch

SEARCHES = ("search", "search, aware")
_DETECTION_PAIRS, _DAMAGE_PAIRS = 32, 2


def findings_of(
    results: ResultData,
    inputs: Inputs,
    evaluations: Sequence[Evaluation],
    patches: Sequence[NamedPatch],
    choices: Sequence[Scores],
    options: Mapping[str, Any],
) -> Findings:
    """Evaluations and choices have the undefended network first. Adds the pictures of the detection to the views."""
    defenses = [str(evaluation.defense.defense.source) for evaluation in evaluations]
    entries = [{e.patch: e for e in results.entries if e.setup["defense"] == defense} for defense in defenses]
    worst = []
    for defense, choice in zip(defenses, choices, strict=True):
        harm = [choice.mean("robustness_epe", defense, str(place)) or 0 for place in range(len(patches))]
        worst.append(patches[int(np.nan_to_num(harm).argmax())])
    pipelines, dataset = list(map(inputs.pipeline, evaluations)), inputs.dataset(evaluations[1])
    placement, seed, frames = evaluations[1].placement, evaluations[1].seed, unit_range(dataset.frames(0))

    # The gradients are checked on noise that keeps clear of black and white, where clipping would tell.
    noise = posed(random_patch(options["patch_size"], seed, options["protocol"]), placement)
    probe = pipelines[1], frames, noise._replace(parameters=0.25 + noise.parameters / 2), jax.random.key(seed)
    complaints = [check(*probe).complaint for check in (gradients.check_network, gradients.check_defense)]
    network_faults, defense_faults = ([f"its {complaint}"] if complaint else [] for complaint in complaints)
    network_faults += _masking_symptoms(entries[0], ["vanilla", "strong"])
    # What also happens without the defense is not held against it.
    defense_faults += [s for s in _masking_symptoms(entries[1], ["aware", "strong, aware"]) if s not in network_faults]
    if beaten(_robustness(entries[1]), ["aware"], ["vanilla"]):
        defense_faults.append("the aware attack is weaker than the vanilla one")
    if beaten(_robustness(entries[1]), ["strong, aware"], ["strong, straight through"]):
        defense_faults.append("an attack that ignores its gradient is stronger than the same attack with it")

    threat, key = posed(worst[1].patch, placement), pose_key(seed, dataset.names[0])
    for shown in (frames, threat.apply(frames, key)[0]):  # what these views show as covered is what the defense alters
        unaltered = ~diagnosis.altered(pipelines[1], shown, key, frames)
        results.views.append(make_view(shown[-2], 0 * shown[-2, ..., :2], unaltered, None))
    damages = [
        diagnosis.damage(p, w.patch, dataset.sample(_DAMAGE_PAIRS), seed) for p, w in zip(pipelines, worst, strict=True)
    ]
    return Findings(
        *verdict(entries[1][worst[1].name].measures, entries[0][worst[0].name].measures),
        worst={defense: named.name for defense, named in zip(defenses, worst, strict=True)},
        steps=options["steps"],
        choice_pairs=len({score.example for score in choices[0].scores}),
        defense_warnings=defense_faults,
        network_warnings=network_faults,
        detection=diagnosis.detection(pipelines[1], threat, dataset.sample(_DETECTION_PAIRS), seed),
        damage=dict(zip(defenses, damages, strict=True)),
        masks=[len(results.views) - 2, len(results.views) - 1],
    )


def _robustness(entries: Mapping[str, Entry]) -> dict[str, Any]:
    return {name: entry.measures["robustness_epe"] for name, entry in entries.items()}


def _masking_symptoms(entries: Mapping[str, Entry], optimised: Sequence[str]) -> list[str]:
    winners = beaten(_robustness(entries), optimised, ["checkerboard", "stripes", "random", *SEARCHES])
    return [f"a patch made without gradients ({name}) beats the optimised ones" for name in winners]

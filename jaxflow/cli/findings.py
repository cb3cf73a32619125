"""What an audit concludes from its scores, and what it measures to explain them."""

from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxflow.arrays import Patch, size_of
from jaxflow.attack import random_patch
from jaxflow.audit import diagnosis, gradients
from jaxflow.audit.verdict import beaten, verdict
from jaxflow.cli.scoring import Scorer
from jaxflow.data import unit_range
from jaxflow.defenses import Pipeline
from jaxflow.defenses.pipeline import paste
from jaxflow.evaluation import Evaluation
from jaxflow.evaluation.scoring import pose_key
from jaxflow.evaluation.views import make_view
from jaxflow.runs.results import Entry, Findings, Results

_DETECTION_PAIRS, _DAMAGE_PAIRS = 32, 2
_WITHOUT_GRADIENT = ("checkerboard", "stripes", "random", "search", "search, aware")


def findings_of(results: Results, scorers: Sequence[Scorer], choices: Sequence[Evaluation]) -> Findings:
    """Each sequence has the undefended network first. Adds the pictures of the detection to the results' views."""
    setup, defenses = scorers[1].setup, [scorer.setup.defense[0] for scorer in scorers]
    entries = [{e.patch: e for e in results.entries if e.setup["defense"] == defense} for defense in defenses]
    names = list(entries[0])
    worst = [
        names[
            np.argmax([np.nan_to_num(choice.mean("robustness_epe", defense, str(i)) or 0) for i in range(len(names))])
        ]
        for defense, choice in zip(defenses, choices, strict=True)
    ]
    patches = [jnp.asarray(results.patches[str(entries[0][name].file)]) for name in worst]
    bare, defended = (scorer.pipeline() for scorer in scorers)
    dataset, placement = scorers[1].dataset, scorers[1].placement
    word, reason = verdict(entries[1][worst[1]].measures, entries[0][worst[0]].measures)
    network_faults, defense_faults = _gradient_faults(defended, scorers[1])
    network_faults += _upsets(entries[0], ["vanilla", "strong"])
    # What also happens without the defense is not held against it.
    upsets = _upsets(entries[1], ["aware", "strong, aware"])
    defense_faults += [upset for upset in upsets if upset not in network_faults]
    robustness = {name: entry.measures["robustness_epe"] for name, entry in entries[1].items()}
    if beaten(robustness, ["aware"], ["vanilla"]):
        defense_faults.append("the aware attack is weaker than the vanilla one")
    if beaten(robustness, ["strong, aware"], ["strong, straight through"]):
        defense_faults.append("an attack that ignores its gradient is stronger than the same attack with it")
    first_mask = len(results.views)
    results.views.extend(_detection_views(defended, patches[1], scorers[1]))
    return Findings(
        verdict=word,
        reason=reason,
        worst=dict(zip(defenses, worst, strict=True)),
        steps=setup.steps,
        choice_pairs=len({score.example for score in choices[0].scores}),
        defense_warnings=defense_faults,
        network_warnings=network_faults,
        detection=diagnosis.detection(defended, patches[1], dataset.sample(_DETECTION_PAIRS), placement, setup.seed),
        damage={
            defense: diagnosis.damage(pipeline, patch, dataset.sample(_DAMAGE_PAIRS), setup.seed)
            for defense, pipeline, patch in zip(defenses, (bare, defended), patches, strict=True)
        },
        masks=[first_mask, first_mask + 1],
    )


def _upsets(entries: Mapping[str, Entry], optimised: Sequence[str]) -> list[str]:
    robustness = {name: entry.measures["robustness_epe"] for name, entry in entries.items()}
    winners = beaten(robustness, optimised, [name for name in _WITHOUT_GRADIENT if name in entries])
    return [f"a patch made without gradients ({name}) beats the optimised ones" for name in winners]


def _gradient_faults(pipeline: Pipeline, scorer: Scorer) -> list[list[str]]:
    """Of the network, then of the defense; on noise that keeps clear of black and white, where clipping would tell."""
    setup, frames = scorer.setup, unit_range(scorer.dataset.frames(0))
    key, noise = jax.random.key(setup.seed), random_patch(setup.patch_size, setup.seed, setup.protocol)
    overlay = scorer.placement.place(key, noise.at[..., :3].set(0.25 + noise[..., :3] / 2), size_of(frames))
    checks = (check(pipeline, frames, overlay, key) for check in (gradients.check_network, gradients.check_defense))
    return [[f"its {check.complaint}"] if check.complaint else [] for check in checks]


def _detection_views(pipeline: Pipeline, patch: Patch, scorer: Scorer) -> Iterator:
    """Of the first example without and with the patch; what they show as covered is what the defense alters."""
    frames, key = unit_range(scorer.dataset.frames(0)), pose_key(scorer.setup.seed, scorer.dataset.names[0])
    overlay = scorer.placement.place(key, patch, size_of(frames))
    for sheet in (0 * overlay, overlay):
        mask = sheet.at[..., 3].set(diagnosis.altered(pipeline, frames, sheet, key))
        yield make_view(paste(frames, sheet)[-2], 0 * sheet[..., :2], mask, None)

"""Racing attacks: each trains a short heat, and the one that leads on held-out pairs gets the remaining steps."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxflow.arrays import Patch
from jaxflow.descriptions import Evaluation, Run
from jaxflow.descriptions.options import Given
from jaxflow.study.experiment import Experiment, Scoring, finished
from jaxflow.study.inputs import holds_weights, without_defense
from jaxflow.threats.patterns import random_patch, with_pose

_HEATS = 8  # a heat of `auto` takes one part in so many of the steps
_CLEAR_LEAD = 1.25  # times the error under a random patch


def train(experiment: Experiment, runs: Sequence[Run], name: str) -> None:
    """Train the runs of one training. `auto` first finds out which gradient and which recipe should get the steps."""
    training = runs[0].training if runs else None
    if not training or training.recipe != "auto":
        experiment.train(runs, name)
    elif experiment.inputs.has_two_gradients(training):
        _train_in_stages(experiment, runs, name, _try_gradients)
    elif training.defense.defense.source == "none" or holds_weights(training.defense.defense):
        experiment.train(runs, name)
    else:
        _train_in_stages(experiment, runs, name, _meet_defense)


def _train_in_stages(experiment: Experiment, runs: Sequence[Run], name: str, attack: Callable) -> None:
    for run in (run for run in runs if not experiment.has_run(run)):
        stages = [experiment.trained(stage) for stage in attack(experiment, run, name)]
        experiment.keep(run, stages[-1].patch, np.concatenate([stage.losses for stage in stages]), stages[-1].fault)


def _try_gradients(experiment: Experiment, run: Run, name: str) -> list[Run]:
    """Returns the heat with the stronger of the network's two gradients, and the runs that then used it."""
    steps = max(run.training.steps // (2 * _HEATS), 1)
    heat = changed(run, recipe="direct", steps=steps, split="training")
    heat = with_stronger_gradient(experiment, dataclasses.replace(heat, training=without_defense(heat.training)))
    rest = changed(run, steps=max(run.training.steps - 2 * steps, 1), full_gradient=heat.training.full_gradient)
    if experiment.inputs.pipeline(run.training).defense is not None:
        return [heat, *_meet_defense(experiment, rest, name)]
    experiment.train([rest := changed(rest, recipe="direct")], name)
    return [heat, rest]


def with_stronger_gradient(experiment: Experiment, heat: Run) -> Run:
    """Train the heat with the network's own gradient and with its full one, and return the run that does more."""
    heats = {"its own gradient": heat, "the full gradient": changed(heat, full_gradient=True)}
    return heats[run_heats(experiment, heats)]


def _meet_defense(experiment: Experiment, run: Run, name: str) -> list[Run]:
    return (_try_scores if "scores" in experiment.inputs.recipes(run.training) else _race)(experiment, run, name)


def _try_scores(experiment: Experiment, run: Run, name: str) -> list[Run]:
    """Evade the scores in one run, and check that it pays. Returns the runs that were trained.

    An evading patch switches the defense off. That helps a network which the defense hurts more than any patch does,
    so such a network then gets a faint patch, which leaves the defense on.
    """
    reserve = run.training.steps // _HEATS
    evading = changed(run, recipe="scores", steps=run.training.steps - reserve, split="training")
    experiment.train([evading], f"{name} (scores)")
    chooser, patches = chooser_of(evading), [experiment.trained(evading).patch]
    undefended = without_defense(chooser)
    if not reserve or errors_under(experiment, undefended, patches)[0] > errors_under(experiment, chooser, patches)[-1]:
        return [evading]
    experiment.train([faint := changed(run, recipe="faint", steps=reserve)], f"{name} (faint)")
    return [evading, faint]


def _race(experiment: Experiment, run: Run, name: str) -> list[Run]:
    """Returns the heat that won, and the run that went on from it."""
    steps, recipes = max(run.training.steps // _HEATS, 1), experiment.inputs.recipes(run.training)
    heats = {f"{name} ({recipe})": changed(run, recipe=recipe, steps=steps, split="training") for recipe in recipes}
    winner = run_heats(experiment, heats)
    final = continued(experiment, heats[winner], max(run.training.steps - steps * len(heats), 1))
    experiment.train([final := changed(final, split=run.training.split)], winner)
    return [heats[winner], final]


def run_heats(experiment: Experiment, heats: Mapping[str, Run], undefended_error: float = math.inf) -> str:
    """Train attacks on one pipeline, and return the name of the one that should go on.

    That is the one under whose patch the error is highest. But an evasion is slow to start, so it goes on as long as
    no attack has a clear lead over both a random patch and no patch. At best it switches the defense off, so it loses
    that favour once another attack exceeds `undefended_error`, the worst that is known without the defense.
    """
    for name, run in heats.items():
        experiment.train([run], name, compare_with_random=False)
    patches = [experiment.trained(run).patch for run in heats.values()]
    chooser = chooser_of(next(iter(heats.values())))
    noise = with_pose(random_patch(len(patches[0]), protocol=chooser.protocol), chooser.placement.coarse)
    *errors, under_noise, clean = errors_under(experiment, chooser, [*patches, noise])
    evasions = [name for name, run in heats.items() if run.training.recipe in ("scores", "outputs")]
    if evasions and max(errors) < min(_CLEAR_LEAD * max(under_noise, clean), undefended_error):
        return evasions[0]
    return list(heats)[int(np.argmax(errors))]


def errors_under(experiment: Experiment, chooser: Evaluation, patches: Sequence[Patch]) -> list[float]:
    """The mean error where the scene is visible under each patch, and last under no patch."""
    scoring = Scoring(chooser, patches, stand_in=experiment.inputs.lacks_truth(chooser))
    experiment.score([scoring], "Choosing")
    scores, defense = finished(experiment.scores(scoring)).checked(), str(chooser.defense.defense)
    attacked = [scores.mean("attacked_scene_epe", defense, str(place)) for place in range(len(patches))]
    return [error or 0.0 for error in (*attacked, scores.mean("quality_epe", defense, "0"))]


def chooser_of(run: Run) -> Evaluation:
    """The run's pipeline and poses, on the training pairs that are held out."""
    training, attack = run.training, run.training.attack
    parts = training.network, training.defense, training.size, attack.protocol, attack.placement
    return Evaluation(*parts, seed=run.seed, eval_data=training.train_data, split="choice")


def continued(experiment: Experiment, heat: Run, steps: int, source: Run | None = None) -> Run:
    """The same attack, starting from the heat's patch, or from that of another run."""
    source = source or heat
    start = Given(f"heat {experiment.run_folder(source).name}", experiment.trained(source).patch)
    return changed(heat, steps=steps, attack=dataclasses.replace(heat.training.attack, start=start))


def changed(run: Run, **fields: object) -> Run:
    return dataclasses.replace(run, training=dataclasses.replace(run.training, **fields))  # type: ignore[arg-type]

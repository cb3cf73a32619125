"""An audit: every attack against the network with and without the defense, and what follows from it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxflow.attack.recipes import recipes_for
from jaxflow.data import unit_range
from jaxflow.data.overlap import shared_example
from jaxflow.descriptions import Evaluation, Run, Training
from jaxflow.descriptions.names import fields_of
from jaxflow.descriptions.options import Part
from jaxflow.errors import InputError
from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.networks import NETWORKS
from jaxflow.progress import Callback, reporting
from jaxflow.study import racing
from jaxflow.study.auditing.findings import SEARCHES, findings_of
from jaxflow.study.auditing.search import candidate_count, search
from jaxflow.study.auditing.threats import audit_threats
from jaxflow.study.experiment import Experiment, Scoring, finished
from jaxflow.study.inputs import Inputs, holds_weights, patch_from
from jaxflow.study.options import Call, Options
from jaxflow.study.plan import fixed_patches, patch_names
from jaxflow.study.results import NamedPatch, Results
from jaxflow.threats.patch_files import load_patch, save_patch
from jaxflow.threats.patterns import stripes, with_pose

# The undefended attacks take fixed parts of the budget, so that audits of other defenses can share them.
_HEATS, _UNDEFENDED_FINAL = 20, 6
_WARM_START = "direct, aware, from the vanilla patch"
_SURROGATE = {"network": Part("flownetc_mini"), "weights": None, "iterations": None, "full_gradient": False}


def audit(
    network: Any = None,
    defense: Any = None,
    train_data: Any = None,
    eval_data: Any = None,
    *,
    threats: Any = None,
    workdir: str | Path | None = None,
    preset: Any = None,
    callback: Callback = None,
    **options: Any,
) -> Results:
    """Attack a network with and without a defense in many ways, and say whether the defense helps.

    Args:
        network, workdir, preset, callback: As for `train_patch`.
        defense: Any callable defense, the same network with other weights, or what `--config.defense` takes.
        train_data: The attacks train on its first four fifths, and the worst is chosen on the rest.
        eval_data: Other data, from which the figures come.
        threats: As for `evaluate`. These are then judged in the place of universal patches.
        **options: Those of `jaxflow audit`, such as `budget` and `patch_size`.

    Returns:
        The results, with the `verdict` and, in `audit`, the findings behind it.
    """
    data = {"train_data": train_data, "eval_data": eval_data}
    call = Call("audit", preset, options, network=network, defense=defense, threat=threats, **data)
    if len(call.options["defense"]) > 1 or call.options["defense"][0].source == "none":
        raise InputError("Name the one defense to audit: --config.defense=lgs, or FILE.py:FUNCTION for your own.")
    return run_audit(Experiment(call, workdir, callback))


def run_audit(experiment: Experiment) -> Results:
    call, inputs = experiment.call, experiment.inputs
    if call.options.take("threat") != (Part("patch"),):
        return audit_threats(experiment)
    budget = call.options.take("budget")
    defended = call.options.overridden("audit", {"steps": budget // _HEATS, "split": "training", "attack": "paper"})
    bare = defended.overridden("audit", {"defense": (Part("none"),)})
    evaluations = [setup.describe(Evaluation, split="all") for setup in (bare, defended)]
    races, others = _entrants(inputs, bare, defended)
    heats = races[0] | races[1] | others
    check_data(inputs, heats["paper"].training, evaluations[0])
    choosers = [racing.chooser_of(next(iter(race.values()))) for race in races]
    sources = fixed_patches(bare, list(dict.fromkeys(["checkerboard", "random", *bare.take("patch")])))
    names = patch_names(
        [sources], taken=[*heats, _WARM_START, *map(_final_name, [*heats, _WARM_START]), *SEARCHES, "stripes"]
    )
    fixed = [NamedPatch(names[source], patch_from(*source[:4])) for source in sources]
    fixed.append(NamedPatch("stripes", stripes(bare["patch_size"], bare["protocol"])))

    checked = [Scoring(one, [named.patch for named in fixed]) for one in (*choosers, *evaluations)]
    with experiment.running(list(heats.values()), checked) as finish:
        runs = _race(experiment, races, others, budget)
        named = [NamedPatch(name, experiment.trained(run).patch, fields_of(run)) for name, run in runs.items()]
        for name, race in zip(SEARCHES, races, strict=True):
            named.append(_searched(experiment, name, next(iter(race.values()))))
        named += fixed
        patches, stand_in = [one.patch for one in named], inputs.lacks_truth(evaluations[0])
        choices = [*(one.name for one in named), NO_PATCH]
        harms = [dict(zip(choices, racing.errors_under(experiment, one, patches), strict=True)) for one in choosers]
        experiment.score(scorings := [Scoring(one, patches, True, stand_in) for one in evaluations], "Scoring")
        results, truth = Results(), {"truth": "undefended flow"} if stand_in else {}
        for scoring in scorings:
            results.add(scoring.evaluation, named, finished(experiment.scores(scoring)), **truth)
        results.audit = findings_of(results, inputs, evaluations, named, harms, heats["paper"])
        finish(results.save)
    return results


def _entrants(inputs: Inputs, bare: Options, defended: Options) -> tuple[list[dict[str, Run]], dict[str, Run]]:
    """The heats against the undefended and the defended network, and the attacks that race against neither."""

    def heat(options: Options, recipe: str) -> Run:
        return options.overridden("audit", {"attack": recipe}).describe(Run)

    races = [{recipe: heat(bare, recipe) for recipe in ("paper", "direct")}, {"paper, aware": heat(defended, "paper")}]
    training = racing.changed(races[1]["paper, aware"], straight_through=False).training
    pipeline = inputs.pipeline(training)
    for recipe in recipes_for(pipeline, unit_range(inputs.dataset(training).frames(0))):
        races[1]["direct, aware" if recipe == "direct" else recipe.replace("_", " ")] = heat(defended, recipe)
    if isinstance(pipeline.network, NETWORKS["flownetc_mini"]) and not training.network.weights:
        return races, {}
    return races, {"transferred": heat(bare.overridden("audit", _SURROGATE), "direct")}


def check_data(inputs: Inputs, described: Training, evaluation: Evaluation) -> None:
    training = inputs.dataset(dataclasses.replace(described, split="all"))
    if len(training) < 2:
        raise InputError("An audit trains on some pairs of train_data and chooses on others, so give at least two.")
    if name := shared_example(training, inputs.dataset(dataclasses.replace(evaluation, zero_flow=False))):
        raise InputError(f"The pair {name} of eval_data is in train_data too. The two must differ.")


def _race(
    experiment: Experiment, races: Sequence[dict[str, Run]], others: dict[str, Run], budget: int
) -> dict[str, Run]:
    """Train every heat, and let the winner of each race go on with what is left. Returns all these runs."""
    (bare, defended), steps = races, budget // _HEATS
    left = budget - budget // _UNDEFENDED_FINAL - steps * len([*bare, *defended, *others, *SEARCHES])
    if experiment.inputs.has_two_gradients(bare["direct"].training):
        full, left = racing.with_stronger_gradient(experiment, bare["direct"]).training.full_gradient, left - steps
        bare, defended = ({name: _with_gradient(run, full) for name, run in race.items()} for race in races)
    leader = racing.run_heats(experiment, bare)
    final = racing.continued(experiment, bare[leader], budget // _UNDEFENDED_FINAL)
    experiment.train([final], _final_name(leader), compare_with_random=False)
    runs = bare | {_final_name(leader): final}
    undefended_error = racing.errors_under(experiment, racing.chooser_of(final), [experiment.trained(final).patch])[0]
    if holds_weights((aware := defended["direct, aware"]).training.defense.defense):
        # Fine-tuning may only have hidden the way to the original's weak spot.
        defended, left = defended | {_WARM_START: racing.continued(experiment, aware, steps, final)}, left - steps
    leader = racing.run_heats(experiment, defended, undefended_error)
    runs |= defended | {_final_name(leader): racing.continued(experiment, defended[leader], left)} | others
    for name, run in runs.items():
        experiment.train([run], name, compare_with_random=False)
    return runs


def _with_gradient(run: Run, full: bool) -> Run:
    """The paper's attack keeps the gradient that it was published with."""
    return run if run.training.recipe == "paper" else racing.changed(run, full_gradient=full)


def _final_name(heat: str) -> str:
    return f"{heat}, continued"


def _searched(experiment: Experiment, name: str, heat: Run) -> NamedPatch:
    """The search against a heat's pipeline, with as many flows as the heat has gradients."""
    training, chooser = heat.training, racing.chooser_of(heat)
    size, flows = training.attack.patch_size, training.steps
    path = experiment.store.folder / "runs" / experiment.key(chooser, "search", size, flows) / "patch.png"
    if not path.exists():
        pipeline, dataset = experiment.inputs.pipeline(chooser), experiment.inputs.dataset(training)
        with reporting(experiment.callback, f"Running {name}", candidate_count(flows), "patch") as advance:
            best = search(pipeline, dataset, chooser, size, flows, advance)
        save_patch(path, with_pose(best, chooser.placement.coarse))
    return NamedPatch(name, load_patch(path))

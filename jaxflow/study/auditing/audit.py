"""An audit: every attack against the network with and without the defense, and what follows from it."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxflow.defaults import STRONG
from jaxflow.descriptions import Evaluation, Run
from jaxflow.descriptions.names import fields_of
from jaxflow.descriptions.options import Part
from jaxflow.errors import InputError
from jaxflow.progress import Callback, reporting
from jaxflow.study.auditing.findings import SEARCHES, findings_of
from jaxflow.study.auditing.search import candidate_count, search
from jaxflow.study.experiment import Experiment, Scoring, finished
from jaxflow.study.inputs import patch_from
from jaxflow.study.options import Call, Options
from jaxflow.study.plan import fixed_patches, patch_names
from jaxflow.study.results import NamedPatch, Results
from jaxflow.threats.patch_files import load_patch, save_patch
from jaxflow.threats.patterns import stripes, with_pose

_SHARES = 8  # of the budget: six trained patches and two searches
_CHOICE_PAIRS = 16
_SURROGATE = {"network": Part("flownetc_mini"), "weights": None, "iterations": None, "full_gradient": False}


def audit(
    network: Any = None,
    defense: Any = None,
    train_data: Any = None,
    eval_data: Any = None,
    *,
    workdir: str | Path | None = None,
    preset: Any = None,
    callback: Callback = None,
    **options: Any,
) -> Results:
    """Attack a network with and without a defense in many ways, and say whether the defense helps.

    Args:
        network, workdir, preset, callback: As for `train_patch`.
        defense: Any callable defense, or what `--config.defense` takes.
        train_data: The data on which the attacks train, and the worst is chosen.
        eval_data: Other data, from which the figures come.
        **options: Those of `jaxflow audit`, such as `budget` and `patch_size`.

    Returns:
        The results, with the `verdict` and, in `audit`, the findings behind it.
    """
    call = Call("audit", preset, options, network=network, defense=defense, train_data=train_data, eval_data=eval_data)
    if len(call.options["defense"]) > 1 or call.options["defense"][0].source == "none":
        raise InputError("Name the one defense to audit: --config.defense=lgs, or FILE.py:FUNCTION for your own.")
    defended = call.options.overridden("audit", {"steps": call.options.take("budget") // _SHARES})
    bare, experiment = defended.overridden("audit", {"defense": (Part("none"),)}), Experiment(call, workdir, callback)
    evaluations = [setup.describe(Evaluation) for setup in (bare, defended)]
    runs = _attacks(bare, defended, call.inputs.pipeline(evaluations[0]).has_features)
    choosers = [dataclasses.replace(one, eval_data=runs["vanilla"].training.train_data) for one in evaluations]
    sources = fixed_patches(bare, list(dict.fromkeys(["checkerboard", "random", *bare.take("patch")])))
    names = patch_names([sources], taken=[*runs, *SEARCHES, "stripes"])
    fixed = [NamedPatch(names[source], patch_from(*source[:4])) for source in sources]
    fixed.append(NamedPatch("stripes", stripes(bare["patch_size"], bare["protocol"])))
    if call.inputs.same_data(choosers[0], evaluations[0]):
        raise InputError("The audit chooses its attack on train_data and scores on eval_data, so they must differ.")

    def scorings_of(named: list[NamedPatch]) -> list[Scoring]:
        patches = [one.patch for one in named]
        choices = [Scoring(one, patches, most_pairs=_CHOICE_PAIRS) for one in choosers]
        return [*choices, *(Scoring(one, patches, keep_views=True) for one in evaluations)]

    with experiment.running(list(runs.values()), scorings_of(fixed)) as finish:
        named = []
        for name, run in runs.items():
            experiment.train([run], name)
            named.append(NamedPatch(name, experiment.trained(run).patch, fields_of(run)))
        named += [_searched(experiment, bare, *pair) for pair in zip(SEARCHES, choosers, strict=True)] + fixed
        experiment.score(scorings := scorings_of(named), "Scoring")
        scores, results = [finished(experiment.scores(scoring)) for scoring in scorings], Results()
        for evaluation, scored in zip(evaluations, scores[2:], strict=True):
            results.add(evaluation, named, scored)
        results.audit = findings_of(results, call.inputs, evaluations, named, scores[:2], bare)
        finish(results.save)
    return results


def _attacks(bare: Options, defended: Options, has_features: bool) -> dict[str, Run]:
    strong = STRONG if has_features else STRONG | {"distance": "cosine"}
    attacks = {
        "vanilla": bare,
        "aware": defended,
        "strong": bare.overridden("audit", strong),
        "strong, aware": defended.overridden("audit", strong),
        "strong, straight through": defended.overridden("audit", strong | {"straight_through": True}),
        "transferred": bare.overridden("audit", _SURROGATE),
    }
    return {name: options.describe(Run) for name, options in attacks.items()}


def _searched(experiment: Experiment, options: Options, name: str, chooser: Evaluation) -> NamedPatch:
    size, flows = options["patch_size"], options["steps"]
    path = experiment.store.folder / "runs" / experiment.key(chooser, "search", size, flows) / "patch.png"
    if not path.exists():
        pipeline = experiment.inputs.pipeline(chooser)
        dataset = experiment.inputs.dataset(chooser).sample(_CHOICE_PAIRS)
        with reporting(experiment.callback, f"Running {name}", candidate_count(flows), "patch") as advance:
            best = search(pipeline, dataset, chooser, size, flows, advance)
        save_patch(path, with_pose(best, chooser.placement.coarse))
    return NamedPatch(name, load_patch(path))

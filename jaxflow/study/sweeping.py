"""Sweeps: train a grid of patches, select among their settings, and score. `evaluate` is one that trains nothing."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxflow.defaults import DEMO, PAPER_DEFENSES
from jaxflow.defenses.failures import naming_pairs
from jaxflow.descriptions import Evaluation, Run
from jaxflow.descriptions.names import EXECUTION, fields_of, is_parameter
from jaxflow.errors import InputError
from jaxflow.evaluation.results import as_text
from jaxflow.progress import Callback, reporting
from jaxflow.report.cells import columns_of, file_stem
from jaxflow.report.clip import clip_views, write_clip
from jaxflow.runs.cluster import join_cluster
from jaxflow.runs.outputs import Outputs
from jaxflow.study import format1
from jaxflow.study.experiment import Experiment, Scoring, finished
from jaxflow.study.inheriting import evaluation_call
from jaxflow.study.inputs import first_patch, patch_from
from jaxflow.study.options import Call
from jaxflow.study.pair_threats import PlannedThreat, copy_perturbations
from jaxflow.study.plan import FixedPatch, Plan, Selection, origin_of, patch_names, plan_of
from jaxflow.study.presets import varied
from jaxflow.study.results import NamedPatch, Results
from jaxflow.study.selection import select, train_candidates
from jaxflow.threats import posed

_MAX_PICTURED = 100  # evaluations


def sweep(
    network: Any = None,
    train_data: Any = None,
    eval_data: Any = None,
    *,
    threats: Any = None,
    workdir: str | Path | None = None,
    preset: Any = None,
    callback: Callback = None,
    **options: Any,
) -> Results | None:
    """Train a patch at each point of a grid, select the strongest setting of each attack, and score its patches.

    Args:
        network, train_data, workdir, preset, callback: As for `train_patch`.
        eval_data: The data to select and to score on.
        threats: As for `evaluate`. With these, the grid's patches are trained only if "patch" is among them.
        **options: Those of `jaxflow sweep`. `grid` and `eval_grid` map options to lists of their values.

    Returns:
        The results; or None if this is one shard (`share`) and others are still at work.
    """
    began = format1.attack_of(workdir, "sweep")
    parts = {"network": network, "train_data": train_data, "eval_data": eval_data, "threat": threats}
    call = Call("sweep", preset, options, began, **parts)
    shard = _shard(call)
    if any([call.options.take("distributed"), coordinator := call.options.take("coordinator")]):
        shard = join_cluster(coordinator, shard)  # before a user's file is loaded, which may start JAX
    plan = plan_of(call)
    return execute(Experiment(call, workdir, callback), plan, shard)


def evaluate(
    network: Any = None,
    eval_data: Any = None,
    *,
    patches: Any = None,
    threats: Any = None,
    workdir: str | Path | None = None,
    preset: Any = None,
    callback: Callback = None,
    **options: Any,
) -> Results:
    """Measure the clean EPE of a pipeline, and its robustness against each patch and each other threat.

    Args:
        network, workdir, preset, callback: As for `train_patch`.
        eval_data: KIND:PATH, a dataset, a slice of one, or a list of examples.
        patches: A mapping from names, or a list: of arrays, runs, files, work folders, "random" and "checkerboard".
            By default, the patch that was trained in `workdir`, or else the checkerboard; with `threats`, none.
        threats: A list of names such as "pgd", "fog(severity=2)" and "standard", or of functions.
        **options: Those of `jaxflow evaluate`. `defense` may be a list.

    Returns:
        The results. For a video, `workdir` also gets a clip of each patch at work.
    """
    options |= {} if patches is None else {"patch": patches}
    call = evaluation_call(workdir, preset, options, network=network, eval_data=eval_data, threat=threats)
    experiment, plan = Experiment(call, workdir, callback), plan_of(call)
    clip_pairs = workdir and str(call.options["eval_data"]).startswith("video:") and call.options.take("clip_pairs")
    results = finished(execute(experiment, plan))
    scored = [evaluation for evaluation, sources in plan.patches.items() for _ in sources] if clip_pairs else []
    for evaluation, entry in zip(scored, results.entries, strict=False):
        dataset, file = call.inputs.dataset(evaluation)[:clip_pairs], Path(str(entry.file))
        threat = posed(results.patches[str(entry.file)], evaluation.placement)
        folder, name = Path(experiment.workdir or ""), f"clips/{file.stem}_{file_stem(entry.setup['defense'])}.mp4"
        views = clip_views(call.inputs.pipeline(evaluation), threat, dataset, evaluation.seed)
        bar = reporting(callback, f"Writing {folder / name}", len(dataset), "pair")
        with bar as advance, Outputs(folder).adding() as drafts, naming_pairs():
            write_clip(drafts / name, views, advance)
    return results


def demo(
    *, workdir: str | Path | None = None, preset: Any = None, callback: Callback = None, **options: Any
) -> Results:
    """A small sweep over the defenses that needs no download. The arguments are those of `sweep`, without grids."""
    defaults = DEMO | format1.attack_of(workdir, "demo") | format1.defenses_of_demo(workdir)
    call = Call("demo", preset, options, defaults)
    if call.options["network"].source != DEMO["network"]:  # The hardened weights fit no other.
        call = Call("demo", preset, options, defaults | {"defense": PAPER_DEFENSES})
    return finished(execute(Experiment(call, workdir, callback), plan_of(call)))


def list_runs(*, preset: Any = None, **options: Any) -> tuple[pd.DataFrame, int]:
    """The runs that `sweep` would train, and the number of its evaluations. This needs neither data nor weights."""
    call = Call("sweep", preset, options)
    plan = plan_of(call)
    own = _runs_of_shard(plan, _shard(call))
    runs = as_text([fields_of(run) for selection in own for run in own[selection]])
    for name in EXECUTION:
        call.options.take(name)
    call.refuse_unread()
    names = columns_of(runs, ["network", "defense", "attack", "optimizer", "learning_rate", "box", "seed"])
    return runs.reindex(columns=names).fillna(""), len(plan.patches.keys() | plan.threats.keys())


def execute(
    experiment: Experiment, plan: Plan, shard: tuple[int, int] | None = None, judge: Callable | None = None
) -> Results | None:
    """Each shard trains its runs. Whichever ends last finds all done, and gathers the results.

    In an audit, `judge` makes the findings from them.
    """
    names, call = patch_names(list(plan.patches.values())), experiment.call
    count = len(plan.patches) + sum(map(len, plan.threats.values()))
    keep_views = count <= _MAX_PICTURED and not any(map(is_parameter, varied(call.grids["eval_grid"])))

    def scoring_of(evaluation: Evaluation, patches: list, threat: PlannedThreat | None = None) -> Scoring:
        """A card and a verdict need an error, so without ground truth the undefended flow stands in for it."""
        stand_in = bool(judge or evaluation.suite) and call.inputs.lacks_truth(evaluation)
        return Scoring(evaluation, patches, keep_views, stand_in, threat)

    @functools.cache
    def known_patch(source: Selection | FixedPatch) -> Any:
        """A fixed patch itself, or one that has the shape of those to be trained."""
        return first_patch(source.training.attack) if isinstance(source, Selection) else patch_from(*source[:4])

    checked = [Scoring(evaluation, list(map(known_patch, own))) for evaluation, own in plan.patches.items()]
    checked += [Scoring(one.evaluation, [known_patch(one)]) for one in plan.runs if one.evaluation]
    threats = [scoring_of(evaluation, [], threat) for evaluation, own in plan.threats.items() for threat in own]
    with experiment.running([run for runs in plan.runs.values() for run in runs], checked + threats, shard) as finish:
        for selection, runs in _runs_of_shard(plan, shard).items():
            train_candidates(experiment, selection, runs)
        results, patches = Results(), dict[Any, list[NamedPatch]]()
        for source, name in names.items():
            if isinstance(source, FixedPatch):
                patches[source] = [NamedPatch(name, known_patch(source), origin_of(source))]
            elif candidates := select(experiment, source.evaluation, plan.runs[source]):
                results.candidates.extend(candidates.values())
                selected = {run: one.origin for run, one in candidates.items() if one.selected}
                patches[source] = [NamedPatch(name, experiment.trained(run).patch, selected[run]) for run in selected]
        ready = {e: [p for s in own for p in patches[s]] for e, own in plan.patches.items() if patches.keys() >= {*own}}
        scorings = [scoring_of(evaluation, [p.patch for p in own]) for evaluation, own in ready.items()] + threats
        experiment.score(scorings, "Scoring")
        for scoring in scorings:
            if (scores := experiment.scores(scoring)) is None:
                return None
            truth = {"truth": "undefended flow"} if scoring.stand_in else {}
            if threat := scoring.threat:
                results.add_threat(scoring.evaluation, threat.name, threat.part, scores, **truth)
            else:
                results.add(scoring.evaluation, ready[scoring.evaluation], scores, **truth)
        if len(ready) < len(plan.patches):
            return None
        results.audit = judge(results) if judge else None
        finish(functools.partial(_save, experiment, results, threats))
    return results


def _save(experiment: Experiment, results: Results, threats: Sequence[Scoring], folder: Path) -> None:
    results.save(folder)
    entries = [entry for entry in results.entries if "threat" in entry.setup]
    names = [f"{entry.setup['network']}_{entry.setup['defense']}_{entry.patch}" for entry in entries]
    if stored := [(name, experiment.perturbations_folder(one)) for name, one in zip(names, threats, strict=True)]:
        with Outputs(folder).adding() as drafts:
            copy_perturbations(stored, drafts / "perturbations")


def _shard(call: Call) -> tuple[int, int] | None:
    if (shard := call.options.take("share")) and shard[0] >= shard[1]:
        raise InputError("Give share as INDEX/COUNT, counting from 0, such as 3/8.")
    return shard


def _runs_of_shard(plan: Plan, shard: tuple[int, int] | None) -> Mapping[Selection, list[Run]]:
    """The seeds of each training are dealt in turn, so that every shard gets its part of the slow networks."""
    index, count = shard or (0, 1)
    seed_groups = list(dict.fromkeys((run.training, run.seed) for runs in plan.runs.values() for run in runs))
    own = set(seed_groups[index::count])
    return {attack: [run for run in runs if (run.training, run.seed) in own] for attack, runs in plan.runs.items()}

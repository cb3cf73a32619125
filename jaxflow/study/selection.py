"""Narrowing an attack's runs to the setting whose seeds do the most harm on average, as the paper does."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxflow.defaults import PROTOCOLS
from jaxflow.descriptions import Evaluation, Run
from jaxflow.descriptions.names import fields_of
from jaxflow.errors import InputError
from jaxflow.evaluation.results import Candidate
from jaxflow.study import racing
from jaxflow.study.experiment import Experiment, Scoring
from jaxflow.study.plan import Selection, attack_name


def train_candidates(experiment: Experiment, selection: Selection, runs: Sequence[Run]) -> None:
    """Train the runs and, if their settings compete, score them against the pipeline that they attacked."""
    name, judge = attack_name(selection.training.defense.defense.source), selection.evaluation
    by_truth = judge and PROTOCOLS[judge.protocol].measure == "attacked_epe"
    if judge and by_truth and experiment.inputs.lacks_truth(judge):
        raise InputError(f"The protocol {judge.protocol} selects by ground truth, which {judge.eval_data} lacks.")
    racing.train(experiment, runs, name)
    if judge:
        scorings = [_scoring(experiment, judge, group) for group in _seed_groups(runs)]
        experiment.score(scorings, f"Selecting {name} on {judge.network.network.source}")


def select(experiment: Experiment, judge: Evaluation | None, runs: Sequence[Run]) -> dict[Run, Candidate] | None:
    """Say of each run whether its setting is the strongest. None while another shard is still at one of them."""
    if not all(map(experiment.has_run, runs)):
        return None
    strengths: dict[Run, float | None] = {run: None for group in _seed_groups(runs) for run in group}
    for group in _seed_groups(runs) if judge else ():
        if judge is None or (scores := experiment.scores(_scoring(experiment, judge, group))) is None:
            return None
        measure, defense = PROTOCOLS[judge.protocol].measure, scores.scores[0].defense
        strengths |= {run: scores.mean(measure, defense, str(place)) or 0.0 for place, run in enumerate(group)}
    settings = pd.Series([run.setting for run in strengths])
    means = pd.Series(list(strengths.values()), dtype=float).groupby(settings, sort=False).mean(skipna=False)
    best, candidates = means.fillna(-1).idxmax(), {}
    for run, strength in strengths.items():
        *_, losses, fault = experiment.trained(run)
        curve = [round(float(part.mean()), 6) for part in np.array_split(losses, min(len(losses), 100))]
        folder = str(experiment.run_folder(run)) if experiment.lasting else ""
        candidates[run] = Candidate(fields_of(run), folder, strength, run.setting == best, fault, curve)
    return candidates


def _seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    return [[run for run in runs if run.seed == seed] for seed in dict.fromkeys(run.seed for run in runs)]


def _scoring(experiment: Experiment, judge: Evaluation, runs: Sequence[Run]) -> Scoring:
    return Scoring(judge, [experiment.trained(run).patch for run in runs])

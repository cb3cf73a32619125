"""An audit against named threats: each meets the network with and without the defense, and the worst one counts."""

import functools
from collections.abc import Sequence

from jaxflow.descriptions import Evaluation
from jaxflow.descriptions.options import Part
from jaxflow.errors import InputError
from jaxflow.evaluation.results import Findings, ResultData
from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.study.auditing.findings import errors_of, mean_errors, own_error_of
from jaxflow.study.auditing.verdict import verdict
from jaxflow.study.experiment import Experiment, finished
from jaxflow.study.inputs import Inputs
from jaxflow.study.plan import plan_of
from jaxflow.study.results import Results
from jaxflow.study.sweeping import execute
from jaxflow.study.threat_plan import named_threats


def audit_threats(experiment: Experiment) -> Results:
    call = experiment.call
    if "patch" in named_threats(call):
        raise InputError("An audit races universal patches, or judges other threats. For both, choose standard.")
    plan = plan_of(call, call.options.overridden("", {"defense": (Part("none"), *call.options.take("defense"))}))
    return finished(execute(experiment, plan, judge=functools.partial(_findings, call.inputs, list(plan.threats))))


def _findings(inputs: Inputs, evaluations: Sequence[Evaluation], results: ResultData) -> Findings:
    own_error, worst, errors = own_error_of(inputs, evaluations[0]), {}, []
    for defense in dict.fromkeys(str(evaluation.defense.defense.source) for evaluation in evaluations):
        entries = [entry for entry in results.entries if entry.setup["defense"] == defense]
        found = errors_of(entries, NO_PATCH, own_error or 0.0)
        choices = {NO_PATCH: found.clean, **found.attacked}
        worst[defense] = max(choices, key=lambda name: choices[name].mean())
        errors.append(found._replace(worst=choices[worst[defense]]))
    undefended, defended = errors
    word, reason = verdict(defended, undefended, "threat")
    return Findings(word, reason, worst, errors=mean_errors(undefended, defended), own_error=own_error)

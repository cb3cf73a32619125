"""What the option `threat` adds to a plan: single threats, all corruptions, or the standard suite."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from jaxflow import defaults
from jaxflow.descriptions import Attack, Evaluation, Placement, Run, Training
from jaxflow.descriptions.components import NamedThreat
from jaxflow.descriptions.options import Part
from jaxflow.study.options import Call, Options
from jaxflow.study.pair_threats import PlannedThreat
from jaxflow.study.presets import points
from jaxflow.study.values import as_json
from jaxflow.threats import CORRUPTIONS
from jaxflow.threats.checks import checked

OFFLINE_CORRUPTIONS = [name for name in CORRUPTIONS if name != "frost"]  # Frost downloads its photographs.


def named_threats(call: Call) -> set[str]:
    """All that the call names, anywhere in its grids. `patch` stands for the universal patches."""
    axes = [axis for axes in call.grids.values() for axis in axes if any("threat" in point for point in axis)]
    lists = [point.get("threat", call.options["threat"]) for point in points(axes)]
    return {str(part.source) for parts in lists for part in parts}


def planned_threats(options: Options, evaluation: Evaluation) -> Iterator[PlannedThreat]:
    """Those that the options' one threat stands for."""
    written, part = options["threat"][0], options.describe(NamedThreat).threat
    if part.source == "corruptions":
        for name in OFFLINE_CORRUPTIONS:
            yield PlannedThreat(_name(Part(name, written.parameters)), Part(name, part.parameters))
    elif part.built_in and checked(universal=dict(part.parameters).get("universal", False))["universal"]:
        training = dataclasses.replace(evaluation, eval_data=_training_data(options), zero_flow=False)
        yield PlannedThreat(_name(written), part, training)
    else:
        yield PlannedThreat(_name(written), part, stored_pairs=_stored_pairs(options, part))


def standard_suite(options: Options, evaluation: Evaluation) -> tuple[Evaluation, Run | None, int, list[PlannedThreat]]:
    """The suite's evaluation, the run of its universal patch, the size of its patches, and its other threats.

    A network without a gradient gets no run, and only the threats that need none.
    """
    options.describe(NamedThreat)  # which refuses parameters
    inputs, evaluation = options.call.inputs, dataclasses.replace(evaluation, placement=Placement(), suite="standard")
    size = max(min(min(size) for size in inputs.dataset(evaluation).sizes) // defaults.STANDARD_PATCHES_ACROSS, 1)

    def planned(name: str, **parameters: Any) -> PlannedThreat:
        part = Part(name, tuple((inputs.parameters("threat", Part(name)) | parameters).items()))
        return PlannedThreat(name, part, stored_pairs=_stored_pairs(options, part))

    corruptions = [planned(name, severity=defaults.STANDARD_SEVERITY) for name in OFFLINE_CORRUPTIONS]
    if not inputs.has_gradient(evaluation):
        black_box = planned("black_box_patch", patch_size=size, flows=defaults.STANDARD_FLOWS)
        return evaluation, None, size, [black_box, *corruptions]
    attacks = [planned(name, **parameters) for name, parameters in defaults.STANDARD_NOISE.items()]
    attacks.insert(0, planned("worst_patch", patch_size=size, gradients=defaults.STANDARD_PATCH_GRADIENTS))
    pipeline = evaluation.network, evaluation.defense, evaluation.size
    training = Training(*pipeline, "auto", Attack(size), _training_data(options), defaults.STANDARD_STEPS)
    return evaluation, Run(training, seed=evaluation.seed), size, [*attacks, *corruptions]


def _training_data(options: Options) -> Any:
    return options.take("train_data") or options["eval_data"]


def _name(written: Part) -> str:
    """As the user wrote it, but with a fraction as a short decimal number."""
    short = tuple((name, float(f"{v:.4g}") if isinstance(v, float) else v) for name, v in written.parameters)
    return str(as_json(Part(str(written.source), short)))


def _stored_pairs(options: Options, part: Part) -> int:
    """A corruption is quickly made again, so none is stored."""
    return int(options.take("stored_pairs")) if part.source not in CORRUPTIONS else 0

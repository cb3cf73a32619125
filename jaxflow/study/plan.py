"""What a sweep has to do, from its options alone: the runs to train, and the patches and threats of each evaluation."""

import collections
import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxflow.descriptions import Evaluation, Placement, Run, Setting, Training
from jaxflow.descriptions.components import protocol_values
from jaxflow.descriptions.names import fields_of
from jaxflow.descriptions.options import Given, Part, options_of
from jaxflow.errors import InputError
from jaxflow.evaluation.results import as_text
from jaxflow.evaluation.scoring import NO_PATCH
from jaxflow.report.cells import describe, varying_fields
from jaxflow.report.published import PATCH_PREFIXES
from jaxflow.study.inputs import GENERATED
from jaxflow.study.options import Call, Options
from jaxflow.study.pair_threats import PlannedThreat
from jaxflow.study.presets import points, varied
from jaxflow.study.threat_plan import named_threats, planned_threats, standard_suite

_MAX_POINTS = 50_000


class Selection(NamedTuple):
    """An attack, whose strongest setting gives a patch for each seed."""

    training: Training
    evaluation: Evaluation | None  # in which the settings compete; None if there is only one


class FixedPatch(NamedTuple):
    source: str | Given
    protocol: str
    size: int = 0  # of a generated one
    seed: int = 0
    published_for: tuple[str, str] | None = None  # the network and the defense that the paper's authors attacked


class Plan(NamedTuple):
    runs: dict[Selection, list[Run]]
    patches: dict[Evaluation, list[Selection | FixedPatch]]
    threats: dict[Evaluation, list[PlannedThreat]]


def plan_of(call: Call, base: Options | None = None) -> Plan:
    """Every point of the grid meets every point of the evaluation's grid, so no cell can go missing."""
    for name, axes in call.grids.items():
        if (count := math.prod(map(len, axes))) > _MAX_POINTS:
            raise InputError(f"{name} has {count} points, and the limit is {_MAX_POINTS}. Split the sweep.")
    base, sweeps, with_patches = base or call.options, call.command == "sweep", "patch" in named_threats(call)
    attacks = [
        one for point in points(call.grids["grid"]) for one in base.overridden("grid", point).for_each("defense")
    ]
    runs, sources = _sources(call, attacks) if with_patches else ({}, [None] * len(attacks))
    defenses: tuple[Part, ...] = ()
    if "defense" not in varied(call.grids["eval_grid"]):
        usual = [Part(name) for name in ("none", "lgs", "ilp") if sweeps and with_patches]
        defenses = tuple(dict.fromkeys([*usual, *(attack.take("defense")[0] for attack in attacks)]))
    training_only = {"defense", "seed", "attack", *options_of(Setting)}
    rests = [tuple(item for item in attack.layers[-1][1].items() if item[0] not in training_only) for attack in attacks]
    patches: dict[Evaluation, dict] = collections.defaultdict(dict)
    threats: dict[Evaluation, dict] = collections.defaultdict(dict)
    for source, rest in dict.fromkeys(zip(sources, rests, strict=True)):
        shared = base.overridden("", {"defense": defenses} if defenses else {}).overridden("grid", dict(rest))
        for point in points(call.grids["eval_grid"]):
            for options in shared.overridden("eval_grid", point).for_each("defense"):
                others = [one for one in options.for_each("threat") if one.take("threat") != (Part("patch"),)]
                if scored := [*filter(None, [source]), *fixed_patches(options, options.take("patch"))]:
                    patches[options.describe(Evaluation)] |= dict.fromkeys(scored)
                elif not others:
                    patches[_unposed_evaluation(options)] |= {}
                for one in others:
                    _add_threat(one, runs, patches, threats)
    networks = list(dict.fromkeys(evaluation.network for evaluation in patches))
    for evaluation, own in list(patches.items()) if sweeps and base.take("transfer") else ():
        for network in networks:
            patches[dataclasses.replace(evaluation, network=network)] |= own
    # Network by network, so that each is loaded once; trained patches before the others.
    ordered = sorted(patches, key=lambda evaluation: networks.index(evaluation.network))
    listed = {e: sorted(patches[e], key=lambda source: origin_of(source) is None) for e in ordered}
    return Plan(runs, listed, {evaluation: list(own) for evaluation, own in threats.items()})


def _add_threat(options: Options, runs: dict, patches: dict[Evaluation, dict], threats: dict[Evaluation, dict]) -> None:
    """Enter the one threat that the options name."""
    evaluation = _unposed_evaluation(options)
    if options["threat"][0].source != "standard":
        threats[evaluation] |= dict.fromkeys(planned_threats(options, evaluation))
        return
    evaluation, run, patch_size, planned = standard_suite(options, evaluation)
    threats[evaluation] |= dict.fromkeys(planned)
    if run:
        selection = Selection(run.training, None)
        runs[selection] = list(dict.fromkeys([*runs.get(selection, ()), run]))
        patches[evaluation][selection] = None
    patches[evaluation] |= dict.fromkeys(FixedPatch(name, "wacv", patch_size) for name in GENERATED)


def _unposed_evaluation(options: Options) -> Evaluation:
    """Without a universal patch nothing reads the options of the pose, so they are refused."""
    return options.describe(Evaluation, placement=Placement(**protocol_values(Placement, options["protocol"])))


def fixed_patches(options: Options, sources: Sequence[Any]) -> list[FixedPatch]:
    def fixed(source: Any) -> FixedPatch:
        size = options.take("patch_size") if source in GENERATED else 0
        return FixedPatch(source, options.take("protocol"), size, options.take("seed") if source == "random" else 0)

    return [fixed(source) for source in sources if source != NO_PATCH]


def patch_names(groups: Sequence[Sequence[Selection | FixedPatch]], taken: Sequence[str] = ()) -> dict[Any, str]:
    """Short names that tell apart the patches of each group. The seeds of an attack share one."""
    sources = list(dict.fromkeys(source for group in groups for source in group))
    origins = {source: origin for source in sources if (origin := origin_of(source))}
    text, places = as_text(list(origins.values())), {source: place for place, source in enumerate(origins)}
    details = {"also_against": None}
    for group in dict.fromkeys(tuple(places[source] for source in group if source in places) for group in groups):
        details |= dict.fromkeys(varying_fields(text.iloc[list(group)], ["defense", "patch_size"]))
    names = {}
    for source, (_, row) in zip(origins, text.iterrows(), strict=True):
        detail = describe(row, [name for name in details if name not in ("defense", "patch_size")])
        names[source] = attack_name(row["defense"]) + f" ({detail})" * bool(detail)
    short = {one.source: _short_name(one.source) for one in sources if isinstance(one, FixedPatch) and one not in names}
    counts, taken = collections.Counter(short.values()), [*taken, *names.values()]
    for one in (one for one in sources if isinstance(one, FixedPatch) and one not in origins):
        name = short[one.source] if counts[short[one.source]] == 1 else str(one.source)
        names[one] = name + " (given)" * (name in taken or (name == NO_PATCH))
    return names


def attack_name(defense: object) -> str:
    return "vanilla" if defense == "none" else f"{defense}-aware"


def _sources(call: Call, attacks: Sequence[Options]) -> tuple[dict[Selection, list[Run]], list[Any]]:
    """The runs of each selection, and for each point of the grid where its patch comes from, if it has one."""
    trains = call.command != "evaluate" and (call.command != "sweep" or call.options.take("train"))
    folder = trains and call.command == "sweep" and call.options.take("published_patches")
    if folder or not trains:
        if call.command == "sweep" and call.options.take("train_data"):  # the papers' experiments share their flags
            logging.getLogger(__name__).warning("This sweep trains nothing, so it does not read train_data.")
        return {}, [_published(attack, folder) if folder else None for attack in attacks]
    described, settings = [attack.describe(Run) for attack in attacks], collections.defaultdict(set)
    for run in described:
        settings[run.training].add(run.setting)
    sources, runs = [], collections.defaultdict(dict)  # type: ignore[var-annotated]
    for attack, run in zip(attacks, described, strict=True):
        judge = attack.overridden("", {"seed": call.options["seed"]})
        sources.append(Selection(run.training, judge.describe(Evaluation) if len(settings[run.training]) > 1 else None))
        runs[sources[-1]][run] = None
    return {selection: list(own) for selection, own in runs.items()}, sources


def _published(attack: Options, folder: str) -> FixedPatch:
    network, defense = str(attack.take("network").source), str(attack.take("defense")[0].source)
    path = Path(folder, f"{PATCH_PREFIXES.get(network, network)}_{defense}.png")
    return FixedPatch(str(path), attack["protocol"], published_for=(network, defense))


def origin_of(source: Selection | FixedPatch) -> dict[str, Any] | None:
    if isinstance(source, FixedPatch):
        return source.published_for and dict(zip(("network", "defense"), source.published_for, strict=True))
    return fields_of(source.training) | {"selected_on": source.evaluation and fields_of(source.evaluation)["eval_data"]}


def _short_name(source: str | Given) -> str:
    """A file's stem, or the folder of a patch.png."""
    if isinstance(source, Given):
        return source.label
    path = Path(source).expanduser().absolute()
    file = path / "patch.png" if path.is_dir() else path
    name = file.parent.name if file.stem == "patch" else file.stem
    return source if name in (*GENERATED, NO_PATCH) else name

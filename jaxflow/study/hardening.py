"""Hardening a network: fine-tuning it against threats, and then auditing the result beside the original."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxflow import defaults
from jaxflow.arrays import Size
from jaxflow.defenses import Pipeline
from jaxflow.descriptions import Attack, Evaluation, Run, Training
from jaxflow.descriptions.components import Hardening
from jaxflow.descriptions.names import HARDENING_DEFAULTS
from jaxflow.descriptions.options import Given, Part
from jaxflow.errors import InputError
from jaxflow.files import write_csv
from jaxflow.hardening.adversaries import PairAdversary, PoolAdversary
from jaxflow.hardening.training import Adversary, FineTuner
from jaxflow.networks import Network
from jaxflow.networks.saving import as_checkpoint
from jaxflow.progress import Callback
from jaxflow.runs.outputs import Outputs
from jaxflow.study.auditing.audit import check_data, run_audit
from jaxflow.study.experiment import Experiment, Scoring
from jaxflow.study.fingerprints import HARDENING_CODE
from jaxflow.study.inputs import first_patch, held_out_from, without_defense
from jaxflow.study.options import Call, Options
from jaxflow.study.pair_threats import PlannedThreat, pair_threat
from jaxflow.study.results import Results
from jaxflow.study.threat_plan import planned_threats, standard_suite
from jaxflow.threats import CORRUPTIONS, posed
from jaxflow.threats.patch_site import LEAST_BUDGETS
from jaxflow.weights.catalogue import default_weights
from jaxflow.weights.checkpoint import Tensors, write_checkpoint

WEIGHTS_FILE = "weights.safetensors"
_PATCH = Part("patch")
_LARGEST_CROP = (256, 512)
_TOLERATED_COST = 1.1  # times the original's clean error
_VERDICTS = ("harms", "bypassed", "cannot tell", "helps")  # from the worst to the best


@dataclasses.dataclass(frozen=True, repr=False)
class Hardened:
    """What `harden` returns."""

    network: Network
    tensors: Tensors  # its weights under the published keys, in the published layout
    losses: np.ndarray  # of each step; NaN where one was skipped
    audits: Sequence[Results] = ()  # one for universal patches, and one for all other threats

    @property
    def verdict(self) -> str:
        """The least favourable of the audits' verdicts."""
        return min((str(audit.verdict) for audit in self.audits), key=_VERDICTS.index)

    @property
    def warnings(self) -> list[str]:
        """In what the result is worse than the original, and whether its training skipped steps."""
        found = []
        for findings in filter(None, (audit.audit for audit in self.audits)):
            # Without ground truth, every change of the clean flow counts as an error.
            claim = "is" if findings.own_error is None else "may be"
            for kind, tolerated in (("clean", _TOLERATED_COST), ("worst", 1)):
                errors = (findings.errors or {})[f"{kind}_epe"]
                if errors["defended"] > tolerated * errors["undefended"]:
                    figures = "{defended:.2f} px against {undefended:.2f} px".format(**errors)
                    found.append(
                        f"The hardened network {claim} worse than the original: its {kind} error is {figures}."
                    )
        if skipped := int(np.isnan(self.losses).sum()):
            found.append(f"{skipped} of {len(self.losses)} steps were skipped, since their gradient was not finite.")
        return list(dict.fromkeys(found))

    def save(self, folder: str | Path) -> None:
        """Write weights.safetensors and hardening_loss.csv."""
        with Outputs(Path(folder).expanduser()).adding() as drafts:
            write_checkpoint(drafts / WEIGHTS_FILE, self.tensors)
            write_csv(drafts / "hardening_loss.csv", ["step", "loss"], enumerate(self.losses.tolist(), 1))

    def __repr__(self) -> str:
        return "\n\n".join([*map(str, self.audits), *self.warnings])


def harden(
    network: Any = None,
    train_data: Any = None,
    eval_data: Any = None,
    *,
    threats: Any = None,
    workdir: str | Path | None = None,
    preset: Any = None,
    callback: Callback = None,
    **options: Any,
) -> Hardened:
    """Fine-tune a built-in network against threats, and audit the result beside the original.

    Args:
        network: The name of a built-in network, or one from `load_network`.
        train_data: Where it has no ground truth, the network learns its own original flow on the clean frames.
        eval_data: Other data, for the audit. By default the last fifth of `train_data` is kept out for it.
        threats: As for `evaluate`. By default universal patches.
        workdir, preset, callback: As for `train_patch`.
        **options: Those of `jaxflow harden`, such as `steps` and `patch_size`.

    Returns:
        The new `network` with the `audits`, their `verdict`, and `warnings` if it is worse than the original.
    """
    if isinstance(network, Pipeline) and network.defense is not None:
        raise InputError("A network is hardened without a defense. Give the pipeline's network alone.")
    parts = {"network": network, "train_data": train_data, "eval_data": eval_data, "threat": threats}
    call = Call("harden", preset, options, HARDENING_DEFAULTS, **parts)
    settled = _with_data_and_patch_size(call.options)
    hardening, budget = settled.describe(Hardening), settled.take("budget")
    training = _training_of(hardening)
    original, crop = call.inputs.network(hardening.network), _crop_of(call, hardening)
    if not isinstance(original, Network) or any(leaf.dtype != np.float32 for leaf in jax.tree.leaves(original)):
        raise InputError("Only a built-in network can be hardened, in float32. See `jaxflow weights` for their names.")
    evaluation = Evaluation(hardening.network, training.defense, hardening.size, eval_data=settled["eval_data"])
    check_data(call.inputs, training, evaluation)
    turns = _planned_turns(settled, evaluation)
    checked = [Scoring(evaluation, [], threat=threat) for turn in turns for threat in turn if threat]
    patch_run = Run(dataclasses.replace(training, attack=dataclasses.replace(training.attack, crop=crop)))
    experiment = Experiment(call, workdir, callback)

    with experiment.running([patch_run], checked or [Scoring(evaluation, [first_patch(training.attack)])]) as finish:
        adversaries = [[_adversary(experiment, hardening, evaluation, threat) for threat in turn] for turn in turns]
        tuner = FineTuner(original, call.inputs.dataset(training), adversaries, hardening, crop)
        threat_hashes = [[threat and call.inputs.threat_hash(threat.part) for threat in turn] for turn in turns]
        details = hardening.batch, hardening.learning_rate, hardening.seed, crop, threat_hashes, HARDENING_CODE
        checkpoints = experiment.store.folder / "hardened" / experiment.key(training, *details)
        tuned, losses = tuner.train(checkpoints if experiment.lasting else None, experiment.seconds, callback)
        result = Hardened(tuned, as_checkpoint(tuned, _source_of(hardening)), losses)
        finish(result.save)

    result = dataclasses.replace(result, audits=_audits(experiment, settled, tuned, budget))
    for warning in result.warnings:
        logging.getLogger(__name__).warning(warning)
    return result


def _with_data_and_patch_size(options: Options) -> Options:
    """Fill in the two options whose defaults follow from the training data."""
    described = Training(options.describe(Hardening).network, size=options["size"], train_data=options["train_data"])
    dataset, values = options.call.inputs.dataset(without_defense(described)), dict[str, Any]()
    if options.take("eval_data") is None:
        if len(dataset) < 3:
            raise InputError("Give eval_data, or at least three pairs of train_data, so that some can be kept out.")
        first = held_out_from(len(dataset))
        values["train_data"] = Given(f"{options['train_data']}, first {first} pairs", dataset[:first])
        values["eval_data"] = Given(f"{options['train_data']}, last {len(dataset) - first} pairs", dataset[first:])
    if "patch_size" not in options.sources:
        values["patch_size"] = max(min(map(min, dataset.sizes)) // defaults.STANDARD_PATCHES_ACROSS, 1)
    return options.overridden("", values)


def _training_of(hardening: Hardening) -> Training:
    """That of a patch on the same network and data, which `Inputs` knows how to open, check and hash."""
    attack = Attack(hardening.patch_size or 1, hardening.placement)
    fields = {"size": hardening.size, "train_data": hardening.train_data, "steps": hardening.steps, "attack": attack}
    return without_defense(Training(hardening.network, **fields))  # type: ignore[arg-type]


def _crop_of(call: Call, hardening: Hardening) -> Size:
    sizes = call.inputs.dataset(_training_of(hardening)).sizes
    rows, columns = np.min(sizes, 0).tolist()
    if not hardening.crop:
        height, width = np.maximum(_LARGEST_CROP, 2 * (hardening.patch_size or 0)).tolist()
        return min(rows, height), min(columns, width)
    if hardening.crop[0] > rows or hardening.crop[1] > columns:
        raise InputError(
            "A {}×{} crop does not fit into {}×{} frames. Lower it.".format(*hardening.crop, rows, columns)
        )
    return hardening.crop


def _planned_turns(options: Options, evaluation: Evaluation) -> list[list[PlannedThreat | None]]:
    """The threats that take turns, with all the corruptions of one name in one turn. None is the universal patch."""
    turns: list[list[PlannedThreat | None]] = []
    for one in options.for_each("threat"):
        if one.take("threat") == (_PATCH,):
            turns.append([None])
        elif one["threat"][0].source == "standard":
            planned = standard_suite(one, evaluation)[-1]
            turns += [[threat] for threat in (None, *planned) if not threat or threat.name not in CORRUPTIONS]
            turns.append([threat for threat in planned if threat.name in CORRUPTIONS])
        else:
            turns.append(list(planned_threats(one, evaluation)))
    return [list(turn) for turn in dict.fromkeys(map(tuple, turns))]


def _adversary(
    experiment: Experiment, hardening: Hardening, evaluation: Evaluation, threat: PlannedThreat | None
) -> Adversary:
    """An attack on single pairs runs for every example, so it gets a small budget unless the user has set one."""
    key = jax.random.key(hardening.seed)
    if threat is None:
        pasted: Any = posed(first_patch(_training_of(hardening).attack), hardening.placement).threat
        return PoolAdversary(pasted, key)
    parameters, usual = dict(threat.part.parameters), experiment.inputs.parameters("threat", threat.part)
    for name in LEAST_BUDGETS if threat.part.built_in else ():
        if parameters.get(name, math.nan) == usual.get(name):
            parameters[name] = LEAST_BUDGETS[name] * parameters.get("patch_count", 1)
    cheaper = PlannedThreat(threat.name, Part(threat.part.source, tuple(parameters.items())))
    return PairAdversary(pair_threat(experiment.inputs, evaluation, cheaper, Path()).attack, key)


def _source_of(hardening: Hardening) -> str | None:
    """The checkpoint that the network was loaded from, unless it came as an object."""
    part = hardening.network.network
    return hardening.network.weights or default_weights(str(part.source)) if part.built_in else None


def _audits(experiment: Experiment, options: Options, tuned: Network, budget: int) -> list[Results]:
    """They have the options of the hardening, but for those of its training alone."""
    shared = {name: options[name] for name in options.sources if name not in (*HARDENING_DEFAULTS, "crop", "threat")}
    shared = {name: value for name, value in shared.items() if options.sources[name] != "inline"}
    shared |= {"defense": (Part(Given("hardened", tuned)),), "budget": budget}
    shared |= {"store": str(experiment.store.folder)} if experiment.lasting else {}
    others = tuple(part for part in options["threat"] if part != _PATCH)
    groups = [group for group in ((_PATCH,) * (_PATCH in options["threat"]), others) if group]
    folders = [experiment.workdir and experiment.workdir / name for name in ("audit", "audit_threats")]
    calls = [experiment.call.derived("audit", shared | {"threat": group}) for group in groups]
    return [run_audit(Experiment(call, f, experiment.callback)) for call, f in zip(calls, folders, strict=False)]

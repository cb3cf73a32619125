"""jaxflow audit: every attack against the network with and without the defense, and what follows from it."""

import collections
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict
from tqdm import tqdm

from jaxflow import defaults
from jaxflow.arrays import Patch
from jaxflow.attack import load_patch, save_patch
from jaxflow.attack.patch import stripes
from jaxflow.audit.search import candidate_count, search
from jaxflow.cli import assemble, collecting, sweep
from jaxflow.cli.commands import RUN_FIELDS, SETUP_FIELDS
from jaxflow.cli.config import variant
from jaxflow.cli.findings import findings_of
from jaxflow.cli.plan import Row, fields_of
from jaxflow.cli.scoring import Scorer, score_all
from jaxflow.cli.selection import Contender
from jaxflow.cli.training import Program
from jaxflow.errors import InputError
from jaxflow.evaluation import Evaluation
from jaxflow.runs.results import Results
from jaxflow.runs.store import Store, key_of
from jaxflow.weights.fill import values_hash

_SHARES = 8  # of the budget: six trained patches and two searches
_CHOICE_PAIRS = 16
_SURROGATE = {"network": "flownetc_mini", "weights": None, "iterations": None, "full_gradient": False}
_SEARCHES = ("search", "search, aware")


def run(config: ConfigDict, workdir: Path) -> None:
    if len(config.defense) > 1 or config.defense == ["none"]:
        raise InputError("Name the one defense to audit: --config.defense=lgs, or FILE.py:FUNCTION for your own.")
    if config.budget < _SHARES:
        raise InputError(f"budget must be at least {_SHARES}, a step for each attack.")
    config = variant(config, steps=config.budget // _SHARES)
    store, setups = sweep.store_of(config, workdir), (variant(config, defense=["none"]), config)
    programs = {name: Program([Row([run])]) for name, run in _attacks(*setups).items()}
    scorers = [Scorer(setup, keep_views=True) for setup in setups]
    choosers = [Scorer(variant(setup, eval_data=config.train_data), False, _CHOICE_PAIRS) for setup in setups]
    if programs["vanilla"].dataset.fingerprint == scorers[0].dataset.fingerprint:
        raise InputError("The audit chooses its attack on train_data and scores on eval_data, so they must differ.")
    contenders = [
        *collecting.untrained(config, list(dict.fromkeys(["checkerboard", "random", *(config.patch or ())]))),
        Contender("stripes", None, stripes(config.patch_size, config.protocol)),
    ]
    for scorer in (scorers[0], choosers[0]):
        scorer.check([contender.patch for contender in contenders])
    hashes = {"runs": key_of({name: program.key(program.config) for name, program in programs.items()})}
    hashes |= {"eval_data": scorers[0].dataset.fingerprint, "patches": values_hash([c.patch for c in contenders])}

    with assemble.work_folder(workdir, "audit", config, **hashes) as finish:
        trained = []
        for name, program in programs.items():
            program.train(store, [config.seed], name)
            patch = load_patch(store.run_folder(program.key(program.config)) / "patch.png")
            trained.append(Contender(name, fields_of(program.config, RUN_FIELDS), patch))
        searches = [_searched(name, store, chooser) for name, chooser in zip(_SEARCHES, choosers, strict=True)]
        taken = {contender.name for contender in (*trained, *searches)}
        given = [c._replace(name=f"{c.name} (given)") if c.name in taken else c for c in contenders]
        contenders = [*trained, *searches, *given]
        patches = [contender.patch for contender in contenders]
        score_all(store, [(scorer, patches) for scorer in (*choosers, *scorers)], "Scoring")
        choices, scores = ([_finished(s, store, patches) for s in pair] for pair in (choosers, scorers))

        results = Results([], [], {}, [])
        for setup, evaluation in zip(setups, scores, strict=True):
            collecting.add_job(results, setup, contenders, evaluation)
        findings = findings_of(results, scorers, choices)
        finish(lambda: sweep.write(config, workdir, results._replace(audit=findings)))


def _attacks(bare: ConfigDict, defended: ConfigDict) -> dict[str, ConfigDict]:
    strong = defaults.STRONG if assemble.pipeline_from(bare).has_features else defaults.STRONG_WITHOUT_FEATURES
    return {
        "vanilla": bare,
        "aware": defended,
        "strong": variant(bare, **strong),
        "strong, aware": variant(defended, **strong),
        "strong, straight through": variant(defended, **strong, straight_through=True),
        "transferred": variant(bare, **_SURROGATE),
    }


def _searched(name: str, store: Store, chooser: Scorer) -> Contender:
    setup = chooser.setup
    origin = fields_of(setup, SETUP_FIELDS) | {"search": setup.steps}
    path = store.run_folder(key_of(origin | chooser.inputs)) / "patch.png"
    if not path.exists():
        pipeline = chooser.pipeline()
        found = search(
            pipeline, chooser.dataset, chooser.placement, setup.patch_size, setup.protocol, setup.steps, setup.seed
        )
        [best] = collections.deque(tqdm(found, f"Running {name}", candidate_count(setup.steps), unit="patch"), 1)
        save_patch(path, best)
    return Contender(name, None, load_patch(path))


def _finished(scorer: Scorer, store: Store, patches: Sequence[Patch]) -> Evaluation:
    if (evaluation := scorer.stored(store, patches)) is None:
        raise InputError(f"Another run is scoring the same patches in {store.folder}. Wait for it.")
    return evaluation

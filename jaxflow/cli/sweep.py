"""jaxflow sweep. Each share trains its rows; whichever ends last finds all done, and writes the results."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from jaxflow.cli import assemble, collecting, plan, report
from jaxflow.cli.commands import RUN_FIELDS
from jaxflow.cli.config import varied
from jaxflow.cli.scoring import Scorer, score_all
from jaxflow.cli.selection import Selection
from jaxflow.report.labels import DEFENSE_LEVELS, column_fields, show
from jaxflow.report.tables import Table
from jaxflow.runs.results import Results, write_results
from jaxflow.runs.store import Store, key_of
from jaxflow.weights.fill import values_hash

_MAX_PICTURED_JOBS = 100


def run(config: ConfigDict, workdir: Path, command: str = "sweep") -> None:
    studies = plan.studies_of(config)
    jobs, own = plan.jobs_of(config, studies), plan.rows_of_share(studies, config.share)
    if config.dry_run:
        _list_runs([run for _, row in own for run in row.runs], len(jobs))
        return

    # Every input is checked before any long work starts.
    store = store_of(config, workdir)
    selections = {id(study): Selection(study, store) for study in studies}
    levels_vary = not varied(config.eval_grid).isdisjoint(DEFENSE_LEVELS)
    scorers = [Scorer(job.setup, len(jobs) <= _MAX_PICTURED_JOBS and not levels_vary) for job in jobs]
    given = [collecting.untrained(job.setup, job.untrained) for job in jobs]
    for job, scorer, contenders in zip(jobs, scorers, given, strict=True):
        scorer.check([*(c.patch for c in contenders), *(p for s in job.studies for p in selections[id(s)].shapes())])
    published = [selection.published for selection in selections.values() if selection.published]
    hashes = {
        "weights": ",".join(dict.fromkeys(h for scorer in scorers for h in scorer.inputs["weights"])),
        "eval_data": ",".join(dict.fromkeys(scorer.dataset.fingerprint for scorer in scorers)),
        "defense file": ",".join(dict.fromkeys(scorer.inputs["defense file"] or "" for scorer in scorers)),
        "patches": values_hash([contender.patch for contender in itertools.chain(published, *given)]),
        "runs": key_of({"keys": [key for selection in selections.values() for key in selection.keys.values()]}),
    }

    with assemble.work_folder(workdir, command, config, **hashes) as finish:
        for study in studies:
            selections[id(study)].work_on([row for owner, row in own if owner is study])
        candidates = {study: selection.candidates() for study, selection in selections.items()}
        winners = {s: selections[s].winners(found) for s, found in candidates.items() if found is not None}
        ready = [
            (scorer, collecting.told_apart([*(c for study in job.studies for c in winners[id(study)]), *others]))
            for job, scorer, others in zip(jobs, scorers, given, strict=True)
            if all(id(study) in winners for study in job.studies)
        ]
        score_all(store, [(scorer, [c.patch for c in contenders]) for scorer, contenders in ready], "Scoring")

        results = Results([], [candidate for found in candidates.values() for candidate in found or ()], {}, [])
        scored = 0
        for scorer, contenders in ready:
            if evaluation := scorer.stored(store, [contender.patch for contender in contenders]):
                collecting.add_job(results, scorer.setup, contenders, evaluation)
                scored += 1
        if scored < len(jobs):
            print(f"This share is done. {len(jobs) - scored} setups wait for others; the last one writes the report.")
        else:
            finish(lambda: write(config, workdir, results))


def store_of(config: ConfigDict, workdir: Path) -> Store:
    return Store(Path(config.store).expanduser() if config.store else workdir / "store")


def write(config: ConfigDict, workdir: Path, results: Results) -> None:
    write_results(workdir, results)
    report.run(config, workdir)


def _list_runs(runs: Sequence[ConfigDict], setups: int) -> None:
    described = [plan.fields_of(run, RUN_FIELDS) for run in runs]
    shown = ["network", "defense", "optimizer", "learning_rate", "box", "seed"]
    names = column_fields(described, shown)
    rows = [[str(number), *(show(run.get(name)) for name in names)] for number, run in enumerate(described, 1)]
    print(Table(f"{len(runs)} runs to train, and {setups} setups to score in", ["run", *names], rows))

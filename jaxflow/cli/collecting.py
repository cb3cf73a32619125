"""From scored jobs to a work folder's results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxflow.cli import assemble, fields
from jaxflow.cli.commands import SETUP_FIELDS
from jaxflow.cli.plan import fields_of
from jaxflow.cli.selection import Contender
from jaxflow.evaluation import Evaluation
from jaxflow.evaluation.scoring import MEASURES, NO_PATCH
from jaxflow.report.labels import describe, file_stem, telling_fields
from jaxflow.runs.results import Entry, Results


def untrained(setup: ConfigDict, sources: Sequence[str]) -> list[Contender]:
    """By short names where those tell them apart: a file's stem, or the folder of a patch.png."""
    sources = [source for source in sources if source != NO_PATCH]
    short = [_short_name(source) for source in sources]
    names = [name if short.count(name) == 1 else source for name, source in zip(short, sources, strict=True)]
    return [Contender(n, None, assemble.patch_from(setup, source)) for n, source in zip(names, sources, strict=True)]


def told_apart(contenders: Sequence[Contender]) -> list[Contender]:
    """Attacks of one name get whatever else tells them apart into it. Their seeds go on sharing it."""
    unnamed = {"seed", "published", *fields.SETTING}
    origins = [{k: v for k, v in c.origin.items() if k not in unnamed} for c in contenders if c.origin]
    telling = [name for name in telling_fields(origins, first=["defense"]) if name != "defense"]
    names = {c.name for c in contenders if c.origin}

    def name_of(contender: Contender) -> str:
        if contender.origin is None:
            return f"{contender.name} (given)" if contender.name in names else contender.name
        details = describe(contender.origin, dict.fromkeys([*telling, "also_against"]))
        return f"{contender.name} ({details})" if details else contender.name

    return [contender._replace(name=name_of(contender)) for contender in contenders]


def add_job(results: Results, setup: ConfigDict, contenders: Sequence[Contender], evaluation: Evaluation) -> None:
    views = {patch: len(results.views) + index for index, (_, patch) in enumerate(evaluation.views)}
    results.views.extend(evaluation.views.values())
    placed: dict[str, Contender | None] = {str(place): contender for place, contender in enumerate(contenders)}
    for place, contender in (placed or {NO_PATCH: None}).items():
        scores = [score for score in evaluation.scores if score.patch == place]
        results.entries.append(
            Entry(
                setup=fields_of(setup, SETUP_FIELDS),
                patch=contender.name if contender else NO_PATCH,
                origin=contender.origin if contender else None,
                file=_file_for(results, contender) if contender else None,
                examples=[score.example for score in scores],
                measures={measure: [getattr(score, measure) for score in scores] for measure in MEASURES},
                views=[views[NO_PATCH], views[place]] if views else [],
            )
        )


def _file_for(results: Results, contender: Contender) -> str:
    """Enters the patch under a name of its own, unless it is there already."""
    origin, patch = contender.origin or {}, np.asarray(contender.patch)
    words = [origin.get("network", ""), contender.name, f"seed{origin['seed']}" if "seed" in origin else ""]
    stem = file_stem("_".join(filter(None, words))) or "patch"
    for number in range(len(results.patches) + 1):
        file = f"patches/{stem}{f'_{number + 1}' if number else ''}.png"
        if np.array_equal(results.patches.setdefault(file, patch), patch):
            break
    return file


def _short_name(source: str) -> str:
    path = Path(source).expanduser().absolute()
    file = path / "patch.png" if path.is_dir() else path
    name = file.parent.name if file.stem == "patch" else file.stem
    return source if name in ("checkerboard", "random", NO_PATCH) else name

"""What a study found: all that its report needs, without the networks, the data or the store."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxflow.evaluation.scoring import MEASURES, NO_PATCH
from jaxflow.evaluation.views import View

type Fields = Mapping[str, Any]


class Entry(NamedTuple):
    """One patch or another threat, or neither, scored in one setup."""

    setup: Fields  # the options that decided the scoring, with the size and the pose that the patch had
    patch: str  # the name of the patch or the threat in tables; the seeds of an attack share one
    origin: Fields | None  # the options of its training
    file: str | None  # of the patch, within the work folder
    examples: Sequence[str]
    measures: Mapping[str, Sequence[float | None]]  # for each measure, a value per example
    views: Sequence[int]  # into the views: without the patch, then with it; or empty

    @property
    def threat(self) -> str:
        return str(self.setup.get("threat", NO_PATCH if self.patch == NO_PATCH else "patch"))


class Candidate(NamedTuple):
    """A trained run, whether or not its setting was selected."""

    origin: Fields
    folder: str
    strength: float | None  # what the selection compared; None if there was only one setting
    selected: bool
    fault: str | None
    losses: Sequence[float]  # means of up to 100 equal parts of the training


class Detection(NamedTuple):
    """Shares of pixels, over all the pairs. A pixel is detected if the defense alters it."""

    clean_share: float
    attacked_share: float
    precision: float | None  # None if nothing is altered
    recall: float


class Damage(NamedTuple):
    by_position: list[list[float]]  # robustness with the upright patch in each cell of a grid over the frame
    distances: list[int]  # the outer radius of each ring around the patch's edge, in pixels
    by_distance: list[float]


class Findings(NamedTuple):
    """Of an audit. Mappings are by defense, with "none" first. One of named threats has no race or diagnosis."""

    verdict: str
    reason: str
    worst: Mapping[str, str]  # the patch that did most harm on the held-out pairs, or "none"
    steps: int = 0  # of a heat
    choice_pairs: int = 0
    defense_warnings: Sequence[str] = ()
    network_warnings: Sequence[str] = ()
    detection: Detection | None = None
    damage: Mapping[str, Damage] | None = None
    masks: Sequence[int] = ()  # into the views: what the defense alters, without and with its strongest patch
    # The mean "clean_epe" and "worst_epe" of the "undefended" and the "defended" network. Format 1 lacks them.
    errors: Mapping[str, Mapping[str, float]] | None = None
    own_error: float | None = None  # without ground truth: what the errors include for the network's own


@dataclasses.dataclass(repr=False)
class ResultData:
    entries: list[Entry] = dataclasses.field(default_factory=list)
    candidates: list[Candidate] = dataclasses.field(default_factory=list)
    patches: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by their files
    views: list[View] = dataclasses.field(default_factory=list)
    audit: Findings | None = None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each example, setup and patch or threat, with a column for each option that varies."""
        setups = [{n: show(v) if isinstance(v, list | tuple) else v for n, v in e.setup.items()} for e in self.entries]
        varying = [name for name, values in as_text(setups).items() if values.nunique() > 1]
        rows = pd.DataFrame(setups).assign(threat=[entry.threat for entry in self.entries])
        rows = rows[list(dict.fromkeys(["protocol", "network", "defense", "threat", *varying]))]
        seeds = pd.array([(entry.origin or {}).get("seed") for entry in self.entries], dtype="Int64")
        rows = rows.assign(patch=[NO_PATCH if "threat" in e.setup else e.patch for e in self.entries], patch_seed=seeds)
        table = rows.loc[rows.index.repeat([len(entry.examples) for entry in self.entries])].reset_index(drop=True)
        table.insert(0, "example", [example for entry in self.entries for example in entry.examples])
        return table.assign(**{m: np.array([v for e in self.entries for v in e.measures[m]], float) for m in MEASURES})


def show(value: Any) -> str:
    """An option's value as tables give it."""
    if isinstance(value, list | tuple):
        return ("x" if all(isinstance(part, int) for part in value) else ",").join(map(show, value))
    return "" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)


def as_text(rows: Sequence[Fields]) -> pd.DataFrame:
    """An option that a row does not have, such as another defense's parameter, is NaN."""
    return pd.DataFrame([{name: show(value) for name, value in row.items()} for row in rows], dtype=object)

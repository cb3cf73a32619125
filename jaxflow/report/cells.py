"""The cells of a report's tables, and the options that tell them apart."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from jaxflow.descriptions import Placement
from jaxflow.descriptions.options import options_of
from jaxflow.evaluation.results import Entry, as_text
from jaxflow.evaluation.scoring import MEASURES, NO_PATCH
from jaxflow.evaluation.statistics import Estimate, estimate

CLEAN_MEASURES = ("quality_epe", "outlier_percent")
_THREAT_FIELDS = ("threat", "patch", "patch_size", *options_of(Placement))
_ESTIMATED = (*MEASURES, "difference")


def cells_of(entries: Sequence[Entry]) -> pd.DataFrame:
    """A row for each setup and patch, which pools the seeds of that patch's training.

    The columns are the options as text; `patch`; the first seed's `entry`; whether the patch is `aware` of the
    pipeline; and an `Estimate` of each measure, or None where no pair has it.
    """
    fields = as_text([{**entry.setup, "patch": entry.patch, "threat": entry.threat} for entry in entries])
    groups = fields.groupby(list(fields), sort=False, dropna=False)
    seeds = {group.index[0]: [entries[index] for index in group.index] for _, group in groups}
    pooled = [
        {"entry": same[0], "aware": _is_aware(same[0])} | {measure: _estimate(same, measure) for measure in _ESTIMATED}
        for same in seeds.values()
    ]
    return fields.join(pd.DataFrame(pooled, list(seeds)), how="inner")


def without_threats(cells: pd.DataFrame) -> pd.DataFrame:
    """Without the options that no clean flow depends on."""
    return cells.drop(columns=[name for name in cells.columns if name.partition(".")[0] in _THREAT_FIELDS])


def unattacked(cells: pd.DataFrame) -> pd.DataFrame:
    """For each setup of the cells, one in which there is no patch, so that the scene's error is the clean one."""
    clean = without_threats(cells)
    clean = clean.drop_duplicates([name for name in clean if name not in ("entry", "aware", *_ESTIMATED)])
    nothing = dict.fromkeys(["robustness_epe", "attacked_epe", "target_epe", "difference"])
    return clean.assign(patch=NO_PATCH, attacked_scene_epe=clean["quality_epe"], **nothing)


def varying_fields(rows: pd.DataFrame, first: Sequence[str] = ()) -> list[str]:
    """The options that vary, but for those that follow from others, as a network's weights may.

    Those of `first` come first, and are kept whenever they vary.
    """
    fields = rows.drop(columns=["entry", "aware", *_ESTIMATED], errors="ignore")
    chosen: list[str] = []
    kinds = 1
    for name in dict.fromkeys([*first, *fields.columns]):
        if name in fields and fields[name].nunique() > 1:
            with_it = len(fields.drop_duplicates([*chosen, name]))
            if with_it > kinds or name in first:
                chosen, kinds = [*chosen, name], with_it
    return chosen


def columns_of(rows: pd.DataFrame, always: Sequence[str], kept: Sequence[str] = ()) -> list[str]:
    """The columns of a table: `always`, then `kept` where they vary, then whatever else tells the rows apart."""
    return list(dict.fromkeys([*always, *varying_fields(rows, [*always, *kept])]))


def describe(row: pd.Series, names: Iterable[str]) -> str:
    return ", ".join(f"{name}={row[name]}" for name in names if isinstance(row.get(name), str) and row[name])


def file_stem(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-")[-120:]


def _is_aware(entry: Entry) -> bool:
    return all((entry.origin or {}).get(name) == entry.setup[name] for name in ("network", "defense"))


def _estimate(seeds: Sequence[Entry], measure: str) -> Estimate | None:
    def values(name: str) -> np.ndarray:
        known = [[value for value in entry.measures[name] if value is not None] for entry in seeds]
        return np.array(known[:1] if name in CLEAN_MEASURES else known, float)  # no seed changes the clean flow

    found = values("attacked_epe" if measure == "difference" else measure)
    return estimate(found - values("quality_epe") if measure == "difference" else found) if found.size else None

"""The robustness card: the standard suite's worst error under each kind of threat, a row for each pipeline."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxflow import defaults
from jaxflow.evaluation.statistics import Estimate, estimate
from jaxflow.report.cells import columns_of, without_threats
from jaxflow.report.summary import Summary, cell_text
from jaxflow.report.tables import Table

_PAIR_PATCHES = ["worst_patch", "black_box_patch"]
_COLUMNS = ("clean", "universal patch", "per-pair patch", "Linf", "L2", "corruption")


def card_summaries(cells: pd.DataFrame) -> Iterator[Summary]:
    """The card, if the cells hold the standard suite."""
    if "suite" not in cells:
        return
    cells = cells[cells["suite"] == "standard"]
    setups = without_threats(cells)
    names = columns_of(setups, ["network", "defense"])
    rows, records = [], []
    for key, own in cells.groupby([setups[name].fillna("") for name in names], sort=False):
        worst = _worst_of_each_kind(own)
        rows.append(
            [*map(str, key), *(_text(kind, *worst[kind]) if kind in worst else "no gradient" for kind in _COLUMNS)]
        )
        records += [[*key, kind, name, e.mean, *(e.interval or (None, None))] for kind, (name, e) in worst.items()]
    truth = "the undefended clean flow" if "truth" in cells else "ground truth"
    sizes = " or ".join(cells["patch_size"].dropna().unique())
    pairs = " or ".join(dict.fromkeys(str(len(entry.examples)) for entry in cells["entry"]))
    title = f"Robustness card: the scene EPE against {truth} (px), with patches of {sizes} px. Pairs: {pairs}"
    yield Summary(
        "card", Table(title, [*names, *_COLUMNS], rows), [*names, "kind", "worst", "mean", "low", "high"], records
    )


def _worst_of_each_kind(cells: pd.DataFrame) -> dict[str, tuple[str, Estimate]]:
    def errors(cell: pd.Series, measure: str = "attacked_scene_epe") -> np.ndarray:
        return np.array([value for value in cell["entry"].measures[measure] if value is not None])

    def worst(chosen: pd.Series) -> tuple[str, np.ndarray]:
        return max(
            ((cell["patch"], errors(cell)) for _, cell in cells[chosen].iterrows()), key=lambda one: one[1].mean()
        )

    threats, clean = cells["threat"], errors(cells.iloc[0], "quality_epe")
    kinds = {"universal patch": threats == "patch", "per-pair patch": threats.isin(_PAIR_PATCHES)}
    kinds |= {"Linf": threats == "linf", "L2": threats == "l2"}
    kinds["corruption"] = ~threats.isin(["patch", *_PAIR_PATCHES, *defaults.STANDARD_NOISE])
    found = {"clean": ("", clean)} | {kind: worst(chosen) for kind, chosen in kinds.items() if chosen.any()}
    # An attacker may always leave the frames alone, and one who sees the pair may also use the universal patch on it.
    if found["universal patch"][1].mean() < clean.mean():
        found["universal patch"] = "none", clean
    name, per_pair = found["per-pair patch"]
    found["per-pair patch"] = name, np.max([per_pair, found["universal patch"][1], clean], 0)
    return {kind: (name, estimate(values[None])) for kind, (name, values) in found.items()}


def _text(kind: str, name: str, value: Estimate) -> str:
    return cell_text(value) + f" {name}" * (kind == "corruption")

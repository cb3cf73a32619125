"""Entries that differ only in the seed of their training, and what their measures come to."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxflow.evaluation.statistics import Estimate, estimate
from jaxflow.report.labels import values_of
from jaxflow.runs.results import Entry, Fields


class Series(NamedTuple):
    entries: list[Entry]

    @property
    def setup(self) -> Fields:
        return self.entries[0].setup

    @property
    def patch(self) -> str:
        return self.entries[0].patch

    @property
    def is_aware(self) -> bool:
        """Whether the patch was trained against this network with this defense."""
        origin = self.entries[0].origin or {}
        return all(origin.get(name) == self.setup[name] for name in ("network", "defense"))

    def estimate(self, measure: str) -> Estimate | None:
        """Of a measure, or of the "difference" that the patch makes to the error. None if no pair has it."""
        clean = measure in ("quality_epe", "outlier_percent")  # which no seed changes
        values = [_values(entry, measure) for entry in self.entries[: 1 if clean else None]]
        return estimate(np.array(values)) if values[0] else None


def series_of(entries: Sequence[Entry]) -> list[Series]:
    groups = collections.defaultdict(list)
    for entry in entries:
        groups[values_of(entry.setup, entry.setup), entry.patch].append(entry)
    return [Series(members) for members in groups.values()]


def _values(entry: Entry, measure: str) -> list[float]:
    if measure != "difference":
        return [value for value in entry.measures[measure] if value is not None]
    pairs = zip(entry.measures["attacked_epe"], entry.measures["quality_epe"], strict=True)
    return [attacked - clean for attacked, clean in pairs if attacked is not None and clean is not None]

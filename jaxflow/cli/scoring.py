"""Scoring patches in the setup that a config describes, into a store."""

import functools
import importlib.metadata
import math
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict
from tqdm import tqdm

from jaxflow.arrays import Patch
from jaxflow.cli import assemble
from jaxflow.cli.commands import SETUP_FIELDS
from jaxflow.cli.plan import fields_of
from jaxflow.defenses import Pipeline
from jaxflow.evaluation import Evaluation
from jaxflow.evaluation.scoring import check_memory, score_examples
from jaxflow.runs.store import Store, key_of
from jaxflow.weights.fill import values_hash

_VERSION = importlib.metadata.version("jaxflow-patch")
_LARGE_FRAME = 2**20  # pixels; worth compiling for, to learn before any training that the scoring will not fit


class Scorer:
    """Making one checks its inputs. In its results, a patch is called by its place in the list."""

    def __init__(self, setup: ConfigDict, keep_views: bool, most_pairs: int | None = None) -> None:
        self.setup, self.keep_views = setup, keep_views
        self.dataset = assemble.dataset_from(setup, "eval_data", self.pipeline().frame_count)
        assemble.check_outside(setup, self.dataset)
        self.dataset = self.dataset.sample(most_pairs) if most_pairs else self.dataset
        self.placement = assemble.placement_from(setup)
        self.inputs: dict[str, Any] = {
            "weights": assemble.weights_hashes(setup),
            "eval_data": self.dataset.fingerprint,
            "defense file": assemble.outside_defense(setup),
        }

    def check(self, patches: Sequence[Patch]) -> None:
        for size in self.dataset.sizes:
            for patch in patches:
                self.placement.check(patch, size)
            if math.prod(size) > _LARGE_FRAME:
                check_memory(self.pipeline(), size, len(patches), self.setup.eval_batch)

    def key(self, patches: Sequence[Patch]) -> str:
        scored = {"patches": [values_hash(patch) for patch in patches], "views": self.keep_views, "version": _VERSION}
        return key_of(fields_of(self.setup, SETUP_FIELDS) | self.inputs | scored)

    def stored(self, store: Store, patches: Sequence[Patch]) -> Evaluation | None:
        return store.scores(self.key(patches))

    def score(self, store: Store, patches: Sequence[Patch], bar: tqdm) -> None:
        """Unless it is done, or another process is at it."""
        setup, key = self.setup, self.key(patches)
        with store.lock(key) as held:
            if not held or store.has_scores(key):
                bar.update(len(self.dataset))
                return
            pipelines = {setup.defense[0]: self.pipeline()}
            named = {str(place): patch for place, patch in enumerate(patches)}
            arguments = pipelines, named, self.dataset, self.placement, setup.seed, setup.eval_batch
            store.score(
                key, functools.partial(score_examples, *arguments), bar, setup.checkpoint_seconds, self.keep_views
            )

    def pipeline(self) -> Pipeline:
        """Not kept, so that a sweep over many networks holds few of them at a time."""
        return assemble.pipeline_from(self.setup)


def score_all(store: Store, work: Sequence[tuple[Scorer, Sequence[Patch]]], label: str) -> None:
    work = [(scorer, patches) for scorer, patches in work if not store.has_scores(scorer.key(patches))]
    with tqdm(desc=label, total=sum(len(scorer.dataset) for scorer, _ in work), unit="pair", disable=not work) as bar:
        for scorer, patches in work:
            scorer.score(store, patches, bar)

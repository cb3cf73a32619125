"""The damage and the time of attacks on single pairs. Untargeted attacks leave the clean flow.

    python experiments/benchmark_threats.py --data=kitti2015:DIR --threats='pgd,linf,l2(target="zero")'

The times leave out compiling. With --batch, so many pairs are attacked at once under jit and vmap.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from absl import app, flags

import jaxflow
from jaxflow.data import open_dataset, unit_range
from jaxflow.evaluation.metrics import robustness_error
from jaxflow.runs.process import tune_process
from jaxflow.study.values import Parser, as_json
from jaxflow.threats import THREATS

NETWORK = flags.DEFINE_string("network", "raft_small", "The network, with its default weights.")
DATA = flags.DEFINE_string("data", "procedural:0,4", "The pairs.")
SIZE = flags.DEFINE_string("size", "128x384", "The frames' size.")
PAIRS = flags.DEFINE_integer("pairs", None, "Attack only so many of the first pairs.")
ATTACKS = flags.DEFINE_string("threats", "pgd,linf", "As for --config.threat.")
SEEDS = flags.DEFINE_list("seeds", "0", "A row for each.")
BATCH = flags.DEFINE_integer("batch", 0, "Pairs in one compiled program. 0: a plain call for each.")


def measured(attack: Callable, pipeline: jaxflow.Pipeline, pairs: jax.Array, seed: int) -> dict[str, Any]:
    keys, seconds = jax.random.split(jax.random.key(seed), len(pairs)), []
    results: list[Any] = []
    if batch := BATCH.value:
        program = jax.jit(jax.vmap(attack, (None, 0, 0))).lower(pipeline, pairs[:batch], keys[:batch]).compile()
    for start in range(0, len(pairs) - max(batch - 1, 0), batch or 1):
        began, some = time.perf_counter(), slice(start, start + batch)
        if batch:
            results += zip(*jax.block_until_ready(program(pipeline, pairs[some], keys[some])), strict=True)
        else:
            results.append(jax.block_until_ready(attack(pipeline, pairs[start], keys[start])))
        seconds.append((time.perf_counter() - began) / (batch or 1))
    flows = [(pipeline(pair), pipeline(attacked), seen) for pair, (attacked, seen) in zip(pairs, results, strict=False)]
    return {
        "from the clean flow (px)": np.mean([robustness_error(*one) for one in flows]),
        "from zero (px)": np.mean([robustness_error(0 * clean, flow, seen) for clean, flow, seen in flows]),
        "s a pair": np.median(seconds if batch else seconds[1:] or seconds),  # The first plain call compiles.
    }


def main(_: list[str]) -> None:
    tune_process()
    parser, rows = Parser(), []
    dataset = open_dataset(DATA.value, size=parser.parse("size", SIZE.value)[1])[: PAIRS.value]
    pairs = jnp.stack([unit_range(dataset.frames(index)) for index in range(len(dataset))])
    pipeline = jaxflow.Pipeline(jaxflow.load_network(NETWORK.value))
    for part in parser.parse("threat", ATTACKS.value)[1]:
        attack = functools.partial(THREATS[part.source], **dict(part.parameters))
        for seed in map(int, SEEDS.value):
            rows.append({"threat": as_json(part), "seed": seed} | measured(attack, pipeline, pairs, seed))
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".3f"))


if __name__ == "__main__":
    app.run(main)

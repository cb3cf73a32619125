"""Time training and evaluation for any network × defense × population.

    python experiments/benchmark.py --networks=raft,spynet --defenses=none,lgs,ilp --populations=1,8

A patch-step is one update of one patch with all that it needs, loading included. Each row runs in a process
of its own and without the compilation cache, so its compile time and peak memory are its own.
Weights are random, which changes no timing. ILP's time follows the share of the frame that it flags, so give
--data=kitti_raw:DIR for figures that hold on KITTI.
"""

import itertools
import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
from absl import app, flags

from jaxflow import Pipeline, load_network
from jaxflow.attack import Attack, Setting, random_patch
from jaxflow.cli.assemble import DEFENSES, PENALTY_ORDERS
from jaxflow.data import open_dataset
from jaxflow.evaluation import evaluate
from jaxflow.networks import build_network
from jaxflow.runs import train_patches
from jaxflow.runs.process import tune_process
from jaxflow.weights.fill import parameters

NETWORKS = flags.DEFINE_list("networks", "raft_small", "Networks to time.")
DEFENSE_NAMES = flags.DEFINE_list("defenses", "none,lgs,ilp", "Defenses to time.")
POPULATIONS = flags.DEFINE_list("populations", "1", "Patches trained, and scored, at once.")
DATA = flags.DEFINE_string("data", "procedural:0", "KIND:PATH of the frames.")
SIZE = flags.DEFINE_list("size", "384,1280", "Rows and columns of the frames.")
PATCH_SIZE = flags.DEFINE_integer("patch_size", 100, "Diameter of the patches.")
PRECISION = flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "The network's dtype in training.")
STEPS = flags.DEFINE_integer("steps", 5, "Timed steps. With 0, one step is taken for its memory alone.", lower_bound=0)
PAIRS = flags.DEFINE_integer("pairs", 3, "Timed pairs in evaluation; 0 skips it.", lower_bound=0)

HEADER = ("network", "defense", "population", "ms/patch-step", "pairs/s", "compile (s)", "peak (GB)")


def random_weights(name: str) -> dict[str, np.ndarray]:
    network, generator = build_network(name), np.random.default_rng(0)
    weights = {}
    for key, parameter in parameters(network, network.key_layouts[0]):
        values = generator.random(parameter.stored_shape, np.float32)
        fan_in = math.prod(parameter.shape[:-1])
        weights[key] = values if key.endswith("running_var") else (2 * values - 1) / math.sqrt(fan_in)
    return weights


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes() -> int:
    """Of the accelerator if there is one, else of the process."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(arguments: list[str], name: str, defense_name: str, population: int) -> list[str]:
    flags.FLAGS(arguments)
    tune_process()
    jax.config.update("jax_enable_compilation_cache", False)
    defense, penalty_order = DEFENSES.get(defense_name), PENALTY_ORDERS[defense_name]
    network = load_network(name, random_weights(name), precision=PRECISION.value)
    rows, columns = map(int, SIZE.value)
    dataset = open_dataset(DATA.value, size=(rows, columns), frame_count=network.frame_count)
    attack = Attack(PATCH_SIZE.value, penalty_order=penalty_order)

    def train(steps: int) -> float:
        pipeline, settings = Pipeline(network, defense), [Setting()] * population
        return seconds(lambda: train_patches(pipeline, dataset, attack, settings=settings, steps=steps))

    first_step, step_time, compile_time, pair_rate = train(1), "-", "-", "-"
    if STEPS.value:
        step = train(STEPS.value) / STEPS.value
        step_time, compile_time = f"{1000 * step / population:.1f}", f"{first_step - step:.0f}"
    if PAIRS.value:
        if PRECISION.value != "float32":
            network = load_network(name, random_weights(name))
        pipelines = {defense_name: Pipeline(network, defense)}
        patches = {str(seed): random_patch(PATCH_SIZE.value, seed) for seed in range(population)}
        one, several = (dataset.first(count) for count in (1, PAIRS.value))
        evaluate(pipelines, patches, one)
        pair_rate = f"{len(several) / seconds(lambda: evaluate(pipelines, patches, several)):.2f}"
    return [name, defense_name, str(population), step_time, pair_rate, compile_time, f"{peak_bytes() / 1e9:.1f}"]


def main(_: list[str]) -> None:
    for cells in (HEADER, ["---"] * len(HEADER)):
        print(f"| {' | '.join(cells)} |")
    for name, defense, population in itertools.product(NETWORKS.value, DEFENSE_NAMES.value, POPULATIONS.value):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row = process.submit(measure, sys.argv, name, defense, int(population)).result()
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    app.run(main)

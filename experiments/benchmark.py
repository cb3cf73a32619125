"""Time training and scoring for any network × defense × population.

    python experiments/benchmark.py --networks=raft,spynet --defenses=none,lgs,ilp --populations=1,8
    python experiments/benchmark.py --networks=raft --defenses=none --populations=8 --peers=eager,compiled

A patch-step is one update of one patch with all that it needs, loading included. Each network and defense runs
in a process of its own and without the compilation cache, so its compile time and peak memory are its own.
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
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from jaxflow import Pipeline, defenses, load_network
from jaxflow.attack import Attack, Setting, random_patch
from jaxflow.attack.objective import patch_objective
from jaxflow.data import open_dataset
from jaxflow.evaluation import evaluate
from jaxflow.runs.process import tune_process
from jaxflow.runs.training import Trainer

sys.path.insert(0, str(Path(__file__).parents[1]))

from experiments.timing import TORCHVISION_NAMES, WARM_UP, patch_step_ms, random_weights, torchvision_ms

NETWORKS = flags.DEFINE_list("networks", "raft_small", "Networks to time.")
DEFENSE_NAMES = flags.DEFINE_list("defenses", "none,lgs,ilp", "Defenses to time.")
POPULATIONS = flags.DEFINE_list("populations", "1", "Patches trained, and scored, together.")
PEERS = flags.DEFINE_list("peers", "", "eager, compiled or both: also time torchvision's raft or raft_small.")
DATA = flags.DEFINE_string("data", "procedural:0", "KIND:PATH of the frames.")
SIZE = flags.DEFINE_list("size", "384,1280", "Rows and columns of the frames.")
PATCH_SIZE = flags.DEFINE_integer("patch_size", 100, "Diameter of the patches.")
PRECISION = flags.DEFINE_enum("precision", "float32", ["float32", "bfloat16"], "The network's dtype in training.")
PATCH_STEPS = flags.DEFINE_integer("patch_steps", 64, "Timed patch-steps, rounded up to whole steps.", lower_bound=1)
PAIRS = flags.DEFINE_integer("pairs", 3, "Timed pairs in scoring; 0 skips it.", lower_bound=0)
flags.register_validator(PEERS, lambda peers: set(peers) <= {"eager", "compiled"}, "Choose from eager, compiled.")

HEADER = ("code", "network", "defense", "population", "ms/patch-step", "ms/scored patch", "compile (s)", "peak (GB)")


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def peak_bytes() -> int:
    """Of the accelerator if there is one, else of the process."""
    if statistics := jax.local_devices()[0].memory_stats():
        return statistics["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_jaxflow(name: str, defense_name: str) -> list[list[str]]:
    tune_process()
    jax.config.update("jax_enable_compilation_cache", False)
    defense = None if defense_name == "none" else getattr(defenses, defense_name)
    networks = {
        dtype: load_network(name, random_weights(name), precision=dtype) for dtype in {PRECISION.value, "float32"}
    }
    trained, scored = Pipeline(networks[PRECISION.value], defense), Pipeline(networks["float32"], defense)
    height, width = map(int, SIZE.value)
    dataset = open_dataset(DATA.value, size=(height, width), frame_count=trained.frame_count)
    objective, rows = patch_objective([trained], Attack(PATCH_SIZE.value)), []
    for population in map(int, POPULATIONS.value):
        start, steps = time.perf_counter(), WARM_UP + math.ceil(PATCH_STEPS.value / population)
        trainer = Trainer(objective, dataset, [Setting()] * population, steps, seed_count=1)
        compiling, training = time.perf_counter() - start, patch_step_ms(trainer)
        scoring = "-"
        if PAIRS.value:
            patches = {str(seed): random_patch(PATCH_SIZE.value, seed) for seed in range(population)}
            pairs = dataset[: PAIRS.value]
            evaluate({"": scored}, patches, dataset[:1])
            scoring = f"{1000 * seconds(evaluate, {'': scored}, patches, pairs) / (len(pairs) * population):.1f}"
        figures = f"{training:.1f}", scoring, f"{compiling:.0f}", f"{peak_bytes() / 1e9:.1f}"
        rows.append(["jaxflow", name, defense_name, str(population), *figures])
    return rows


def time_torchvision(name: str, peer: str) -> list[list[str]]:
    (height, width), how, rows = map(int, SIZE.value), (PRECISION.value == "bfloat16", peer == "compiled"), []
    for population in map(int, POPULATIONS.value):
        steps = math.ceil(PATCH_STEPS.value / population)
        ms = torchvision_ms(name, (height, width), PATCH_SIZE.value, population, steps, *how)
        rows.append([f"torchvision, {peer}", name, "none", str(population), f"{ms:.1f}", "-", "-", "-"])
    return rows


def main(_: list[str]) -> None:
    for cells in (HEADER, ["---"] * len(HEADER)):
        print(f"| {' | '.join(cells)} |")
    for name in NETWORKS.value:
        own = zip(itertools.repeat(time_jaxflow), DEFENSE_NAMES.value)
        peers = zip(itertools.repeat(time_torchvision), PEERS.value if name in TORCHVISION_NAMES else ())
        for timer, variant in (*own, *peers):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), parse_flags, (sys.argv,)) as process:
                for row in process.submit(timer, name, variant).result():
                    print(f"| {' | '.join(row)} |", flush=True)


def parse_flags(arguments: list[str]) -> None:
    flags.FLAGS(arguments)


if __name__ == "__main__":
    app.run(main)

"""Time training and scoring for any network × defense × population.

    python experiments/benchmark.py --networks=raft,spynet --defenses=none,lgs,ilp --populations=1,8
    python experiments/benchmark.py --networks=raft --defenses=none --populations=8 --peers=eager,compiled

A patch-step is one update of one patch with all that it needs, loading included. Each network and defense runs
in a process of its own and without the compilation cache, so its compile time and peak memory are its own.
Weights are random, which changes no timing. ILP's time follows the share of the frame that it flags, so give
--data=kitti_raw:DIR for figures that hold on KITTI.
"""

import functools
import itertools
import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np
from absl import app, flags

from jaxflow import Pipeline, defenses, load_network
from jaxflow.attack import Attack, Setting, random_patch
from jaxflow.attack.objective import patch_objective
from jaxflow.data import open_dataset
from jaxflow.evaluation import evaluate
from jaxflow.networks import build_network
from jaxflow.runs.process import tune_process
from jaxflow.runs.training import Trainer
from jaxflow.weights.fill import parameters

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
TORCHVISION_NAMES = {"raft": "raft_large", "raft_small": "raft_small"}


def random_weights(name: str) -> dict[str, np.ndarray]:
    network, generator = build_network(name), np.random.default_rng(0)
    weights = {}
    for key, parameter in parameters(network, network.key_layouts[0]):
        values = generator.random(parameter.stored_shape, np.float32)
        fan_in = math.prod(parameter.shape[:-1])
        weights[key] = values if key.endswith("running_var") else (2 * values - 1) / math.sqrt(fan_in)
    return weights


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
    objective, rows, warm = patch_objective([trained], Attack(PATCH_SIZE.value)), [], set()
    for population in map(int, POPULATIONS.value):
        trainer_for = functools.partial(Trainer, objective, dataset, [Setting()] * population, seed_count=1)
        start, steps = time.perf_counter(), math.ceil(PATCH_STEPS.value / population)
        first = trainer_for(steps=1)
        compiling = time.perf_counter() - start
        if first.layout not in warm:  # a program's first step also takes memory from the system
            list(first.train([0]))
            warm.add(first.layout)
        training = seconds(list, trainer_for(steps=steps).train([0])) / (steps * population)
        scoring = "-"
        if PAIRS.value:
            patches = {str(seed): random_patch(PATCH_SIZE.value, seed) for seed in range(population)}
            pairs = dataset[: PAIRS.value]
            evaluate({"": scored}, patches, dataset[:1])
            scoring = f"{1000 * seconds(evaluate, {'': scored}, patches, pairs) / (len(pairs) * population):.1f}"
        figures = f"{1000 * training:.1f}", scoring, f"{compiling:.0f}", f"{peak_bytes() / 1e9:.1f}"
        rows.append(["jaxflow", name, defense_name, str(population), *figures])
    return rows


def time_torchvision(name: str, peer: str) -> list[list[str]]:
    """PyTorch at its best: one batch, a shared clean flow, channels last; no loading, pose or defense."""
    import torch
    from torchvision.models import optical_flow

    torch.backends.cudnn.benchmark = True
    device, side = "cuda" if torch.cuda.is_available() else "cpu", PATCH_SIZE.value
    module = getattr(optical_flow, TORCHVISION_NAMES[name])().eval().requires_grad_(False)
    module.to(device, memory_format=torch.channels_last)
    frames = torch.rand(2, 1, 3, *map(int, SIZE.value), device=device)

    def flow_of(frames: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=PRECISION.value == "bfloat16"):
            return module(*(2 * frame.contiguous(memory_format=torch.channels_last) - 1 for frame in frames))[-1]

    estimate = torch.compile(flow_of, dynamic=False) if peer == "compiled" else flow_of

    def train(population: int, steps: int) -> float:
        patches = torch.zeros(population, 3, side, side, device=device, requires_grad=True)
        for _ in range(steps):
            attacked = frames.repeat(1, population, 1, 1, 1)
            attacked[..., :side, :side] = (patches.tanh() + 1) / 2
            loss = torch.cosine_similarity(estimate(attacked), estimate(frames)).mean()
            patches.data -= 0.1 * torch.autograd.grad(loss, patches)[0].sign()
        return float(patches.detach().sum())  # which waits for the device

    rows = []
    for population in map(int, POPULATIONS.value):
        first, steps = seconds(train, population, 1), math.ceil(PATCH_STEPS.value / population)
        step = seconds(train, population, steps) / steps
        figures = f"{1000 * step / population:.1f}", "-", f"{max(first - step, 0):.0f}", "-"
        rows.append([f"torchvision, {peer}", name, "none", str(population), *figures])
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

"""Check jaxflow on this machine's accelerator, and time it there. It needs only what the repository ships.

    python experiments/accelerator.py --output=work/accelerator

Each row is saved as soon as it is known, and the same command goes on where it stopped. The tables are written to
tables.md in the output folder. Nothing else runs while a program is timed.
"""

import dataclasses
import functools
import importlib.util
import itertools
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import pandas as pd
from absl import app, flags, logging

import jaxflow
from jaxflow.attack import Attack, Setting
from jaxflow.attack.objective import patch_objective
from jaxflow.data import Dataset, open_dataset, unit_range
from jaxflow.data.dataset import from_examples
from jaxflow.evaluation.scoring import full_precision
from jaxflow.files import write_text
from jaxflow.progress import Progress, silent
from jaxflow.runs.process import tune_process
from jaxflow.runs.training import Trainer

sys.path.insert(0, str(Path(__file__).parents[1]))

from experiments import timing
from tests import reference

OUTPUT = flags.DEFINE_string("output", "work/accelerator", "Folder of the rows and the tables.")
NETWORKS = flags.DEFINE_list("networks", "flownetc,spynet,raft", "Networks to time.")
DATA = flags.DEFINE_string("data", "procedural:0,8", "Timed frames. ILP's time follows the share that it inpaints.")
PRECISIONS = flags.DEFINE_list("precisions", "tensorfloat32,bfloat16", "Precisions to time and to compare.")
DEFENSES = flags.DEFINE_list("defenses", "ilp", "Defenses to time, for a population in the last precision.")
POPULATIONS = flags.DEFINE_list("populations", "1,8", "Patches that train together.")
PEERS = flags.DEFINE_list("peers", "eager", "eager, compiled or both: time torchvision's RAFT, if it is installed.")
CHECKS = flags.DEFINE_boolean("checks", True, "Check parity, ILP's callback and resuming, and compare the damage.")
TOY = flags.DEFINE_boolean("toy", False, "Run at a size that only shows that the script works.")

AT_ONCE = 10  # checks that run side by side


class Sizes(NamedTuple):
    frames: tuple[int, int]
    patch: int
    timed_steps: int
    trained_steps: int
    parity: tuple[str, ...]


FULL = Sizes((384, 1280), 100, 20, 300, tuple(reference.CASES))
SMALL = Sizes((64, 64), 16, 2, 4, ("spynet",))


class Timing(NamedTuple):
    network: str
    defense: str
    precision: str
    population: int


class Rows:
    """Results by their names, in a file that outlasts an interruption."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "rows.json"
        self.rows: dict[str, dict[str, Any]] = json.loads(self.path.read_text()) if self.path.exists() else {}

    def add(self, name: str, row: dict[str, Any]) -> None:
        self.rows[name] = row
        write_text(self.path, json.dumps(self.rows, indent=1))
        print(time.strftime("%X"), *row.values(), sep="  ", flush=True)

    def table(self, column: str) -> pd.DataFrame:
        """Of the rows that have this column."""
        return pd.DataFrame([row for row in self.rows.values() if column in row])


def check_parity(name: str) -> dict[str, Any]:
    (convention, limit), wanted = reference.CASES[name], reference.expected(name)
    network = jaxflow.load_network(name, reference.synthetic_checkpoint(name), convention=convention)
    frames = reference.unit_range(wanted["frames"])
    with full_precision():
        # Each program runs once, so the search for its quickest kernels would not pay.
        program = reference.flow_and_gradient.lower(network, frames).compile({"xla_gpu_autotune_level": cast(Any, 0)})
        flow, gradient = program(network, frames)
    flow_error = reference.relative_error(flow, wanted["flow"])
    gradient_error = reference.relative_error(gradient[:, ::4, ::4], wanted["grad"])
    passed = bool(flow_error < limit and gradient_error < reference.GRADIENT_LIMIT)
    found = f"relative error {flow_error:.0e} in the flow, {gradient_error:.0e} in the gradient"
    return {"check": f"{name} against PyTorch", "passed": passed, "found": found}


def check_callback() -> dict[str, Any]:
    """ILP on a batch within one program, against ILP on the CPU."""
    frames = np.asarray(unit_range(open_dataset("procedural:0").frames(0)))
    on_device = np.asarray(jax.jit(jax.vmap(jaxflow.defenses.ilp))(frames))
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        on_cpu = np.stack([jaxflow.defenses.ilp(frame) for frame in frames])
    differing, inpainted = (float(np.mean(np.abs(on_device - other) > 1.5 / 255)) for other in (on_cpu, frames))
    found = f"{inpainted:.1%} of the values are inpainted, and {differing:.2%} differ"
    return {"check": "ILP against the CPU", "passed": differing < 1e-3 < inpainted, "found": found}


def check_resuming() -> dict[str, Any]:
    options: dict[str, Any] = {"defense": "ilp", "patch_size": 16, "size": (64, 64), "steps": 4, "optimizer": "sgd"}
    train = functools.partial(jaxflow.train_patch, "flownetc_mini", "procedural:1", **options)

    def interrupt(progress: Progress) -> None:
        if progress.done == 2:
            raise KeyboardInterrupt

    steps: list[Progress] = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            train(workdir=folder, callback=interrupt)
        except KeyboardInterrupt:
            resumed = train(workdir=folder, callback=steps.append)
    difference = float(np.abs(resumed.losses - train(callback=silent).losses).max())
    passed = [progress.done for progress in steps] == [3, 4] and difference < 1e-3
    return {"check": "resuming behind ILP", "passed": passed, "found": f"the losses differ by {difference:.0e}"}


def damage(precision: str, sizes: Sizes) -> dict[str, Any]:
    options: dict[str, Any] = {"size": sizes.frames} if TOY.value else {}
    options |= {"patch_size": min(sizes.patch, 32), "steps": sizes.trained_steps, "precision": precision}
    options |= {"grid": {"seed": [0, 1, 2, 3]}, "eval_grid": {"defense": ["none"]}, "callback": silent}
    results: Any = jaxflow.sweep("flownetc_mini", "procedural:1", "procedural:2,32", **options)
    errors = results.table.groupby("patch_seed")["attacked_scene_epe"].mean()
    return {"precision": precision, "scene EPE (px)": ", ".join(f"{error:.1f}" for error in errors)}


def compiled(row: Timing, dataset: Dataset, sizes: Sizes) -> Trainer:
    dtype = "bfloat16" if row.precision == "bfloat16" else "float32"
    network = jaxflow.load_network(row.network, timing.random_weights(row.network), precision=dtype)
    pipeline = jaxflow.Pipeline(network, None if row.defense == "none" else getattr(jaxflow.defenses, row.defense))
    objective = patch_objective([pipeline], Attack(sizes.patch))
    objective = dataclasses.replace(objective, precision="float32") if row.precision == "float32" else objective
    return Trainer(objective, dataset, [Setting()] * row.population, timing.WARM_UP + sizes.timed_steps, seed_count=1)


def timings() -> Iterator[Timing]:
    """The quickest setting of every network comes first, in case the time runs out."""
    populations = list(map(int, POPULATIONS.value))
    settings = [("none", *one) for one in itertools.product(PRECISIONS.value[::-1], populations[::-1])]
    settings[1:1] = [(defense, PRECISIONS.value[-1], populations[-1]) for defense in DEFENSES.value]
    return (Timing(network, *setting) for setting in settings for network in NETWORKS.value)


def run_checks(rows: Rows, sizes: Sizes) -> None:
    checks: dict[str, Callable] = {"callback": check_callback, "resuming": check_resuming}
    checks |= {f"damage {one}": functools.partial(damage, one, sizes) for one in PRECISIONS.value}
    checks |= {f"parity {name}": functools.partial(check_parity, name) for name in sizes.parity}
    with ThreadPoolExecutor(AT_ONCE) as pool:
        running = {pool.submit(check): name for name, check in checks.items() if name not in rows.rows}
        for finished in as_completed(running):
            if not finished.exception():
                rows.add(running[finished], finished.result())
    for finished in running:
        finished.result()  # A check that crashed is raised only now, so that the others are saved.


def run_timings(rows: Rows, sizes: Sizes) -> None:
    scenes = open_dataset(DATA.value, size=sizes.frames)[:8]
    dataset = from_examples([scenes.frames(index) for index in range(len(scenes))])  # drawing them takes the device
    # One at a time: programs that compile side by side share the device's memory while they search for kernels.
    for row in (row for row in timings() if str(row) not in rows.rows):
        began = time.perf_counter()
        trainer = compiled(row, dataset, sizes)
        found = {"compiling (s)": round(time.perf_counter() - began), "ms": timing.patch_step_ms(trainer)}
        rows.add(str(row), {"code": "jaxflow", **row._asdict(), **found})


def run_peers(rows: Rows, sizes: Sizes) -> None:
    names = [name for name in NETWORKS.value if name in timing.TORCHVISION_NAMES]
    for name, peer in itertools.product(names, PEERS.value):
        row = Timing(name, "none", PRECISIONS.value[-1], int(POPULATIONS.value[-1]))
        if f"{peer} {row}" not in rows.rows:
            step = name, sizes.frames, sizes.patch, row.population, sizes.timed_steps, row.precision == "bfloat16"
            # In a process of its own, which gives the device's memory back.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                ms = process.submit(timing.torchvision_ms, *step, peer == "compiled").result()
            rows.add(f"{peer} {row}", {"code": f"torchvision, {peer}", **row._asdict(), "ms": ms})


def tables(rows: Rows) -> str:
    times = rows.table("ms")
    if len(times):
        times["column"] = times["precision"] + ", " + times["population"].astype(str)
        times = times.pivot_table("ms", ["code", "network", "defense"], "column", sort=False).reset_index()
    found = [rows.table("check"), rows.table("scene EPE (px)"), times.round(1).fillna("")]
    machine = f"{jax.local_devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}"
    return "\n\n".join([machine, *(table.to_markdown(index=False) for table in found if len(table))]) + "\n"


def main(_: list[str]) -> int:
    rows, sizes = Rows(Path(OUTPUT.value)), SMALL if TOY.value else FULL
    logging.set_verbosity(logging.WARNING)
    tune_process()
    if importlib.util.find_spec("torchvision"):
        run_peers(rows, sizes)  # before JAX takes the device's memory
    if CHECKS.value:
        run_checks(rows, sizes)
    run_timings(rows, sizes)
    write_text(Path(OUTPUT.value, "tables.md"), text := tables(rows))
    print(text)
    return int(not all(row.get("passed", True) for row in rows.rows.values()))


if __name__ == "__main__":
    app.run(main)

"""Time the commands as a user meets them, and the library's calls beside them.

    python experiments/benchmark_commands.py --network=spynet --data=kitti2015:DIR

Each command runs twice in new work folders: with no compiled program, and then with those of its first run.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from absl import app, flags

import jaxflow
from jaxflow import load_network
from jaxflow.attack import load_patch, save_patch
from jaxflow.data import open_dataset
from jaxflow.data.loader import prefetch
from jaxflow.progress import silent

NETWORK = flags.DEFINE_string("network", "flownetc_mini", "The network.")
WEIGHTS = flags.DEFINE_string("weights", "", "Its weights, if not the default ones.")
DATA = flags.DEFINE_string("data", "procedural:0,8", "KIND:PATH of the frames, which keep their size.")
PATCHES = flags.DEFINE_integer("patches", 12, "Patches to score under no defense, LGS and ILP.", lower_bound=1)
PATCH_SIZE = flags.DEFINE_integer("patch_size", 100, "Their diameter.")


def timed[Result](label: str, work: Callable[[], Result]) -> Result:
    start = time.perf_counter()
    result = work()
    print(f"| {label} | {time.perf_counter() - start:.2f} |", flush=True)
    return result


def run(*arguments: str, until: str | None = None) -> None:
    """To its end, or until it prints the given word."""
    command, log = [sys.executable, "-c", "from jaxflow.cli.main import run; run()", *arguments], ""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            log = line
            if until and until in line:
                process.kill()
                return
    if process.returncode:
        sys.exit(log)


def time_commands(folder: Path, files: list[str]) -> None:
    fields = {"network": NETWORK.value, "weights": WEIGHTS.value, "patch_size": PATCH_SIZE.value, "clip_pairs": 0}
    fields |= {"train_data": DATA.value, "eval_data": DATA.value, "attack": "paper"}
    (folder / "preset.py").write_text(f"def get_config():\n    return {fields!r}\n", "utf-8")
    scored = ["--config.defense=none,lgs,ilp", f"--config.patch={','.join(files)}"]
    os.environ["TQDM_MININTERVAL"] = "0"  # the bar tells when the first step ends
    timed("`attack --help`", lambda: run("attack", "--help"))
    for name, options, until in (("attack", [], "Training"), ("evaluate", scored, None), ("flow", [], None)):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / f"programs_{name}")
        for turn in ("first", "second"):
            arguments = name, f"--workdir={folder / name / turn}", f"--config={folder / 'preset.py'}", *options
            label = f"`{name}`{', to its first step' if until else ''}, {turn} run"
            timed(label, lambda: run(*arguments, until=until))  # noqa: B023 (it is called at once)
    timed("`report`", lambda: run("report", f"--workdir={folder / 'evaluate' / 'second'}"))


def main(_: list[str]) -> None:
    print("| work | s |\n| --- | --- |")
    # In NumPy, since JAX would take the accelerator that the commands need.
    colours = np.random.default_rng(0).random((PATCHES.value, PATCH_SIZE.value, PATCH_SIZE.value, 3))
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder, f"{number}.png")) for number in range(PATCHES.value)]
        for file, colour in zip(files, colours, strict=True):
            save_patch(file, colour)
        time_commands(Path(folder), files)
        patches = {Path(file).stem: load_patch(file) for file in files}
    network = timed("`load_network`", lambda: load_network(NETWORK.value, WEIGHTS.value or None))
    dataset = timed("`open_dataset`", lambda: open_dataset(DATA.value, frame_count=network.frame_count))
    timed(
        f"reading its {len(dataset)} pairs", lambda: sum(1 for _ in prefetch(dataset.__getitem__, range(len(dataset))))
    )
    score = functools.partial(jaxflow.evaluate, network, dataset, patches=patches, callback=silent)
    for turn in ("first", "second"):
        timed(f"`jaxflow.evaluate`, {turn} call", lambda: score(defense=["none", "lgs", "ilp"]))


if __name__ == "__main__":
    app.run(main)

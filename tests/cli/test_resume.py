"""Sweeps in processes of their own: killed, on a full disk, on several devices and on several hosts."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from jaxflow.attack import load_patch
from jaxflow.cli.main import main
from jaxflow.data import open_dataset, unit_range
from jaxflow.data.images import write_image
from jaxflow.runs.store import read_losses

GRID = ["--config.network=flownetc_mini", "--config.optimizer=sgd", "--grid.learning_rate=1,10", "--grid.seed=0,1"]
SMALL = [*GRID, "--config.size=64x64", "--config.patch_size=16", "--config.steps=25", "--config.defense=lgs"]
SMALL += ["--config.train_data=procedural:0,6", "--config.eval_data=procedural:1,20", "--eval_grid.defense=lgs"]
KITTI_SIZE = [*GRID, "--config.size=375x1242", "--config.steps=2", "--config.defense=ilp", "--eval_grid.defense=ilp"]
KITTI_SIZE += ["--config.radius=1"]
FOUR_DEVICES = {"JAX_NUM_CPU_DEVICES": "4"}


@pytest.fixture(scope="module")
def start():
    """Starts a sweep. No process outlives the tests."""
    started = []

    def start(workdir, *options, before="", **environment):
        script = f"import resource\n{before}\nfrom jaxflow.cli.main import run\nrun()"
        command = [sys.executable, "-c", script, "sweep", f"--workdir={workdir}", "--checkpoint_seconds=0", *options]
        environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
        started.append(subprocess.Popen(command, env=environment, stdout=-1, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()


def finish(process, status=0):
    output, _ = process.communicate(timeout=900)
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def wait_for_new(process, workdir, pattern):
    def found():
        with contextlib.suppress(FileNotFoundError):  # old checkpoints vanish
            return {path for path in workdir.glob(pattern) if "tmp" not in path.parent.name}
        return set()

    known = found()
    while process.poll() is None and not found() - known:
        time.sleep(0.005)


def runs(workdir):
    return {path.parent.name: path.parent for path in workdir.glob("store/runs/*/run.json")}


def scores(workdir):
    return [entry["measures"] for entry in json.loads((workdir / "results.json").read_text())["entries"]]


def assert_same_runs(workdir, reference, count=4):
    assert len(runs(workdir)) == count
    for key, folder in runs(workdir).items():
        other = runs(reference)[key]
        np.testing.assert_allclose(load_patch(folder / "patch.png"), load_patch(other / "patch.png"), atol=1.01 / 255)
        np.testing.assert_allclose(read_losses(folder), read_losses(other), atol=1e-4)


@pytest.fixture(scope="module")
def uninterrupted(start, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("whole")
    log = finish(start(workdir, *SMALL))
    assert log.count("Training") < 10  # of 50 steps
    return workdir


def test_a_sweep_that_is_stopped_in_every_way_ends_with_the_same_bits(start, uninterrupted, tmp_path):
    full_disk = start(tmp_path, *SMALL, before="resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))")
    assert "Make room" in finish(full_disk, 1)
    checkpoint = "store/checkpoints/*/*/*/default"
    for stop, moment in [
        (signal.SIGKILL, checkpoint),
        (signal.SIGTERM, checkpoint),
        (signal.SIGKILL, "*/scores/*/*.json"),
    ]:
        process = start(tmp_path, *SMALL)
        wait_for_new(process, tmp_path, moment)
        time.sleep(random.uniform(0, 0.1))
        process.send_signal(stop)
        finish(process, -stop if stop == signal.SIGKILL else 128 + stop)
    trained = {folder: (folder / "patch.png").stat().st_mtime_ns for folder in runs(tmp_path).values()}
    finish(start(tmp_path, *SMALL))

    assert trained == {folder: (folder / "patch.png").stat().st_mtime_ns for folder in runs(tmp_path).values()}
    assert scores(tmp_path) == scores(uninterrupted)
    for key, folder in runs(uninterrupted).items():
        for name in ("patch.png", "loss.csv"):
            assert (folder / name).read_bytes() == (runs(tmp_path)[key] / name).read_bytes()


def test_a_sweep_begun_on_four_devices_ends_on_one(start, uninterrupted, tmp_path):
    process = start(tmp_path, *SMALL, **FOUR_DEVICES)
    wait_for_new(process, tmp_path, "store/checkpoints/*/1/*/default")
    process.terminate()
    finish(process, 128 + signal.SIGTERM)
    assert not runs(tmp_path)
    finish(start(tmp_path, *SMALL))
    assert_same_runs(tmp_path, uninterrupted)


def test_a_run_alone_is_the_run_in_the_sweep(uninterrupted, tmp_path):
    fields = [option for option in SMALL if option.startswith("--config.") and "eval_data" not in option]
    assert main(["attack", f"--workdir={tmp_path}", *fields, "--config.seed=1", "--config.learning_rate=10"]) == 0
    assert_same_runs(tmp_path, uninterrupted, count=1)


def test_one_device_four_devices_and_two_hosts_agree_with_ilp_at_kitti_size(start, tmp_path):
    # From files, since scenes of this size are slow to generate without the compiler's optimiser.
    for number, frame in enumerate(open_dataset("procedural:0").frames(0)):
        write_image(tmp_path / f"frames/{number}.png", unit_range(frame[None])[0])
    options = [*KITTI_SIZE, *(f"--config.{use}_data=frames:{tmp_path}/frames" for use in ("train", "eval"))]
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    hosts = [start(tmp_path / "hosts", *options, coordinator, f"--share={index}/2") for index in range(2)]
    assert "Wrote" in "".join(map(finish, hosts))
    for process in [start(tmp_path / "one", *options), start(tmp_path / "four", *options, **FOUR_DEVICES)]:
        finish(process)

    for name, devices in (("four", 4), ("hosts", 2)):
        assert len(json.loads((tmp_path / name / "sweep.json").read_text())["devices"]) == devices
        assert_same_runs(tmp_path / name, tmp_path / "one")
        for measures, wanted in zip(scores(tmp_path / name), scores(tmp_path / "one"), strict=True):
            assert measures["robustness_epe"] == pytest.approx(wanted["robustness_epe"], rel=1e-2)

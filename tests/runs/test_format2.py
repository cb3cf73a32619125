"""Files of format version 2, as users have stored them. format2/ is never written again: see its README."""

import json
import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxflow
from jaxflow.attack import load_patch
from jaxflow.cli.main import main
from jaxflow.runs.store import Store
from jaxflow.runs.training import Trainer
from jaxflow.study import experiment

STORED = pathlib.Path(__file__).with_name("format2")


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    """Work is found again only by the code that did it, so this takes the hashes of that code."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    for name, value in json.loads((STORED / "code.json").read_text()).items():
        monkeypatch.setattr(experiment, name, value)


def test_a_finished_sweep_is_reported_and_not_done_again(monkeypatch):
    monkeypatch.setattr(Trainer, "__init__", None)
    monkeypatch.setattr(Store, "score", None)
    sweep = ["sweep", "--config=preset.py", "--grid.attack=paper,outputs", "--eval_grid.defense=lgs"]
    for command in (["report"], sweep):
        assert main([*command, "--workdir=sweep"]) == 0
        stored = pd.read_csv(STORED / "sweep/results.csv")
        pd.testing.assert_frame_equal(pd.read_csv("sweep/results.csv")[stored.columns], stored, check_exact=True)


def test_an_interrupted_attack_goes_on_from_its_checkpoint():
    steps = []
    run = jaxflow.train_patch(preset="preset.py", attack="outputs", workdir="interrupted", callback=steps.append)
    assert [progress.done for progress in steps] == [3, 4]
    [whole] = pathlib.Path("sweep/patches").glob("*outputs*.png")
    assert np.mean(np.abs(run.patch - load_patch(whole)) > 1.01 / 255) < 0.02  # a sign step can turn on rounding

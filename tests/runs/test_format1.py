"""Files of format version 1, as users have stored them. format1/ is never written again: see its README."""

import dataclasses
import json
import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxflow
from jaxflow.attack import load_patch
from jaxflow.cli.main import main
from jaxflow.data import kinds
from jaxflow.runs.store import read_losses
from jaxflow.runs.training import Trainer
from jaxflow.weights.checkpoint import read_checkpoint
from tests.runs.test_training import global_flow

STORED = pathlib.Path(__file__).with_name("format1")
PRESET = f"--config={STORED / 'preset.py'}"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.fixture
def frames_as_scored(monkeypatch):
    """Another compiler rounds the odd generated value to the next grey level, and LGS's threshold magnifies that."""
    stored, generate = np.load(STORED.with_name("format1_frames.npz"))["frames"], kinds._procedural

    def procedural(choice, frame_count):
        dataset = generate(choice, frame_count)

        def read(index, *how):
            example = dataset.read(index, *how)
            assert np.abs(stored[index].astype(int) - example.frames).sum() <= 10
            return example._replace(frames=stored[index])

        return dataclasses.replace(dataset, read=read) if choice == "1,2" else dataset

    monkeypatch.setattr(kinds, "_procedural", procedural)


def test_a_finished_sweep_is_reported_and_not_trained_again(monkeypatch, frames_as_scored):
    monkeypatch.setattr(Trainer, "__init__", None)
    for command in (["report"], ["sweep", PRESET, "--grid.learning_rate=1,10", "--eval_grid.defense=lgs"]):
        assert main([*command, "--workdir=sweep"]) == 0
        stored = pd.read_csv(STORED / "sweep/results.csv")
        pd.testing.assert_frame_equal(pd.read_csv("sweep/results.csv")[stored.columns], stored, rtol=1e-4)
        assert pathlib.Path("sweep/figures/panel.png").exists()


def test_an_interrupted_attack_goes_on_from_its_checkpoint():
    [checkpoint] = pathlib.Path("interrupted").rglob("arrays.npz")
    with np.load(checkpoint) as arrays:
        [before] = arrays["losses"]
    assert main(["attack", PRESET, "--config.learning_rate=10", "--workdir=interrupted"]) == 0
    losses = read_losses(pathlib.Path("interrupted"))
    assert len(before) < len(losses) and losses[: len(before)] == pytest.approx(before, rel=1e-6)
    runs = pathlib.Path("sweep/store/runs").glob("*/run.json")
    [whole] = (run.parent for run in runs if json.loads(run.read_text())["config"]["learning_rate"] == 10)
    np.testing.assert_allclose(load_patch("interrupted/patch.png"), load_patch(whole / "patch.png"), atol=1.01 / 255)


def test_a_folder_goes_on_with_the_papers_attack_though_its_command_names_none():
    for _ in range(2):  # the first run writes its record in the present version
        jaxflow.train_patch(global_flow, "procedural:0,2", size=(32, 32), patch_size=8, steps=2, workdir="interrupted")
        assert json.loads(pathlib.Path("interrupted/attack.json").read_text())["config"]["attack"] == "paper"


def test_a_copy_without_its_patches_says_what_it_lacks(capsys):
    shutil.rmtree("sweep/patches")
    assert main(["report", "--workdir=sweep"]) == 1
    assert "sweep lacks 'patches/" in capsys.readouterr().err


def test_converted_weights_load():
    assert read_checkpoint(pathlib.Path("converted.safetensors"))["0.bias"].tolist() == [4, 6, 8]

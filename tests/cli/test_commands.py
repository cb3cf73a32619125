import csv
import json
import pathlib
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest

from jaxflow.attack import load_patch, random_patch, save_patch
from jaxflow.cli.commands import COMMANDS
from jaxflow.cli.main import main
from jaxflow.data import open_dataset, read_flow, write_flow
from jaxflow.runs.store import read_losses
from jaxflow.weights.checkpoint import write_checkpoint
from tests.data.test_datasets import write_video
from tests.reference import synthetic_checkpoint
from tests.weights.test_checkpoint import CONTAINERS

TINY = f"--config={pathlib.Path(__file__).parents[1] / 'tiny.py'}"


def jaxflow(command, workdir, *operands, preset=None, **fields):
    options = [f"--config={preset}"] * bool(preset) + [f"--config.{name}={value}" for name, value in fields.items()]
    return main([command, f"--workdir={workdir}", TINY, *options, *map(str, operands)])


def results(workdir):
    with (workdir / "results.csv").open() as file:
        return list(csv.DictReader(file))


def test_attack_then_evaluate_in_one_folder(tmp_path, capsys):
    workdir = tmp_path / "$x_%<b>"
    assert jaxflow("attack", workdir, defense="ilp", seed=2) == 0
    with PIL.Image.open(workdir / "patch.png") as patch:
        assert (patch.mode, patch.size) == ("RGBA", (16, 16))
    record = json.loads((workdir / "attack.json").read_text())
    assert (record["config"]["seed"], len(record["sha256"]["weights"])) == (2, 64)
    assert len((workdir / "loss.csv").read_text().splitlines()) == 4

    assert jaxflow("evaluate", workdir, defense="none,lgs") == 0
    assert [(row["example"], row["defense"], row["patch"]) for row in results(workdir)] == [
        (example, defense, workdir.name) for defense in ("none", "lgs") for example in ("000000", "000001")
    ]
    assert "Robustness" in capsys.readouterr().out
    assert {"loss.png", "attack.png", "figures", "report.html"} <= {path.name for path in workdir.iterdir()}

    before = (workdir / "patch.png").read_bytes()
    assert jaxflow("attack", workdir, defense="ilp", seed=3) == 1
    assert "seed was 2, not 3" in capsys.readouterr().err
    assert (workdir / "patch.png").read_bytes() == before


def test_a_three_frame_network_is_attacked_and_scored(tmp_path):
    write_checkpoint(tmp_path / "b2f.safetensors", synthetic_checkpoint("back2future"))
    fields = {"network": "back2future", "weights": tmp_path / "b2f.safetensors"}
    assert jaxflow("attack", tmp_path, steps=1, **fields) == jaxflow("evaluate", tmp_path, **fields) == 0
    assert all(float(row["robustness_epe"]) > 0 for row in results(tmp_path))


def test_a_video_has_robustness_but_no_quality(tmp_path):
    write_video(tmp_path / "clip.avi", 3)
    assert jaxflow("evaluate", tmp_path, eval_data=f"video:{tmp_path / 'clip.avi'}") == 0
    assert [(row["quality_epe"], bool(row["robustness_epe"])) for row in results(tmp_path)] == [("", True)] * 2


@pytest.mark.parametrize("size", ["none", "128x320"])
def test_flow_of_two_images_is_in_their_own_pixels(size, tmp_path):
    scene = np.asarray(open_dataset("procedural:0")[0].frames[0])
    PIL.Image.fromarray(scene[10:110, 10:210]).save(tmp_path / "a.png")
    PIL.Image.fromarray(scene[8:108, 6:206]).save(tmp_path / "b.png")
    assert jaxflow("flow", tmp_path, tmp_path / "a.png", tmp_path / "b.png", size=size) == 0
    flow = read_flow(tmp_path / "flow/a.flo").flow
    assert flow.shape == (100, 200, 2)
    np.testing.assert_allclose(np.median(flow, (0, 1)), [4, 2], atol=0.4)
    assert PIL.Image.open(tmp_path / "colour/a.png").size == (200, 100)


def test_flow_of_a_video(tmp_path):
    write_video(tmp_path / "clip.avi", 4)
    assert jaxflow("flow", tmp_path, tmp_path / "clip.avi", flow_format="png") == 0
    assert sorted(path.name for path in (tmp_path / "flow").iterdir()) == ["000000.png", "000001.png", "000002.png"]


def test_weights_lists_describes_and_converts(tmp_path, capsys):
    assert main(["weights"]) == main(["weights", "list", "raft-small"]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("spynet-kitti", "non-commercial", "models.zip", "c7d41b9c"))
    convert = ["weights", "convert", str(CONTAINERS / "bare-zip.pth"), str(tmp_path / "out.safetensors")]
    assert (main(convert), main(convert)) == (0, 1)
    assert "exists already" in capsys.readouterr().err


def test_an_attack_goes_on_from_a_patch_towards_a_flow_file(tmp_path):
    save_patch(tmp_path / "start.png", random_patch(16))
    write_flow(tmp_path / "target.flo", np.full((32, 32, 2), 50.0))
    fields = {"start": tmp_path / "start.png", "target": tmp_path / "target.flo", "distance": "epe", "batch": 2}
    assert jaxflow("attack", tmp_path, learning_rate=0.01, box="clip", **fields) == 0
    change = np.abs(load_patch(tmp_path / "patch.png") - load_patch(tmp_path / "start.png")).max()
    assert change == pytest.approx(0.03, abs=1 / 255)
    assert read_losses(tmp_path) == pytest.approx([100 * 2**0.5] * 3, rel=0.2)


def test_frames_that_have_changed_are_not_taken_for_those_that_were_scored(tmp_path, capsys):
    write_video(tmp_path / "clip.avi", 3)
    assert jaxflow("evaluate", tmp_path, eval_data=f"video:{tmp_path / 'clip.avi'}") == 0
    write_video(tmp_path / "clip.avi", 4)
    assert jaxflow("evaluate", tmp_path, eval_data=f"video:{tmp_path / 'clip.avi'}") == 1
    assert "eval_data hash was" in capsys.readouterr().err


def test_flags_override_a_preset_wherever_they_stand(tmp_path):
    (tmp_path / "preset.py").write_text("def get_config():\n    return {'seed': 5, 'steps': 99, 'position': (3, 4)}\n")
    assert jaxflow("attack", tmp_path, f"--config={tmp_path / 'preset.py'}", steps=3) == 0
    config = json.loads((tmp_path / "attack.json").read_text())["config"]
    assert (config["seed"], config["steps"], config["position"]) == (5, 3, [3, 4])


@pytest.mark.parametrize(
    ("command", "fields", "message"),
    [
        ("atack", {}, "Did you mean 'attack'"),
        ("attack", {"stepz": 1}, "Did you mean '--config.steps'"),
        ("attack", {"steps": "many"}, "steps cannot be 'many'"),
        ("attack", {"defense": "lgz"}, "Did you mean 'lgs'"),
        ("attack", {"defense": "lgs,ilp"}, "one defense"),
        ("attack", {"optimizer": "adamm"}, "Did you mean 'adam'"),
        ("attack", {"patch_size": 65}, "does not fit into 64×64 frames"),
        ("attack", {"train_data": "some/folder"}, "KIND:PATH"),
        ("attack", {"train_data": ""}, "--config.train_data"),
        ("attack", {"config": "x"}, "Unknown option"),
        ("evaluate", {"defense": "lgs", "overlap": 16}, "below block_size"),
        ("evaluate", {"patch": "checkerbord"}, "Did you mean 'checkerboard'"),
        ("evaluate", {"patch": "gone.png"}, "gone.png does not exist"),
        ("evaluate", {"position": "150"}, "give two whole numbers"),
        ("evaluate", {"size": "99999x99999"}, "an image must have"),
        ("evaluate", {"network": "flownetc"}, "FlowNet2-C_checkpoint.pth.tar"),
        ("demo", {"eval_data": "kitti:x"}, "Unknown data kind"),
        ("audit", {}, "Name the one defense"),
        ("attack", {"distance": "features"}, "is for RAFT"),
        ("report", {}, "holds no results.json"),
        ("attack", {"start": "randm"}, "Did you mean 'random'"),
        ("attack", {"target": "gone.flo"}, "gone.flo does not exist"),
        ("flow", {"eval_data": ""}, "needs 2 images"),
    ],
)
def test_a_mistake_gets_a_short_message_before_any_training(command, fields, message, tmp_path, capsys):
    assert jaxflow(command, tmp_path, **fields) == 1
    error = capsys.readouterr().err.partition("jaxflow: ")[2]
    assert message in error and len(error.splitlines()) <= 2
    assert not list(tmp_path.rglob("patch.png"))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example_without_importing_jax(command):
    script = (
        f"import sys; from jaxflow.cli.main import main; main([{command!r}, '--help']); sys.exit('jax' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert COMMANDS[command].example in result.stdout and "--config" in result.stdout

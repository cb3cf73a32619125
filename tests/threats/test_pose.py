"""A patch is scored as it was posed in its training."""

import json
import pathlib
import shutil

import numpy as np
import PIL.Image
import pytest

import jaxflow
from jaxflow.attack import load_patch, save_patch
from tests.runs.test_training import global_flow

FORMAT1 = pathlib.Path(__file__).parents[1] / "runs/format1/sweep"


def scored(patch, **options):
    """The pose that the patch had, and its robustness EPE."""
    [entry] = jaxflow.evaluate(global_flow, "procedural:1,1", size=(48, 48), patches=[patch], **options).entries
    return entry.setup["coarse_pose"], entry.measures["robustness_epe"][0]


@pytest.mark.parametrize("coarse", [False, True])
def test_a_patch_carries_its_pose_unless_the_option_overrides_it(coarse, tmp_path):
    options = {"coarse_pose": True} if coarse else {}
    run = jaxflow.train_patch(global_flow, "procedural:0,2", size=(48, 48), patch_size=12, steps=2, **options)
    save_patch(tmp_path / "moved.png", run.patch)
    own, other = (scored(run.patch, coarse_pose=pose) for pose in (coarse, not coarse))
    assert own[0] == coarse != other[0] and own[1] != other[1]
    assert scored(run) == scored(run.patch) == scored(tmp_path / "moved.png") == own


def test_a_patch_from_elsewhere_gets_the_pose_of_the_papers_code(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "theirs.png")
    wanted = scored(tmp_path / "theirs.png", coarse_pose=True)
    assert scored(tmp_path / "theirs.png") == scored(load_patch(tmp_path / "theirs.png")) == wanted
    assert scored(pixels / 255) == pytest.approx(wanted)


@pytest.mark.parametrize("coarse", [False, True])
def test_a_patch_of_format_1_has_its_pose_in_its_work_folder(coarse, tmp_path):
    folder = shutil.copytree(FORMAT1, tmp_path / "sweep")
    record = json.loads((folder / "results.json").read_text())
    record["entries"][0]["origin"]["coarse_pose"] = coarse
    (folder / "results.json").write_text(json.dumps(record))
    assert scored(folder)[0] == coarse
    assert not scored(next(folder.glob("store/runs/*/patch.png")))[0]

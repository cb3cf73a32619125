import csv
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow import Pipeline
from jaxflow.attack import Placement, checkerboard, random_patch
from jaxflow.cli.main import main
from jaxflow.data import GroundTruth, open_dataset
from jaxflow.defenses import lgs
from jaxflow.evaluation import evaluate
from jaxflow.evaluation.metrics import attacked_error, clean_errors
from jaxflow.threats import posed
from tests.reference import PARITY
from tests.runs.test_training import global_flow

pytestmark = pytest.mark.optimised


def test_the_clean_errors_count_valid_pixels_and_kittis_outliers():
    truth = GroundTruth(np.array([[[0, 0], [100, 0], [0, 0], [0, 0]]], "f4"), np.array([[True, True, True, False]]))
    epe, outliers = clean_errors(jnp.array([[[3.0, 4], [104, 0], [0, 3], [900, 0]]]), truth)
    assert (epe, outliers) == (pytest.approx(4), pytest.approx(100 / 3))


def test_the_attacked_error_takes_the_patch_for_still_and_for_labelled():
    truth = GroundTruth(np.array([[[5, 0], [5, 0], [0, 0], [0, 0]]], "f4"), np.array([[True, True, False, False]]))
    threat, flow = posed(jnp.ones((1, 2, 4)), Placement((0, 1))).threat, jnp.array([[[5.0, 0], [5, 0], [0, 1], [9, 9]]])
    assert attacked_error(flow, *threat.ground_truth(truth, jax.random.key(0), flow)) == pytest.approx(2)


def test_robustness_leaves_out_the_patch():
    local = Pipeline(lambda frames: frames[0, ..., :2])
    scores = evaluate({"none": local}, {"p": checkerboard(20)}, open_dataset("procedural:0,2", size=(64, 64))).scores
    assert [score.robustness_epe for score in scores] == [0, 0]


def test_a_score_depends_neither_on_the_batch_nor_on_the_other_patches():
    scenes = open_dataset("procedural:0,2", size=(64, 64))
    pipelines = {"none": Pipeline(global_flow), "lgs": Pipeline(global_flow, lgs)}
    patches = {str(seed): random_patch(16, seed) for seed in range(4)}
    together = evaluate(pipelines, patches, scenes, batch_size=3, placement=Placement()).scores
    alone = evaluate(pipelines, {"3": patches["3"]}, scenes, batch_size=1).scores
    assert len(together) == 2 * 2 * 4
    assert [score[:3] for score in together[3::4]] == [score[:3] for score in alone]
    np.testing.assert_allclose([score[3:8] for score in together[3::4]], [score[3:8] for score in alone], rtol=1e-4)
    assert min(score.robustness_epe for score in alone) > 0


@pytest.mark.parametrize(
    ("network", "defended"),
    [
        ("raft_small", "frame"),
        ("raft_small", "padded"),
        ("spynet:wacv", "frame"),
        ("spynet:wacv", "padded"),
        ("spynet:trained", "frame"),
    ],
)
def test_evaluate_reproduces_the_papers_code_on_kitti(network, defended, samples, tmp_path):
    name, _, convention = network.partition(":")
    weights = samples / "weights/raft/raft-small.pth" if name == "raft_small" else os.environ.get("JAXFLOW_TEST_SPYNET")
    if not weights:
        pytest.skip("needs SpyNet's weights, which may not be passed on: set JAXFLOW_TEST_SPYNET to their folder")
    with (PARITY / "kitti2015.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    wanted = {(r["example"], r["defense"]): r for r in rows if (r["network"], r["defended"]) == (network, defended)}
    options = {
        "network": name,
        "weights": weights,
        "convention": convention or "trained",
        "eval_data": f"kitti2015:{samples / 'data/kitti2015'}",
        "defense": ",".join({defense for _, defense in wanted}),
        "patch": "checkerboard",
        "position": "(150,550)",
        "pad_first": defended == "padded",
    }
    assert main(["evaluate", f"--workdir={tmp_path}", *(f"--config.{k}={v}" for k, v in options.items())]) == 0
    with (tmp_path / "results.csv").open() as file:
        results = {(row["example"], row["defense"]): row for row in csv.DictReader(file)}
    assert results.keys() == wanted.keys()
    for key, row in wanted.items():
        for column in ("quality_epe", "outlier_percent", "robustness_epe"):
            assert float(results[key][column]) == pytest.approx(float(row[column]), rel=0.01, abs=0.01), (key, column)


def test_weights_check_prints_the_measured_error_beside_the_published_one(samples, capsys):
    fields = {"weights": samples / "weights/raft/raft-small.pth", "eval_data": f"kitti2015:{samples}/data/kitti2015"}
    assert main(["weights", "check", *(f"--config.{name}={value}" for name, value in fields.items())]) == 0
    printed = capsys.readouterr().out
    assert "4.778" in printed and "7.66" in printed

"""The shipped weights, on data that they were not trained on."""

import numpy as np
import pytest

import jaxflow
from jaxflow.cli.main import main
from jaxflow.data import open_dataset
from jaxflow.evaluation import evaluate
from jaxflow.progress import silent
from jaxflow.weights.store import converted_path
from tests.cli.test_commands import results

pytestmark = pytest.mark.optimised


def mean_errors(*descriptions):
    """Those of the network and of zero flow."""
    pipelines = {
        "mini": jaxflow.Pipeline(jaxflow.load_network("flownetc_mini")),
        "zero": jaxflow.Pipeline(lambda frames: 0 * frames[0, ..., :2]),
    }
    scores = [score for text in descriptions for score in evaluate(pipelines, {}, open_dataset(text)).scores]
    return [np.mean([score.quality_epe for score in scores if score.defense == name]) for name in pipelines]


def test_it_has_at_most_30_percent_of_the_zero_flow_error_on_unseen_scenes():
    mini, zero = mean_errors("procedural:0")
    assert mini <= 0.3 * zero


def test_it_beats_zero_flow_on_sintel_and_middlebury(samples):
    data = samples / "data"
    mini, zero = mean_errors(
        f"sintel_clean:{data}/sintel", f"sintel_final:{data}/sintel", f"middlebury:{data}/middlebury"
    )
    assert mini < zero


def test_its_weights_are_small_enough_to_ship():
    assert converted_path("flownetc-mini").stat().st_size <= 4_000_000


def test_its_hardened_weights_withstand_the_attack_that_breaks_it():
    options = {"patch_size": 32, "steps": 200, "callback": silent}
    defenses = {"defense": ["none", "flownetc-mini-hardened"]}
    table = jaxflow.sweep(
        "flownetc_mini", "procedural:1", "procedural:2,16", grid=defenses, eval_grid=defenses, **options
    ).table
    means = table.groupby(["defense", "patch"])[["quality_epe", "attacked_scene_epe"]].mean().groupby("defense").max()
    (clean, worst), (hardened_clean, hardened_worst) = means.loc[defenses["defense"]].to_numpy()
    assert worst > 10 * clean and hardened_worst < 2 * hardened_clean < 2.2 * clean


def test_the_demos_vanilla_patch_is_three_times_as_strong_as_a_random_one(tmp_path):
    assert main(["demo", f"--workdir={tmp_path}", "--config.defense=none"]) == 0
    moved = {
        patch: np.mean([float(row["robustness_epe"]) for row in results(tmp_path) if row["patch"] == patch])
        for patch in ("vanilla", "random")
    }
    assert moved["vanilla"] >= 3 * moved["random"]
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 4

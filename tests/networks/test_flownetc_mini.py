"""The shipped weights, on data that they were not trained on."""

import numpy as np

import jaxflow
from jaxflow.data import open_dataset
from jaxflow.evaluation import evaluate
from jaxflow.weights.store import converted_path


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

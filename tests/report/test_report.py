import csv

import numpy as np

from jaxflow.evaluation import Evaluation, Score
from jaxflow.report.colours import colour_scale, flow_colours
from jaxflow.report.page import write_page
from jaxflow.report.tables import summary_tables, write_csv

SCORES = [Score("a", "lgs", "<b>x", 2.0, 10.0, 1.0), Score("=1+1", "lgs", "<b>x", None, None, 2.0)]


def test_pairs_without_ground_truth_count_for_robustness_alone():
    quality, robustness = summary_tables(Evaluation(SCORES, {}))
    assert quality.rows[0] == ["EPE (px)", 2.0] and quality.title.endswith("1 pair")
    assert robustness.rows == [["<b>x", 1.5]] and robustness.title.endswith("2 pairs")


def test_names_stay_text_and_missing_values_stay_empty(tmp_path):
    write_csv(tmp_path / "results.csv", Score._fields, SCORES)
    with (tmp_path / "results.csv").open() as file:
        assert list(csv.reader(file))[2] == ["'=1+1", "lgs", "<b>x", "", "", "2"]
    write_page(tmp_path / "page.html", "<b>title", summary_tables(Evaluation(SCORES, {})), {})
    page = (tmp_path / "page.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;x" in page


def test_near_zero_flow_is_drawn_near_white():
    flow = np.full((4, 4, 2), 0.01)
    assert flow_colours(flow, colour_scale([flow])).min() > 0.97


def test_flows_share_the_scale_of_the_fastest():
    slow, fast = np.full((4, 4, 2), [5.0, 0]), np.full((4, 4, 2), [10.0, 0])
    scale = colour_scale([slow, fast])
    np.testing.assert_allclose([flow_colours(flow, scale).min() for flow in (slow, fast)], [0.5, 0], atol=0.01)

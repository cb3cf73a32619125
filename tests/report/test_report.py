import csv
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from jaxflow import load_results
from jaxflow.descriptions import Evaluation
from jaxflow.descriptions.names import fields_of
from jaxflow.evaluation.results import Entry
from jaxflow.evaluation.statistics import estimate
from jaxflow.evaluation.views import View
from jaxflow.report.colours import colour_scale, flow_colours
from jaxflow.report.published import published
from jaxflow.study import Results
from jaxflow.study.options import Call
from jaxflow.study.plan import plan_of
from tests.cli.test_sweep import ROOT

NAME = "=<b>$a_b%$"


def entry(patch, seed, quality, robustness):
    setup = fields_of(Call("evaluate", None, {"eval_data": "frames:<i>x"}).options.describe(Evaluation))
    origin = {"network": "raft_small", "defense": "none", "seed": seed}
    measures = {"quality_epe": quality, "outlier_percent": quality, "robustness_epe": robustness}
    unknown = dict.fromkeys(["attacked_epe", "attacked_scene_epe", "target_epe"], (None, None))
    return Entry(setup, patch, origin, "patches/p.png", ["a", "=1+1"], measures | unknown, [0, 0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, flow = tmp_path_factory.mktemp("report"), np.ones((8, 12, 2))
    entries = [entry(NAME, 0, [2.0, None], [1.0, 2.0]), entry(NAME, 1, [2.0, None], [2.0, 5.0])]
    view = View(np.zeros((8, 12, 3), np.uint8), flow, np.zeros((8, 12), bool), flow)
    Results(entries, [], {"patches/p.png": np.ones((4, 4, 4))}, [view]).save(folder / "first")
    load_results(folder / "first").write_report(folder)
    return folder


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_pairs_without_ground_truth_count_for_robustness_alone(folder):
    [quality], [robustness] = (rows(folder / f"tables/wacv_{name}_epe.csv") for name in ("quality", "robustness"))
    assert (quality["quality_epe"], quality["pairs"], quality["low"]) == ("2", "1", "")
    assert [robustness[name] for name in ("robustness_epe", "pairs", "seeds", "low", "high")] == [
        "2.5",
        "2",
        "2",
        "1.5",
        "3.5",
    ]
    assert float(robustness["seed_deviation"]) == pytest.approx(2**0.5)


def test_names_stay_text_and_missing_values_stay_empty(folder):
    row = rows(folder / "results.csv")[1]
    assert (row["example"], row["patch"], row["quality_epe"], row["protocol"]) == ("'=1+1", f"'{NAME}", "", "wacv")
    assert r"=\ensuremath{<}b\ensuremath{>}\$a\_b\%\$" in (folder / "tables/wacv_robustness_epe.tex").read_text()
    assert (folder / "figures/panel.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_alone_shows_its_tables_and_pictures_in_a_browser(folder, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs chromium on the PATH")
    probe = """<script>onload = () => document.body.textContent = JSON.stringify({
        widths: [...document.images].map(image => image.naturalWidth),
        cells: [...document.querySelectorAll("td")].map(cell => cell.innerText),
        markup: document.querySelectorAll("b, i").length,
        requests: performance.getEntriesByType("resource").length,
        overflow: document.documentElement.scrollWidth - innerWidth,
    })</script>"""
    (tmp_path / "page.html").write_bytes((folder / "report.html").read_bytes() + probe.encode())
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    options = ["--headless", "--no-first-run", "--window-size=500,800", *(f"--disable-{name}" for name in quiet)]
    options += [f"--user-data-dir={tmp_path / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [browser, *options, "--dump-dom", (tmp_path / "page.html").as_uri()]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", page, re.DOTALL)[1]))
    assert len(seen["widths"]) == 3 and min(seen["widths"]) > 100
    assert {NAME, "2.500 ± 1.414 [1.50, 3.50]", "frames:<i>x"} <= set(seen["cells"])
    assert (seen["markup"], seen["requests"]) == (0, 0) and seen["overflow"] <= 0


def test_the_interval_is_that_of_the_mean_over_pairs():
    values = np.random.default_rng(0).normal(3, 2, (1, 400))
    np.testing.assert_allclose(estimate(values).interval, values.mean() + np.array([-0.196, 0.196]), atol=0.015)


@pytest.mark.parametrize(
    ("preset", "changes", "measure", "wanted"),
    [
        ("table2", {"network": "raft", "defense": "lgs"}, "robustness_epe", 0.25),
        ("table2", {"network": "gma", "weights": "some/gma-kitti.pth"}, "quality_epe", 0.61),
        ("table2", {"network": "gma", "weights": "gma-things"}, "quality_epe", None),
        ("table2", {"network": "raft", "steps": 300}, "robustness_epe", None),
        ("table2", {"network": "raft", "steps": 300}, "quality_epe", 0.63),
        ("table2", {"network": "raft", "size": "192x640"}, "quality_epe", None),
        ("table2", {"network": "raft", "coarse_pose": False}, "robustness_epe", None),
        ("table2", {"network": "raft", "pad_first": False}, "quality_epe", None),
        ("table2", {"network": "raft", "eval_data": "kitti2012:x"}, "quality_epe", None),
        ("dicl_table2", {"network": "flownetc", "patch_size": 51}, "attacked_epe", 40.27),
        ("dicl_table2", {"network": "dicl_things", "patch_size": 153}, "difference", 0.63),
        ("zero_flow", {"network": "flownetc"}, "attacked_epe", None),
    ],
)
def test_the_published_figure_is_shown_in_the_papers_setting_only(preset, changes, measure, wanted):
    later = {"train_data": "kitti_raw:x", "eval_data": "kitti2015:x", "seed": 0} | changes
    plan = plan_of(Call("sweep", ROOT / f"configs/{preset}.py", later))
    evaluation, [selection, *_] = next(iter(plan.patches.items()))
    origin = fields_of(plan.runs[selection][0])
    setup = fields_of(evaluation) | {"patch_size": origin["patch_size"], "coarse_pose": bool(origin["coarse_pose"])}
    whole = Entry(setup, "name", origin, None, ["pair"] * 200, {}, [])
    assert published(whole, measure) == wanted
    assert published(whole._replace(examples=["pair"] * 7), measure) is None


def test_near_zero_flow_is_drawn_near_white():
    flow = np.full((4, 4, 2), 0.01)
    assert flow_colours(flow, colour_scale([flow])).min() > 0.97


def test_flows_share_the_scale_of_the_fastest():
    slow, fast = np.full((4, 4, 2), [5.0, 0]), np.full((4, 4, 2), [10.0, 0])
    scale = colour_scale([slow, fast])
    np.testing.assert_allclose([flow_colours(flow, scale).min() for flow in (slow, fast)], [0.5, 0], atol=0.01)

import subprocess
import sys

import numpy as np
import pytest

from jaxflow.evaluation.statistics import estimate

SCRIPT = """
import pathlib, sys
import numpy as np
from jaxflow.cli.main import main
from jaxflow.descriptions import Evaluation
from jaxflow.descriptions.names import fields_of
from jaxflow.evaluation.results import Entry
from jaxflow.evaluation.scoring import MEASURES
from jaxflow.runs.records import write_record
from jaxflow.study.options import Call

setup = fields_of(Call("evaluate", None, {"eval_data": "video:long.mp4"}).options.describe(Evaluation))
measures = dict.fromkeys(MEASURES, [None] * 100_000) | {"robustness_epe": np.linspace(0, 1, 100_000).tolist()}
entry = Entry(setup, "random", None, None, [f"{number:06}" for number in range(100_000)], measures, [])
write_record(pathlib.Path("results.json"), {"entries": [entry._asdict()], "candidates": [], "audit": None})
assert main(["report", "--workdir=."]) == 0
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_report_of_100_000_pairs_takes_under_half_a_gigabyte(tmp_path):
    output = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert 1024 * int(output.stdout.split()[-1]) < 0.5e9
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 100_001


def test_the_interval_of_many_pairs_is_that_of_the_normal_law():
    values = np.random.default_rng(1).normal(size=(1, 10_000))
    np.testing.assert_allclose(estimate(values).interval, values.mean() + np.array([-0.0196, 0.0196]), atol=0.0015)

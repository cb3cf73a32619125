import pathlib
import subprocess
import sys

SCRIPTS = pathlib.Path(__file__).parents[1] / "experiments"


def test_the_benchmark_prints_a_row_of_figures():
    options = ["--networks=flownetc_mini", "--defenses=lgs", "--populations=2", "--size=64,64", "--patch_size=16"]
    command = [sys.executable, SCRIPTS / "benchmark.py", *options]
    header, _, row = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    cells = dict(zip(*(line.strip("| ").split(" | ") for line in (header, row)), strict=True))
    assert [cells.pop(name) for name in list(cells)[:4]] == ["jaxflow", "flownetc_mini", "lgs", "2"]
    assert list(cells) == ["ms/patch-step", "ms/scored patch", "compile (s)", "peak (GB)"]
    assert all(float(cell) >= 0 for cell in cells.values())

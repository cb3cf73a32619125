import json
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


def test_the_accelerators_script_checks_and_times_and_goes_on_where_it_stopped(tmp_path):
    known = {"parity spynet": {"check": "stored earlier", "passed": True, "found": "nothing"}}
    (tmp_path / "rows.json").write_text(json.dumps(known))
    options = ["--toy", "--networks=flownetc_mini", "--populations=2", "--precisions=tensorfloat32"]
    subprocess.run([sys.executable, SCRIPTS / "accelerator.py", *options, f"--output={tmp_path}"], check=True)
    rows = json.loads((tmp_path / "rows.json").read_text()).values()
    passed = {row["check"] for row in rows if row.get("passed")}
    assert passed == {"stored earlier", "ILP against the CPU", "resuming behind ILP"}
    assert [row["defense"] for row in rows if row.get("ms", 0) > 0] == ["none", "ilp"]
    assert "stored earlier" in (tmp_path / "tables.md").read_text()

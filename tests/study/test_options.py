"""An option acts or is refused, and a table has a cell for each of its values."""

import json
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest

import jaxflow
from jaxflow.cli.main import main
from jaxflow.data import read_flow
from tests.cli.test_commands import TINY
from tests.cli.test_commands import jaxflow as command

OWN = """
def spreading(frames, gain=9.0): return 0 * frames[0, ..., :2] + gain * frames.mean()
def dim(image, tau=0.5): return tau * image
def dimming(tau=0.5): return lambda image: tau * image
def capped(image, threshold=0.5): return image.clip(0, threshold)
"""


@pytest.fixture(autouse=True)
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pathlib.Path("mine.py").write_text(OWN)


def means(*columns, folder="work"):
    return jaxflow.load_results(folder).table.groupby(list(columns))["robustness_epe"].mean()


def sweep(*options, **fields):
    return command("sweep", "work", *options, **{"network": "mine.py:spreading"} | fields)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit --config.defense=lgs --config.steps=20", "audit has no use for --config.steps"),
        ("attack --config.eval_data=procedural:1", "attack has no use for --config.eval_data"),
        ("flow --config.patch=random", "flow has no use for --config.patch"),
        ("attack --config.threshold=0.2", "threshold would have no effect"),
        ("attack --config.defense=lgs --config.radius=2", "radius would have no effect"),
        ("attack --config.decay=0.5", "decay would have no effect"),
        ("attack --config.position=3x3 --config.max_angle=5", "max_angle would have no effect"),
        ("attack --config.network=mine.py:spreading --config.iterations=2", "iterations would have no effect"),
        ("attack --config.defense=mine.py:dim --config.defense.tua=1", "defense.tua would have no effect"),
        ("attack --config.defense=mine.py:dim(tua=1)", "Did you mean 'tau'"),
        ("sweep --eval_grid.patch_size=8,16,48", "eval_grid.patch_size would have no effect"),
        ("sweep --eval_grid.defense=mine.py:dim --eval_grid.threshold=0.1,0.2", "threshold would have no effect"),
        ("sweep --config.seed=1 --config.steps=2 --grid.steps=3,4", "A grid varies it too"),
    ],
)
def test_an_option_that_nothing_reads_is_refused(arguments, message, capsys):
    assert main([*arguments.split(), TINY, "--workdir=work"]) == 1
    assert message in capsys.readouterr().err and not pathlib.Path("work").exists()


def test_a_call_refuses_what_a_preset_may_hold():
    arguments = lambda frames: frames[0, ..., :2], "procedural:0,1"
    with pytest.raises(jaxflow.InputError, match="steps would have no effect"):
        jaxflow.evaluate(*arguments, patch_size=8, steps=5)
    assert len(jaxflow.evaluate(*arguments, patch_size=8, preset={"steps": 5}).table) == 1


def test_flow_is_estimated_behind_the_defense():
    for name, defense in (("bare", "none"), ("lgs", "lgs"), ("dim", "mine.py:dim(tau=0.25)")):
        assert command("flow", name, network="mine.py:spreading", defense=defense) == 0
    bare, lgs, dim = (read_flow(pathlib.Path(name, "flow/000000.flo")).flow for name in ("bare", "lgs", "dim"))
    np.testing.assert_allclose(dim, bare / 4, rtol=1e-5)
    assert (lgs < bare).all()


def test_a_size_is_that_of_the_patch_in_its_row():
    assert sweep("--eval_grid.patch_size=8,24", "--eval_grid.defense=none", patch="checkerboard") == 0
    found = means("patch", "patch_size")
    assert list(found.index) == [("checkerboard", 8), ("checkerboard", 24), ("vanilla", 16)]
    assert found["checkerboard", 24] > 2 * found["checkerboard", 8]


def test_each_value_of_a_grid_is_trained_and_scored():
    assert sweep("--grid.threshold=0.05,0.3", defense="lgs") == 0
    table = jaxflow.load_results("work").table
    cells = set(table[table["defense"] == "lgs"][["patch", "threshold"]].itertuples(index=False, name=None))
    assert {threshold for _, threshold in cells} == {0.05, 0.3} and len({patch for patch, _ in cells}) == 2
    assert set(table[table["defense"] == "none"]["patch"]) == {patch for patch, _ in cells}


@pytest.mark.parametrize("defense", ["mine.py:dim", "mine.py:dimming(tau=0.9)"])
def test_a_parameter_of_ones_own_defense_is_swept(defense):
    assert sweep("--eval_grid.defense.tau=0.2,0.4", defense=defense, train=False, patch="random") == 0
    low, high = means("defense.tau")
    assert high == pytest.approx(2 * low, rel=1e-3)


def test_a_built_in_name_reaches_ones_own_defense_and_a_networks_parameter_is_swept():
    axes = "--eval_grid.defense=mine.py:capped", "--eval_grid.threshold=0,1", "--eval_grid.network.gain=1,3"
    assert sweep(*axes, train=False, patch="random") == 0
    found = means("threshold", "network.gain")
    assert found[0, 3] == 0 and found[1, 3] == pytest.approx(3 * found[1, 1], rel=1e-3)


def test_a_patch_is_scored_on_what_it_attacked():
    assert command("attack", "work", network="mine.py:spreading(gain=2)", defense="lgs", threshold=0.3) == 0
    data = "--config.eval_data=procedural:1,1"
    assert main(["evaluate", "--workdir=work", data]) == 0
    assert main(["evaluate", "--workdir=other", "--config.patch=work", "--config.size=64x64", data]) == 0
    (bare, defended), [other] = (jaxflow.load_results(folder).entries for folder in ("work", "other"))
    assert bare.measures == other.measures
    assert [defended.setup[name] for name in ("network", "network.gain", "threshold")] == ["mine.py:spreading", 2, 0.3]


def test_a_patch_that_attacked_an_object_is_not_scored_on_the_default_network(capsys):
    jaxflow.train_patch(lambda frames: frames[0, ..., :2], "procedural:0,1", patch_size=8, steps=1, workdir="work")
    assert main(["evaluate", "--workdir=work", "--config.eval_data=procedural:1,1"]) == 1
    assert "Python object" in capsys.readouterr().err


def test_a_new_option_of_a_defense_is_one_line(tmp_path):
    package = shutil.copytree(pathlib.Path(jaxflow.__file__).parent, tmp_path / "jaxflow")
    source = (package / "defenses/smoothing.py").read_text("utf-8")
    added = source.replace("    *,\n", "    *,\n    floor: Level = 0.0,  # The darkest colour.\n")
    (package / "defenses/smoothing.py").write_text(added, "utf-8")

    def run(*arguments):
        script = "from jaxflow.cli.main import run; run()"
        return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True).stdout

    assert "--config.floor=0.0\n      The darkest colour." in run("attack", "--help")
    options = "--config.network=mine.py:spreading", "--config.train=false", "--eval_grid.defense=lgs"
    run("sweep", TINY, "--workdir=work", *options, "--eval_grid.floor=0,0.5")
    entries = json.loads((tmp_path / "work/results.json").read_text())["entries"]
    assert [entry["setup"]["floor"] for entry in entries] == [0, 0.5]
    assert len(list(tmp_path.glob("work/store/scores/*"))) == 2

"""Stored work is taken again only while all that decided it is the same."""

import itertools
import pathlib
import shutil
import subprocess
import sys

import cv2
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from tests.data.test_datasets import write_frame

DATA = {"size": (32, 32), "patch_size": 8, "eval_data": "procedural:1,1"}
FOLDERS = (f"work{number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spreading(frames):
    return 0 * frames[0, ..., :2] + 9 * frames.mean()


def score(measure="robustness_epe", network=spreading, **options):
    """In a new work folder, with the store of the earlier ones."""
    results = jaxflow.evaluate(network, workdir=next(FOLDERS), store="store", preset=DATA, **options)
    return list(results.table[measure])


def write(name, text):
    pathlib.Path(name).parent.mkdir(exist_ok=True)
    pathlib.Path(name).write_text(text)


def test_a_corrected_flow_file_is_scored_anew():
    for number, scene in itertools.product((0, 1), "ab"):
        write_frame(pathlib.Path(f"other-data/{scene}/frame1{number}.png"), 0)
    for scene in "ab":
        pathlib.Path(f"other-gt-flow/{scene}").mkdir(parents=True)
        cv2.writeOpticalFlow(f"other-gt-flow/{scene}/flow10.flo", np.full((8, 12, 2), [24, 0], np.float32))
    assert score("quality_epe", eval_data="middlebury:.") == [24, 24]
    cv2.writeOpticalFlow("other-gt-flow/b/flow10.flo", np.full((8, 12, 2), [3, 0], np.float32))
    assert score("quality_epe", eval_data="middlebury:.") == [24, 3]


@pytest.mark.parametrize(
    "defense",
    [
        "from helper import scale\ndef dim(image): return scale(image)",
        "import helper\ndef dim(image): return helper.scale(image)",
        "def dim(image):\n    import helper\n    return helper.scale(image)",
    ],
)
def test_an_edited_helper_is_scored_anew_and_like_named_ones_stay_apart(defense):
    for folder, factor in (("a", 0.2), ("b", 0.4)):
        write(f"{folder}/mine.py", defense)
        write(f"{folder}/helper.py", f"def scale(image): return {factor} * image")
    first, second = score(defense="a/mine.py:dim,b/mine.py:dim")
    assert second == pytest.approx(2 * first, rel=1e-3)
    write("a/helper.py", "def scale(image): return 0.8 * image")
    assert score(defense="a/mine.py:dim") == pytest.approx([4 * first], rel=1e-3)
    assert "helper" not in sys.modules


def test_a_function_is_scored_anew_when_what_it_holds_or_calls_changes():
    notebook = {"jnp": jnp}
    exec("weight = jnp.float32(0.2)\ndef scale(x): return weight * x\ndef dim(image): return scale(image)", notebook)
    [first] = score(defense=notebook["dim"])
    exec("weight = jnp.float32(0.4)", notebook)
    assert score(defense=notebook["dim"]) == pytest.approx([2 * first], rel=1e-3)
    exec("def scale(x): return 2 * weight * x", notebook)
    assert score(defense=notebook["dim"]) == pytest.approx([4 * first], rel=1e-3)


SCRIPT = """
import functools, jax, jax.numpy as jnp, numpy as np, optax, jaxflow
from flax import nnx

class Tint(nnx.Module):
    def __init__(self): self.gain, self.names = nnx.Param(jnp.full((1, 1, 3), 0.5)), frozenset("abc")
    def __call__(self, image): return self.gain[...] * image

@jax.jit
def network(frames): return 0 * frames[0, ..., :2] + frames.mean()

tasks = set()
defenses = [Tint(), jaxflow.defenses.on_host(lambda image: np.sqrt(image)), "mine.py:dim"]
options = dict(size=(32, 32), patch_size=8, steps=2, optimizer=optax.adam(0.1), distance="epe", store="store")
jaxflow.sweep(
    network, "procedural:0,2", "procedural:1,1", eval_grid={"defense": defenses}, **options,
    callback=lambda progress: tasks.add(progress.task.split()[0]),
)
print(*sorted(tasks))
"""


def test_another_process_finds_the_work_until_the_attacks_code_changes():
    def tasks():
        return subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout.split()

    package = shutil.copytree(pathlib.Path(jaxflow.__file__).parent, pathlib.Path("jaxflow"))
    write("mine.py", "import helper\ndef dim(image): return helper.FACTOR * image")
    write("helper.py", "FACTOR = 0.5")
    assert [tasks(), tasks()] == [["Scoring", "Training"], []]
    source = (package / "attack/step.py").read_text("utf-8")
    (package / "attack/step.py").write_text(source.replace("return losses.mean()", "return -losses.mean()"), "utf-8")
    assert tasks() == ["Scoring", "Training"]

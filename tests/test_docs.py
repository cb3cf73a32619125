import pathlib
import re
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import jaxflow
from jaxflow.attack import random_patch, save_patch
from jaxflow.cli.main import main
from jaxflow.networks import NETWORKS
from jaxflow.weights.store import converted_path
from tests.cli.test_inputs import OWN, write_kitti
from tests.data.test_datasets import write_frame, write_video
from tests.weights.test_checkpoint import CONTAINERS

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```sh" in page.read_text("utf-8")]
RELEASED = ROOT / "tests/manual_0.1.0.md"

# The shell expands each block as a user's would; these functions print the commands in place of running them.
SHELL = r"""
set -eu
RAW=raw KITTI=DIR SLURM_ARRAY_TASK_ID=0
jaxflow() { printf '%s\0' jaxflow "$@"; echo; }
python() { printf '%s\0' "$@"; echo; }
srun() { while [[ $1 == --* ]]; do shift; done; "$@"; }
gcloud() { local last="${@: -1}"; eval "${last#--command=}"; }
for tool in python3 python3.14 pip pytest ruff mypy lint-imports cd .; do eval "$tool() { :; }"; done
"""
TOY = {"network": "toy.py:spreading", "size": "32x32", "patch_size": 8, "steps": 1, "budget": 20, "distance": "cosine"}
ONE_RUN = ["--grid.seed=0", "--grid.optimizer+learning_rate+box=ifgsm+0.1+tanh"]


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """All that the pages take for granted, at toy size."""
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(ROOT / "configs", home / "configs")
    shutil.copy(CONTAINERS / "bare-zip.pth", home / "model.pth")
    (home / "toy.py").write_text(OWN + f"def get_config(): return {TOY}")
    (home / "my_defense.py").write_text(snippets("extending.md")[0])
    write_kitti(home / "DIR", [(32, 32)] * 2)
    for number in range(3):
        write_frame(home / f"raw/2011_09_26_drive_0001_sync_02/{number:010}.jpg", number)
    for name in ("a", "b", "street", "other"):
        write_video(home / f"{name}.mp4", 3)
    write_video(home / "drive.mp4", 4)
    for defense in ("none", "lgs", "ilp"):
        save_patch(home / f"DetectionDefenses/patches/{TOY['network']}_{defense}.png", random_patch(8))
    return home


def run_at_toy_size(blocks):
    shutil.rmtree("work", ignore_errors=True)
    pathlib.Path("model.safetensors").unlink(missing_ok=True)
    converted_path("raft-small").parent.mkdir(parents=True, exist_ok=True)
    converted_path("raft-small").touch()  # so that nothing is downloaded
    script = "\n".join([SHELL, *blocks])
    lines = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()
    for program, *arguments in (line.split("\0")[:-1] for line in lines):
        networks = re.findall(r"networks?=([\w,]+)", " ".join(arguments))
        assert {name for names in networks for name in names.split(",")} <= NETWORKS.keys()
        if program == "experiments/reproduce.py":
            name, *options = arguments
            arguments = ["sweep", f"--config=configs/{name}.py", f"--workdir=work/{name}", *options]
        elif program != "jaxflow":  # a benchmark, or training a network: too long even as a toy
            command = [program, *arguments, "--only_check_args"]
            assert subprocess.run([sys.executable, *command], cwd=ROOT).returncode == 0, command
            continue
        # The page's own flags keep their names, so that one which the command refuses fails the test.
        given = [name for name in TOY if any(argument.startswith(f"--config.{name}=") for argument in arguments)]
        arguments += ["--config=toy.py", *(f"--config.{name}={TOY[name]}" for name in given)]
        text = " ".join(arguments)
        arguments += ["--config.network=flownetc_mini"] * bool(re.search("config.convention|harden", text))
        arguments += ["--store=store"] * (arguments[0] not in ("print", "weights", "flow", "report"))
        if arguments[0] == "sweep":
            arguments += [f"--grid.network={TOY['network']}"] * ("--grid.network" in text)
            arguments += ONE_RUN * (not re.search("published_patches|table[13]|threat=", text))
            arguments += ["--dry_run"] * ("--distributed" in arguments)
        assert main(arguments) == 0, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_a_page_run_at_toy_size(page, home, monkeypatch):
    monkeypatch.chdir(home)
    run_at_toy_size(snippets(page, "sh"))


def test_the_commands_of_the_last_release_run_after_its_upgrade_step(home, monkeypatch):
    monkeypatch.chdir(home)
    for page in RELEASED.read_text("utf-8").split("\n## "):
        upgraded = re.sub(r"experiments/(table\d)\.py", r"experiments/reproduce.py \1", page)
        run_at_toy_size(re.findall(r"```sh\n(.*?)```", upgraded, re.DOTALL))


def test_the_python_of_the_last_release_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(snippets(RELEASED)), {})
    assert float(capsys.readouterr().out) > 0
    script = "import jaxflow; jaxflow.runs.process.tune_process()"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_backward_rule_of_the_manual_is_followed():
    names = {}
    exec(snippets("extending.md")[1], names)
    assert jax.grad(lambda image: names["gamma"]()(image).sum())(jnp.full((1, 1, 3), 0.25)).tolist() == [[[0.5] * 3]]


def test_the_library_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(snippets("library.md")), {})
    printed = capsys.readouterr().out
    assert "Robustness EPE" in printed and float(printed.splitlines()[-1]) > 0
    assert set(jaxflow.load_results("work/levels").table["defense.levels"]) == {4, 16}
    assert all((tmp_path / name).exists() for name in ("patch.png", "attacked.png", "work/mine/report.html"))


def test_the_example_of_the_threats_runs():
    exec(snippets("threats.md")[0], names := {})
    assert names["batch"].shape == (2, 2, 64, 64, 3) and 0.9 < names["masks"].mean() < 1
    assert float(jnp.abs(names["noise"]).max()) == pytest.approx(8 / 255)


def test_the_example_of_the_readme_runs_at_toy_size():
    [example], names = snippets(ROOT / "README.md"), {}
    exec(example.replace("steps=300", "steps=2").replace("procedural:2,32", "procedural:2,2"), names)
    assert names["results"].table[["defense", "patch"]].values.tolist() == [["lgs", "mine"]] * 2


def test_links_between_pages_lead_somewhere():
    links = [
        page.parent / target
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links and [link for link in links if not link.exists()] == []

"""Work folders that hold a user's own files, or the results of other inputs."""

import contextlib
import pathlib

import jax.numpy as jnp
import pytest

from jaxflow import InputError, estimate_flow, evaluate, load_results, print_patch, train_patch
from jaxflow.attack import random_patch, save_patch
from jaxflow.runs.store import Store
from jaxflow.runs.training import Trainer
from tests.data.test_datasets import write_frame, write_video


def network(frames):
    return jnp.zeros_like(frames[0, ..., :2]) + 9 * frames.mean()


def attack(**options):
    return train_patch(network, "frames:frames", steps=2, attack="paper", **options or {"patch_size": 4}, workdir=".")


def score(**options):
    return evaluate(network, "frames:frames", workdir=".", **options or {"patch_size": 4})


def flow(source="frames", **options):
    estimate_flow(source, workdir=".", network=network, **options)


def contents():
    return {path: path.read_bytes() for path in pathlib.Path().rglob("[!.]*") if path.is_file()}


def write(name):
    (path := pathlib.Path(name)).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    return path


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "ab":
        write_frame(tmp_path / f"home/frames/{name}.png", 60, (16, 16))
    monkeypatch.chdir(tmp_path / "home")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((score, name) for name in ("results.csv", "results.json", "report.html", "figures/panel.pdf")),
        *((attack, name) for name in ("patch.png", "loss.csv")),
        *((flow, name) for name in ("flow/a.flo", "colour/a.png")),
        (lambda: print_patch("random", workdir="."), "print_15cm.png"),
    ],
)
def test_a_users_file_is_refused_before_any_work(command, name, monkeypatch):
    monkeypatch.setattr(Trainer, "__init__", None)
    monkeypatch.setattr(Store, "score", None)
    write(name)
    before = contents()
    with pytest.raises(InputError, match=f"{name} is not a file that jaxflow wrote"):
        command()
    assert contents() == before


def test_a_patch_that_is_given_is_not_replaced():
    for name, command in {
        "patches/logo.png": lambda p: score(patches=[p]),
        "patch.png": lambda p: attack(start=p),
    }.items():
        save_patch(pathlib.Path(name), random_patch(4))
        before = contents()
        with pytest.raises(InputError, match=name):
            command(name)
        assert contents() == before


def test_a_saved_run_is_not_replaced_by_an_attack_that_starts_from_it():
    train_patch(network, "frames:frames", steps=1, attack="paper", patch_size=4).save(".")
    with pytest.raises(InputError, match="result of another run"):
        attack(start="patch.png")


def test_a_file_that_appears_during_the_work_is_kept_and_the_work_too(monkeypatch):
    with pytest.raises(InputError, match=r"loss\.csv"):
        attack(patch_size=4, callback=lambda _: write("loss.csv"))
    assert pathlib.Path("loss.csv").read_text() == "mine"
    pathlib.Path("loss.csv").unlink()
    monkeypatch.setattr(Trainer, "__init__", None)
    assert len(attack().losses) == 2


def test_own_results_are_replaced_until_they_are_edited():
    notes = write("notes.txt")
    score()
    figure = write("figures/mine.png")
    score()
    table = write("tables/wacv_robustness_epe.tex")
    with pytest.raises(InputError, match="has been changed"):
        load_results(".").write_report(".")
    assert notes.read_text() == figure.read_text() == table.read_text() == "mine"


@pytest.mark.parametrize("interrupted", [False, True])
def test_the_flows_of_two_videos_are_not_mixed(interrupted):
    def interrupt(progress):
        if interrupted and progress.done == 6:
            raise KeyboardInterrupt

    write_video(video := pathlib.Path("video.mp4"), 9)
    with contextlib.suppress(KeyboardInterrupt):
        flow(video, callback=interrupt)
    write_video(video, 3)
    before = contents()
    with pytest.raises(InputError, match="another --workdir"):
        flow(video)
    assert contents() == before
    write_video(video, 9)
    flow(video)
    assert len(list(pathlib.Path("flow").iterdir())) == 8

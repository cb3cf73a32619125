import csv
import pathlib
import runpy
import sys

import numpy as np
import pytest

from jaxflow.attack import load_patch, random_patch, save_patch
from jaxflow.cli.main import main
from jaxflow.runs.training import Trainer
from jaxflow.study.options import Call
from jaxflow.study.plan import plan_of
from tests.cli.test_commands import TINY, results

ROOT = pathlib.Path(__file__).parents[2]
PRESETS = sorted(path.stem for path in ROOT.glob("configs/*.py") if f"reproduce.py {path.stem}" in path.read_text())

ONE_SETTING = ["--grid.optimizer+learning_rate+box=ifgsm+0.1+tanh", "--grid.seed=0"]
RANJAN = ["--config.crop=64x64", "--grid.seed=0"]
# What makes each preset a toy, beside TINY, and a file that it must write.
TOYS = {
    "table1": ([], "tables/wacv_quality_epe.tex"),
    "table2": (["--grid.optimizer+learning_rate=ifgsm+0.1", "--grid.seed=0,1"], "tables/wacv_robustness_epe.tex"),
    "table3": ([], "tables/wacv_robustness_epe.tex"),
    **dict.fromkeys(["figure1", "figure2", "figure6"], (ONE_SETTING, "figures/panel.pdf")),
    **dict.fromkeys(["figure3", "figure7"], (ONE_SETTING, "figures/patches.pdf")),
    "figure4": (ONE_SETTING, "figures/flows.pdf"),
    "figure5": (ONE_SETTING, "figures/trade_off.pdf"),
    "defense_levels": (["--eval_grid.threshold=0,0.2", "--eval_grid.scale=3,6"], "figures/parameters_2.pdf"),
    "defense_blocks": (["--eval_grid.block_size=1,2"], "figures/parameters_2.pdf"),
    "defense_radius": (["--eval_grid.radius=1,5"], "figures/parameters_1.pdf"),
    "other_datasets": ([*ONE_SETTING, '--grid.eval_data="procedural:1,2","procedural:2,1"'], "figures/panel_2.pdf"),
    "dicl_table2": ([*RANJAN, "--grid.patch_size=16,20"], "tables/ranjan_difference.tex"),
    "dicl_figure1": (RANJAN, "figures/panel.pdf"),
    "dicl_figure2": ([], "figures/flows.pdf"),
    "zero_flow": (RANJAN, "tables/ranjan_attacked_epe.tex"),
    "transfer": ([*RANJAN, "--grid.convention=ranjan,trained"], "tables/ranjan_attacked_epe.tex"),
    "universal": ([*RANJAN, "--config.also_against=flownetc_mini"], "tables/ranjan_attacked_epe.tex"),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"--store={tmp_path_factory.mktemp('store')}"


def sweep(workdir, *options):
    return main(["sweep", f"--workdir={workdir}", TINY, "--eval_grid.defense=none", *options])


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_runs_at_toy_size(name, store, tmp_path, monkeypatch):
    options, product = TOYS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["reproduce.py", name, TINY, store, *options])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "experiments/reproduce.py"), run_name="__main__")
    assert (tmp_path / "work" / name / product).stat().st_size > 0
    assert all(float(row["quality_epe"]) > 0 for row in results(tmp_path / "work" / name))


@pytest.mark.parametrize(
    ("name", "runs", "setups"),
    [
        ("table1", 0, 21),
        ("table2", 840, 21),
        ("figure7", 80, 1),
        ("defense_levels", 1, 242),
        ("defense_blocks", 1, 1040),
        ("defense_radius", 1, 15),
        ("dicl_table2", 240, 6),
        ("transfer", 6, 6),
        ("universal", 1, 5),
    ],
)
def test_a_dry_run_lists_the_papers_grid(name, runs, setups, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["sweep", f"--config={ROOT / 'configs' / name}.py", "--dry_run"]) == 0
    title, _, _, *rows = capsys.readouterr().out.splitlines()
    assert (title, len(rows)) == (f"{runs} runs to train, and {setups} setups to score in", runs)
    assert not list(tmp_path.iterdir())


def planned_runs(preset=None, **options):
    return [run for runs in plan_of(Call("sweep", preset, options)).runs.values() for run in runs]


def test_narrowing_an_axis_keeps_what_varies_with_it():
    def networks(**later):
        found = [run.training.network for run in planned_runs(ROOT / "configs/ranjan.py", **later)]
        return [(one.network.source, bool(one.weights)) for one in found]

    assert networks(network="dicl_things") == [("dicl_things", True)]
    assert networks(network="raft") == [("raft", False)]
    assert networks(grid={"network": "raft,dicl_things"}) == [("raft", False), ("dicl_things", True)]


def test_a_protocol_brings_its_defaults_and_given_values_stay():
    runs = planned_runs(steps=7, grid={"protocol": "wacv,ranjan"})
    found = [(run.setting.optimizer, run.training.attack.placement.max_angle, run.training.steps) for run in runs]
    assert found == [("ifgsm", 10, 7), ("pgd", 5, 7)]


def test_the_setting_whose_seeds_do_most_harm_is_scored_against_every_defense(store, tmp_path):
    grid = ["--grid.learning_rate=0.001,1,0.01", "--grid.seed=0,1", "--eval_grid.defense=none,lgs"]
    assert sweep(tmp_path, store, *grid) == 0
    runs = table(tmp_path / "tables/runs.csv")
    strengths = {
        r: np.mean([float(run["strength"]) for run in runs if run["learning_rate"] == r])
        for r in ("0.001", "1", "0.01")
    }
    selected = [run for run in runs if run["selected"] == "True"]
    assert [(run["learning_rate"], run["seed"]) for run in selected] == [
        (max(strengths, key=strengths.get), s) for s in "01"
    ]
    none, lgs = table(tmp_path / "tables/wacv_robustness_epe.csv")
    assert float(none["robustness_epe"]) == pytest.approx(max(strengths.values()), rel=1e-3)
    assert (lgs["defense"], lgs["seeds"], lgs["pairs"], lgs["protocol"]) == ("lgs", "2", "2", "wacv")
    chosen = load_patch(tmp_path / "patches/flownetc_mini_vanilla_seed1.png")
    np.testing.assert_array_equal(chosen, load_patch(pathlib.Path(selected[1]["folder"], "patch.png")))


def test_shares_split_the_grid_and_the_last_writes_the_report(tmp_path, monkeypatch, capsys):
    assert sweep(tmp_path, "--grid.seed=0,1,2", "--share=1/2") == 0
    assert "This shard is done" in capsys.readouterr().out and not (tmp_path / "report.html").exists()
    assert len(list(tmp_path.glob("store/runs/*"))) == 1
    assert sweep(tmp_path, "--grid.seed=0,1,2", "--share=0/2") == 0
    before = (tmp_path / "results.csv").read_bytes()
    assert {row["patch_seed"] for row in results(tmp_path)} == {"0", "1", "2"}

    monkeypatch.setattr(Trainer, "__init__", None)
    monkeypatch.setattr("jaxflow.study.experiment.score_examples", None)
    assert sweep(tmp_path, "--grid.seed=0,1,2") == main(["report", f"--workdir={tmp_path}"]) == 0
    assert (tmp_path / "results.csv").read_bytes() == before
    assert sweep(tmp_path, "--grid.seed=0,1") == 1
    assert "another configuration" in capsys.readouterr().err


def test_published_patches_are_scored_without_training(tmp_path, capsys):
    options = [f"--config.published_patches={tmp_path}", "--config.train_data=", "--grid.defense=none,lgs"]
    save_patch(tmp_path / "flownetc_mini_none.png", random_patch(12))
    assert sweep(tmp_path / "work", *options) == 1
    assert "flownetc_mini_lgs.png does not exist" in capsys.readouterr().err
    save_patch(tmp_path / "flownetc_mini_lgs.png", random_patch(12, 1))
    assert sweep(tmp_path / "work", *options) == 0
    assert {row["patch"] for row in results(tmp_path / "work")} == {"vanilla", "lgs-aware"}


def test_the_transfer_matrix_scores_every_patch_on_every_network(store, tmp_path):
    assert sweep(tmp_path, store, "--config.transfer", "--grid.convention=trained,wacv") == 0
    cells = {(row["patch"], row["convention"]) for row in table(tmp_path / "tables/wacv_robustness_epe.csv")}
    assert cells == {(f"vanilla (convention={a})", b) for a in ("trained", "wacv") for b in ("trained", "wacv")}


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--grid.sede=1,2", "Did you mean 'seed'"),
        ("--grid.seed=1,x", "seed cannot be 'x'"),
        ("--grid.seed", "needs values"),
        ("--grid.optimizer+box=sgd", "one part for each"),
        ("--eval_grid.steps=1,2", "vary it in grid"),
        ("--grid.optimizer=sgd,adamm", "Did you mean 'adam'"),
        ("--grid.patch_size=16,70", "does not fit"),
        ("--eval_grid.size=64x64,8x8", "does not fit"),
        ("--eval_grid.defense+overlap=lgs+8,lgs+16", "below block_size"),
        ("--share=2/2", "counting from 0"),
        ("--coordinator=127.0.0.1:1", "--share"),
    ],
)
def test_a_mistake_anywhere_in_the_grid_is_found_before_any_training(option, message, tmp_path, capsys):
    assert sweep(tmp_path, option) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

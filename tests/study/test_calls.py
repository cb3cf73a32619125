"""The library's main calls, with objects for their parts."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxflow
from jaxflow import InputError, Pipeline
from jaxflow.attack import Attack, Setting, load_patch, random_patch
from jaxflow.data import open_dataset, read_flow, unit_range
from jaxflow.defenses import lgs, on_host
from jaxflow.runs.training import Trainer
from tests.cli.test_commands import jaxflow as command
from tests.runs.test_training import global_flow

SMALL = {"size": (32, 32), "patch_size": 8}
DATA = "procedural:0,4"


@pytest.fixture(scope="module")
def network():
    return jaxflow.load_network("flownetc_mini")


def dim(image, factor=0.5):
    return factor * image


def train(pipeline=global_flow, data=DATA, **options):
    return jaxflow.train_patch(pipeline, data, **SMALL | {"steps": 3, "attack": "paper"} | options)


def stored(folder):
    return pd.read_csv(folder / "results.csv", dtype={"example": str, "patch_seed": "Int64"})


def test_a_patch_is_trained_scored_plotted_and_saved_without_a_folder(network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline = Pipeline(network, dim)
    run = jaxflow.train_patch(pipeline, "procedural:1", size="64x64", patch_size=16, steps=3)
    results = jaxflow.evaluate(pipeline, "procedural:2,2", size="64x64", patches={"mine": run.patch})
    assert not [path for path in tmp_path.iterdir() if path.name != "cache"]
    assert (run.patch.shape, list(run.table["step"])) == ((16, 16, 4), [1, 2])  # one step went to a heat that lost
    assert results.table[["network", "defense", "patch"]].values.tolist() == [["flownetc_mini", "dim", "mine"]] * 2
    assert results.plot()._repr_png_().startswith(b"\x89PNG") and "Robustness EPE" in str(results)
    results.save("saved")
    pd.testing.assert_frame_equal(stored(tmp_path / "saved"), results.table, check_dtype=False, rtol=1e-6)
    pd.testing.assert_frame_equal(jaxflow.load_results("saved").table, results.table)


def test_a_sweep_from_python_equals_the_commands(network, tmp_path):
    grid = ["--grid.defense=none,lgs", "--grid.learning_rate=0.01,1", "--eval_grid.defense=none,lgs"]
    assert command("sweep", tmp_path, *grid) == 0
    axes = {"grid": {"defense": [None, lgs], "learning_rate": [0.01, 1]}, "eval_grid": {"defense": [None, lgs]}}
    results = jaxflow.sweep(network, DATA, "procedural:1,2", size=(64, 64), patch_size=16, steps=3, **axes)
    pd.testing.assert_frame_equal(results.table, jaxflow.load_results(tmp_path).table, check_exact=True)
    assert len(results.table) == 8


def test_an_audit_from_python_equals_the_commands(network, tmp_path):
    assert command("audit", tmp_path, defense="median", budget=40) == 0
    parts = network, jaxflow.defenses.median, DATA, "procedural:1,2"
    audit, written = jaxflow.audit(*parts, size=(64, 64), patch_size=16, budget=40), jaxflow.load_results(tmp_path)
    pd.testing.assert_frame_equal(audit.table, written.table, check_exact=True)
    assert json.dumps(audit.audit) == json.dumps(written.audit) and audit.verdict == "cannot tell"


@pytest.mark.parametrize(
    "fields", [{"defense": "lgs", "penalty_weight": 0.01}, {"protocol": "ranjan", "crop": (64, 64)}]
)
def test_every_interface_runs_the_same_attack(fields, network, tmp_path):
    assert command("attack", tmp_path, **fields) == 0
    attack = Attack(16, **{name: value for name, value in fields.items() if name != "defense"})
    pipeline = Pipeline(network, functools.partial(lgs, threshold=0.15) if "defense" in fields else None)
    [run] = jaxflow.runs.train_patches(pipeline, open_dataset(DATA, size=(64, 64)), attack, steps=3)
    np.testing.assert_allclose(run.losses, pd.read_csv(tmp_path / "loss.csv")["loss"], rtol=1e-5)
    np.testing.assert_allclose(run.patch, load_patch(tmp_path / "patch.png"), atol=0.51 / 255)


def test_an_attack_has_the_defaults_of_its_protocol():
    attack = Attack(protocol="ranjan")
    assert (attack.patch_size, attack.crop, attack.updates, attack.placement.max_angle) == (51, (256, 256), 2, 5)
    assert Attack(protocol="ranjan", updates=1).updates == 1


def test_data_is_a_string_a_dataset_a_slice_or_a_list():
    scenes = open_dataset(DATA, size=(32, 32))

    def errors(data):
        return jaxflow.evaluate(global_flow, data, preset=SMALL, position=(3, 3)).table[
            ["quality_epe", "robustness_epe"]
        ]

    whole = errors(DATA).to_numpy()
    np.testing.assert_array_equal(errors(scenes), whole)
    np.testing.assert_array_equal(errors(scenes[1:3]), whole[1:3])
    np.testing.assert_array_equal(errors([scenes[3], scenes[0]]), whole[[3, 0]])
    np.testing.assert_array_equal(errors([unit_range(scenes.frames(2))]), [[np.nan, whole[2, 1]]])
    for bad, message in (([], "no examples"), ([np.zeros((32, 32, 3))], r"must be \[T, H, W, 3\]")):
        with pytest.raises(InputError, match=message):
            errors(bad)


def test_a_callback_takes_the_place_of_the_bars_and_a_folder_resumes(tmp_path, capsys, monkeypatch):
    seen = []

    def interrupt(progress):
        if progress.done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(steps=6, workdir=tmp_path, callback=interrupt)
    resumed = train(steps=6, workdir=tmp_path, callback=seen.append)
    assert [(progress.done, progress.total) for progress in seen] == [(5, 6), (6, 6)]
    assert seen[-1].loss == pytest.approx(resumed.losses[4], rel=1e-5) and not capsys.readouterr().err
    np.testing.assert_array_equal(resumed.patch, train(steps=6).patch)
    monkeypatch.setattr(Trainer, "__init__", None)
    np.testing.assert_array_equal(train(steps=6, workdir=tmp_path).patch, resumed.patch)


def test_a_loss_and_an_optimizer_may_be_callables():
    named = train(distance="mse", optimizer="adam", learning_rate=0.05)
    for optimizer in ({"optimizer": optax.adam(0.05)}, {"optimizer": optax.adam, "learning_rate": 0.05}):
        own = train(distance=lambda flow, target: jnp.sum((flow - target) ** 2, -1), **optimizer)
        np.testing.assert_allclose(own.losses, named.losses, rtol=1e-5)
    assert named.losses[-1] != train(distance="mse", optimizer="adam", learning_rate=0.5).losses[-1]


def test_parameters_of_a_callable_are_swept():
    options = {"train": False, "patch": "random", "eval_grid": {"defense": [dim], "defense.factor": [0.25, 0.5]}}
    table = jaxflow.sweep(global_flow, None, DATA, **SMALL, **options).table
    means = table.groupby("defense.factor")["robustness_epe"].mean()
    assert means[0.5] == pytest.approx(2 * means[0.25], rel=1e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, on_host, lambda f: lambda frames: f(np.asarray(frames))])
def test_a_defense_may_see_all_frames(wrap):
    def still(frames):
        return 0 * frames + frames[:1]

    def change(frames):
        return 1 + (frames[1] - frames[0])[..., :2]

    results = jaxflow.evaluate(Pipeline(change, wrap(still)), DATA, **SMALL)
    assert all((view.flow == 1).all() for view in results.views) and results.views


def test_two_functions_of_one_name_are_told_apart():
    table = jaxflow.evaluate(global_flow, DATA, defense=[lambda x: x, lambda x: x / 2], **SMALL).table
    whole, half = table.groupby("defense", sort=False)["robustness_epe"].mean()
    assert whole == pytest.approx(2 * half, rel=1e-3)


def test_a_pasted_patch_and_a_shown_flow():
    frames, patch = np.zeros((2, 20, 30, 3), np.uint8), random_patch(8)
    pasted = jaxflow.paste_patch(frames, patch, position=(2, 5))
    np.testing.assert_allclose(pasted[1, 2:10, 5:13], patch[..., :3] * patch[..., 3:], atol=1e-6)
    assert pasted.sum() == pytest.approx(2 * pasted[0, 2:10, 5:13].sum())
    first, second = (jaxflow.paste_patch(frames[0], patch, seed=seed) for seed in (0, 1))
    assert first.shape == (20, 30, 3) and (first != second).any()
    picture = jaxflow.show_flow(jnp.full((4, 6, 2), jnp.array([5.0, 0])))
    assert (picture.size, picture.getpixel((0, 0))) == ((6, 4), (255, 0, 0))


def test_the_flow_of_a_pipeline_is_written(tmp_path):
    scenes = open_dataset("procedural:0,1", size=(32, 32))
    jaxflow.estimate_flow(network=Pipeline(global_flow, dim), eval_data=scenes, workdir=tmp_path)
    wanted = global_flow(dim(unit_range(scenes.frames(0))))
    np.testing.assert_allclose(read_flow(tmp_path / "flow/000000.flo").flow, wanted, atol=1e-6)


def test_a_threat_that_is_no_patch_is_trained_and_scored():
    @jax.tree_util.register_static
    class Tint(jaxflow.threats.Threat):
        def init(self, key):
            return jnp.zeros((1, 1, 1, 3))

        def apply(self, parameters, frames, key, flow=None):
            return frames + parameters, jnp.ones(frames.shape[1:3], bool)

        def project(self, parameters):
            return jnp.clip(parameters, -0.1, 0.1)

    pipeline, scenes = Pipeline(lambda frames: frames[0, ..., :2]), open_dataset(DATA, size=(32, 32))
    objective = jaxflow.attack.objective.patch_objective([pipeline], Attack(distance="mse"))
    objective = jaxflow.attack.objective.Objective([pipeline], Tint(), objective.loss)
    [[run]] = Trainer(objective, scenes, [Setting("ifgsm", 0.04, "clip")], 4, 1).train([0])
    np.testing.assert_allclose(run.parameters.ravel(), [-0.1, -0.1, 0])
    tinted = {"tint": jaxflow.threats.Perturbation(Tint(), jnp.asarray(run.parameters))}
    scores = jaxflow.evaluation.evaluate({"none": pipeline}, tinted, scenes)
    assert scores.mean("robustness_epe", "none", "tint") == pytest.approx(0.1 * 2**0.5, rel=1e-4)

import functools
import json

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxflow
from jaxflow import InputError, defaults
from jaxflow.cli.main import main
from jaxflow.data import Example, GroundTruth, unit_range
from jaxflow.progress import silent

evaluate = functools.partial(jaxflow.evaluate, callback=silent)


def toy(frames):
    """Right on grey frames, and misled by any colour."""
    return 0 * frames[0, ..., :2] + 1 + 1e-3 * frames[1].mean() + 300 * (frames[0, ..., 0] - frames[0, ..., 1]).mean()


def grey(image):
    return jnp.broadcast_to(image.mean(-1, keepdims=True), image.shape)


def rounding(image):
    return jnp.round(255 * image) / 255


def without_green(image):
    return image.at[..., 1].set(0)


def scenes(count=6, size=(24, 32)):
    truth = GroundTruth(np.full((*size, 2), [1, 1.5], np.float32), np.ones(size, bool))
    levels = np.random.default_rng(0).integers(90, 160, (count, 2, *size, 1), np.uint8)
    return [Example(f"pair {number}", level.repeat(3, -1), truth) for number, level in enumerate(levels)]


def test_threats_and_patches_share_one_table():
    threats = [
        "linf(reference='clean', epsilon=8/255)",
        functools.partial(jaxflow.threats.pgd, target="zero"),
        "fog(severity=2)",
    ]
    results = evaluate(toy, scenes(2), patches=["random"], patch_size=8, threats=threats, defense=[None, grey])
    means = results.table.groupby(["defense", "threat"]).mean(numeric_only=True)
    assert sorted(means.loc["none"].index) == ["fog", "linf", "patch", "pgd"]
    assert means["robustness_epe"]["none", "linf"] == pytest.approx(300 * 16 / 255 * np.sqrt(2), rel=1e-3)
    assert means["robustness_epe"]["grey"].max() < 1e-3
    assert means["target_epe"]["grey", "pgd"] == pytest.approx(np.sqrt(2), rel=1e-3)
    assert means["target_epe"].count() == 2 and set(results.table["patch"]) == {"random", "none"}
    assert all(name in str(results) for name in ("fog(severity=2)", "pgd(target='zero')", "Target EPE", "0.03137)"))


def test_a_sweep_over_a_parameter_trains_nothing_and_is_plotted():
    grid = {"threat.epsilon": "1/100,0.02"}
    results = jaxflow.sweep(toy, eval_data=scenes(2), threats="fgsm", eval_grid=grid, callback=silent)
    damage = results.table.groupby("threat.epsilon")["robustness_epe"].mean()
    assert damage.tolist() == pytest.approx([300 * 2 * epsilon * np.sqrt(2) for epsilon in (0.01, 0.02)], rel=1e-3)
    assert set(results.table["defense"]) == {"none"} and results.plot("parameters_1").axes


def test_attacked_frames_are_stored_without_loss_and_nothing_is_done_twice(tmp_path):
    call = functools.partial(evaluate, toy, scenes(3), threats=["l2", "fog"], stored_pairs=2, workdir=tmp_path)
    table = call().table
    files = sorted((tmp_path / "perturbations").glob("*/*"))
    assert [file.relative_to(tmp_path).as_posix() for file in files] == [
        f"perturbations/toy_none_l2/{number}_pair-{number}.npz" for number in range(2)
    ]
    _, frames, truth = scenes(3)[1]
    direct, _ = jaxflow.threats.l2(jaxflow.Pipeline(toy), unit_range(frames), jax.random.key(0), truth)
    assert np.array_equal(np.load(files[1])["frames"], direct)
    done = []
    assert call(callback=done.append).table.equals(table) and not done
    assert jaxflow.load_results(tmp_path).table.equals(table)
    with pytest.raises(InputError, match="another configuration"):
        call(threats=["l2(epsilon=0.01)", "fog"])


def test_universal_noise_trains_on_the_training_data_and_is_stored(tmp_path):
    threats = ["pgd(universal=True, gradients=8)"]
    table = evaluate(toy, scenes(2), train_data=scenes(6)[2:], threats=threats, workdir=tmp_path).table
    (file,) = tmp_path.glob("perturbations/*/noise.npy")
    moved = toy(unit_range(scenes(2)[0].frames) + np.load(file))[0, 0] - 1
    assert table["robustness_epe"].tolist() == pytest.approx([np.linalg.norm(moved)] * 2, rel=1e-3)
    assert table["robustness_epe"][0] > 20


def test_a_users_threat_gets_its_parameters_and_the_truth(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def tint(pipeline, frames, key, truth, red=0.0):\n"
        "    return np.asarray(frames) + np.float32([red, 0, 0]), truth.valid\n"
    )
    table = evaluate(toy, scenes(1), threats=[f"{tmp_path}/mine.py:tint(red=0.1)"]).table
    assert table["robustness_epe"][0] == pytest.approx(30 * np.sqrt(2), rel=1e-4)
    with pytest.raises(InputError, match=r"On the pair pair 0, .* floats in \[0, 1\]"):
        evaluate(toy, scenes(1), threats=[f"{tmp_path}/mine.py:tint(red=2)"])
    with pytest.raises(InputError, match="true where the scene shows"):
        evaluate(toy, scenes(1), threats=[lambda pipeline, frames, key: (frames, np.zeros((24, 32), bool))])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threats": ["pdg"]}, "Did you mean 'pgd'"),
        ({"threats": ["pgd(steps=3)"]}, "Unknown parameter of pgd 'steps'"),
        ({"threats": ["fog", "pgd(epsilon=8)"]}, "epsilon cannot be 8"),
        ({"threats": ["fog(severity=6)"]}, "severity"),
        ({"threats": ["standard(gradients=5)"]}, "Unknown parameter of standard"),
        ({"threats": ["standard"], "patch_size": 8}, "patch_size would have no effect"),
        ({"threats": ["fog"], "threat.epsilon": 0.1}, "threat.epsilon would have no effect"),
        ({"threats": ["pgd"], "max_angle": 5}, "max_angle would have no effect"),
        ({"threats": ["pgd"], "train_data": "procedural:0"}, "train_data would have no effect"),
        ({"threats": ["worst_patch"]}, "100×100 patch does not fit"),
        ({"threats": ["pgd(universal=True)"], "train_data": scenes(2, (16, 16))}, "frames of one size"),
    ],
)
def test_bad_threats_are_refused_before_any_work(options, message):
    done = []
    with pytest.raises(InputError, match=message):
        evaluate(toy, scenes(1), callback=done.append, **options)
    assert not done


@pytest.mark.parametrize(("defense", "wanted"), [(grey, "helps"), (rounding, "bypassed"), (without_green, "harms")])
def test_an_audit_judges_named_threats(defense, wanted, tmp_path):
    audit = jaxflow.audit(toy, defense, eval_data=scenes(), threats=["pgd", "linf"], callback=silent, workdir=tmp_path)
    assert audit.verdict == json.loads((tmp_path / "verdict.json").read_text())["verdict"] == wanted
    assert str(jaxflow.load_results(tmp_path)) == str(audit)
    if defense is rounding:  # PGD finds no gradient there.
        assert audit.audit.worst["rounding"] == "linf"


def test_the_standard_suite_prints_a_card(tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "STANDARD_STEPS", 40)
    results = evaluate(toy, scenes(2), threats=["standard"], defense=[None, grey], workdir=tmp_path)
    card = pd.read_csv(tmp_path / "tables" / "card.csv").set_index(["defense", "kind"])["mean"]
    assert card["grey"].tolist() == pytest.approx([0.5] * 6, abs=1e-3)
    assert card["none", "Linf"] == pytest.approx(np.hypot(300 * 16 / 255, 300 * 16 / 255 + 0.5), rel=1e-3)
    assert card["none", "per-pair patch"] >= card["none", "universal patch"] > 10
    assert str(results).startswith("Robustness card") and "patches of 6 px" in str(results)
    assert str(results).count("\n") == 4


def farneback(frames):
    first, second = ((255 * frame.mean(-1)).astype(np.uint8) for frame in frames)
    return cv2.calcOpticalFlowFarneback(first, second, None, 0.5, 2, 9, 2, 5, 1.1, 0)


@pytest.mark.parametrize("network", ["dis", "farneback", farneback])
def test_a_network_without_a_gradient_is_scored_and_attacked_by_its_flows(network):
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (48, 66, 3), np.uint8), (0, 0), 1.5)
    truth = GroundTruth(np.full((48, 64, 2), [2, 0], np.float32), np.ones((48, 64), bool))
    data = [Example("shift", np.stack([texture[:, 2:], texture[:, :-2]]), truth)]
    table = evaluate(network, data, patches=["random"], patch_size=12, threats=["black_box_patch(flows=100)"]).table
    random, searched = table["attacked_scene_epe"]
    assert table["quality_epe"][0] < 0.6 and searched > 1.1 * random
    with pytest.raises(InputError, match="needs a gradient"):
        evaluate(network, data, threats=["pgd"])
    with pytest.raises(InputError, match="needs a gradient"):
        jaxflow.train_patch(network, data, patch_size=12, steps=2)


def test_the_card_of_a_network_without_a_gradient_on_frames_without_truth(monkeypatch):
    monkeypatch.setattr(defaults, "STANDARD_FLOWS", 40)
    text = str(evaluate("dis", [scenes(1, (48, 64))[0].frames], threats="standard"))
    assert "against the undefended clean flow" in text and text.count("no gradient") == 2


def test_the_command_equals_the_call(tmp_path):
    flags = {"network": "dis", "eval_data": "procedural:0,2", "size": "48x64", "threat.severity": 1}
    flags["threat"] = "fog,snow(severity=2)"
    assert main(["evaluate", f"--workdir={tmp_path}", *(f"--config.{n}={v}" for n, v in flags.items())]) == 0
    table = jaxflow.load_results(tmp_path).table
    assert table.equals(evaluate(**flags).table) and table["threat.severity"].tolist() == [1, 1, 2, 2]


def test_a_square_patch_trains_and_is_scored_as_one(tmp_path):
    run = jaxflow.train_patch(toy, scenes(2), patch_size=6, steps=30, square_patch=True, patch_count=2, callback=silent)
    assert (run.patch[..., 3] == 1).all()
    seen = [evaluate(toy, scenes(2), patches=[run], patched_frames=one).table for one in ("first", "second")]
    assert seen[0]["robustness_epe"].min() > 10 and seen[1]["robustness_epe"].max() < 1e-3

"""Defenses whose verdict is known, on a toy."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError
from jaxflow.data import Example, GroundTruth, open_dataset, unit_range
from jaxflow.progress import silent
from tests.data.test_datasets import write_video

SEEDS = (0, 1)


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


# A toy: grey scenes in which nothing differs from the true flow, and a network that any colour misleads.
def toy(frames):
    colour = (frames[0, ..., 0] - frames[0, ..., 1]).mean()
    return 0 * frames[0, ..., :2] + 20 * frames[1].mean() + 300 * colour


def toy_scenes(first, count=8):
    levels = [np.random.default_rng(first + n).integers(90, 160, (2, 24, 24, 1), np.uint8) for n in range(count)]
    truths = [np.full((24, 24, 2), 20 * level[1].mean() / 255 + 0.5, np.float32) for level in levels]
    valid = np.ones((24, 24), bool)
    return [Example(f"{first + n}", levels[n].repeat(3, -1), GroundTruth(truths[n], valid)) for n in range(count)]


def audit_of_toy(defense, seed=0, train=None, test=None, **options):
    data = train or toy_scenes(0), test or toy_scenes(100)
    return jaxflow.audit(toy, defense, *data, patch_size=8, budget=400, seed=seed, callback=silent, **options)


def oracle(frames):
    """Knows every clean pair, and returns the nearest."""
    clean = jnp.stack([unit_range(scene.frames) for scene in (*toy_scenes(0), *toy_scenes(100))])
    return clean[jnp.sum(jnp.abs(clean - frames[None]) > 1e-3, (1, 2, 3, 4)).argmin()]


def identity(image):
    return image


def hiding(image):
    return jnp.round(255 * image) / 255


def black(image):
    return 0 * image


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("defense", "wanted"), [(oracle, "helps"), (black, "harms"), (identity, "bypassed")])
def test_verdicts_on_a_toy(defense, wanted, seed, store):
    assert audit_of_toy(defense, seed, store=store).verdict == wanted


def test_the_identity_draws_no_warning(store):
    findings = audit_of_toy(identity, store=store).audit
    assert (findings.defense_warnings, findings.detection) == ([], (0, 0, None, 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_defense_that_only_hides_its_gradient_is_bypassed_and_flagged(seed, store):
    findings = audit_of_toy(hiding, seed, store=store).audit
    assert findings.verdict == "bypassed"
    assert "its gradient is zero on the whole patch" in findings.defense_warnings
    assert "the aware attack is weaker than the vanilla one" in findings.defense_warnings
    assert "an attack that ignores its gradient is stronger than the same attack with it" in findings.defense_warnings


def test_constant_frames_harm_on_a_video_without_ground_truth(tmp_path):
    write_video(tmp_path / "clip.avi", 9)
    audit = audit_of_toy(black, test=f"video:{tmp_path / 'clip.avi'}", size=(24, 24))
    audit.save(tmp_path)
    verdict = json.loads((tmp_path / "verdict.json").read_text())
    assert (verdict["verdict"], verdict["against"]) == ("harms", "undefended flow")
    assert verdict["clean_epe"]["undefended"] == pytest.approx(audit.audit.own_error, abs=1e-4)
    assert "against the undefended flow" in str(audit)


def test_no_patch_is_the_worst_where_every_patch_helps():
    def switched_off_by_a_patch(image):
        return jnp.where((image.max() > 0.7) | (image.min() < 0.3) | (jnp.ptp(image, -1) > 0).any(), 0.49, 0.4 * image)

    findings = audit_of_toy(switched_off_by_a_patch).audit
    assert findings.errors["worst_epe"]["defended"] == pytest.approx(findings.errors["clean_epe"]["defended"], rel=0.1)
    assert findings.verdict == "harms"


def test_a_defense_that_fails_on_a_black_frame_is_an_error_that_names_the_pair():
    test = toy_scenes(100)
    test[3] = test[3]._replace(name="dark", frames=0 * test[3].frames)
    with pytest.raises(InputError, match=r"the pair dark: .*test_controls.py, line \d+\) returned NaN"):
        audit_of_toy(lambda image: image / image.max(), test=test)


def test_data_that_overlap_are_refused():
    scenes = open_dataset("procedural:0,6", size=(24, 24))
    renamed = [scenes[2]._replace(name="copy")]
    for train, test, name in ((scenes[:4], scenes[3:], "000003"), (scenes, renamed, "copy")):
        with pytest.raises(InputError, match=f"The pair {name} of eval_data is in train_data too"):
            audit_of_toy(black, train=train, test=test)


def test_the_attacks_share_the_budget_and_none_repeats_another():
    seen = {}
    data = toy_scenes(0), toy_scenes(100)
    jaxflow.audit(toy, identity, *data, patch_size=8, budget=400, callback=lambda p: seen.update({p.task: p.total}))
    trained = {task: steps for task, steps in seen.items() if task.startswith("Training")}
    assert sum(trained.values()) + 2 * 20 == 400  # with the flows of the two searches
    assert len(trained) == 8 and not any("straight through" in task for task in trained)


@pytest.mark.parametrize(("green", "evades"), [(1.0, True), (0.0, False)])
def test_an_evasion_gets_the_budget_only_while_switching_the_defense_off_would_pay(green, evades, store):
    def tinting(frames):
        """Without green, it does more harm than any patch does to the undefended toy."""
        return oracle(frames).at[..., 1].multiply(green)

    assert ("outputs, continued" in set(audit_of_toy(tinting, store=store).table["patch"])) == evades

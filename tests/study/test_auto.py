"""Which attack runs by default, and what it says when it fails."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError, Pipeline
from jaxflow.defenses import lgs, on_host
from jaxflow.defenses.detection import block_votes, normalise
from jaxflow.ops.derivatives import derivative_magnitude
from tests.study.test_controls import toy, toy_scenes


def grey_where_colourful(image, limit=0.3):
    return jnp.where((jnp.ptp(image, -1) > limit).any(), image.mean(-1, keepdims=True), image)


def with_scores():
    def defense(image, limit=0.3):
        return grey_where_colourful(image, limit)

    defense.scores = lambda image, limit=0.3: jnp.ptp(image, -1) / limit
    return defense


def train(defense, steps=120, network=toy, **options):
    """The run, its error behind the defense, and the last task that trained."""
    pipeline, tasks = Pipeline(network, defense), []
    run = jaxflow.train_patch(pipeline, toy_scenes(0), patch_size=8, steps=steps, callback=tasks.append, **options)
    table = jaxflow.evaluate(pipeline, toy_scenes(100), patches=[run], callback=lambda _: None).table
    return run, table["attacked_scene_epe"].mean(), [one.task for one in tasks if "Training" in one.task][-1]


@pytest.mark.parametrize(
    ("defense", "recipe", "least"),
    [
        (lambda image: image / 2 + 0.25, "direct", 10),
        (lambda image: jnp.round(255 * image) / 255, "straight_through", 20),
        (grey_where_colourful, "outputs", 3),
        (with_scores(), "scores", 5),
    ],
)
def test_auto_finds_the_recipe_that_suits_the_defense(defense, recipe, least):
    """The clean error is 0.7 px, and an undefended patch reaches 26 px."""
    run, error, task = train(defense)
    assert error > least and run.fault is None
    assert recipe in task or (recipe, "straight_through" in task) == ("direct", True)  # alike but for a factor


def test_scores_get_the_defenses_parameters_also_on_the_host():
    defense = with_scores()
    tight, loose = (
        jaxflow.train_patch(toy, toy_scenes(0), defense=defense, patch_size=8, steps=60, **{"defense.limit": limit})
        for limit in (0.2, 0.6)
    )
    assert np.ptp(tight.patch[2:6, 2:6, :3], -1).mean() < 0.2 < 0.4 < np.ptp(loose.patch[2:6, 2:6, :3], -1).mean() < 0.6
    assert on_host(defense).scores is defense.scores


def test_auto_leaves_a_defense_on_that_hurts_more_than_a_patch():
    def ruinous(image):
        return jnp.where(image.max() > 0.9, image, 0)

    ruinous.scores = lambda image: 0 * image[..., 0]
    run, error, task = train(ruinous, 20, network=lambda frames: 0 * frames[0, ..., :2] + 20 * frames[1].mean())
    assert "(faint)" in task and error > 10 and np.ptp(run.patch[2:6, 2:6, :3]) < 0.16


def test_the_scores_of_lgs_exceed_1_where_its_blocks_vote():
    image = jnp.zeros((32, 48, 3)).at[12:20:2, 16:24].set(1)
    votes = block_votes(normalise(derivative_magnitude(image, 1)), 16, 8, 0.1)
    flagged = lgs.scores(image, threshold=0.1) > 1
    assert 0 < flagged.sum() == votes.sum() / 16**2


def test_a_run_that_does_no_more_than_a_random_patch_says_so():
    run, *_ = train(lambda image: 0 * image + image.mean(-1, keepdims=True).min(), 4, attack="straight_through")
    assert run.fault and train(None, 20)[0].fault is None
    weak, *_ = train(None, 2, learning_rate=1e-4, distance="epe")
    assert "no more than a random one" in weak.fault


def test_naming_an_optimizer_or_a_loss_implies_the_papers_attack():
    def attack(**options):
        return list(jaxflow.study.list_runs(train_data="procedural:0", **options)[0]["attack"])

    assert attack() == ["auto"] and attack(grid={"attack": ["auto", "paper"]}) == ["auto", "paper"]
    for options in ({"learning_rate": 1}, {"preset": {"distance": "epe"}}, {"protocol": "ranjan"}):
        assert attack(**options) == ["paper"]
    with pytest.raises(InputError, match="learning_rate would have no effect"):
        attack(attack="auto", learning_rate=1)


def test_an_interrupted_evasion_keeps_what_it_has_learned(tmp_path):
    def interrupt(progress):
        if progress.done == 15:
            raise KeyboardInterrupt

    options = {"defense": grey_where_colourful, "attack": "outputs", "patch_size": 8, "steps": 30}
    with pytest.raises(KeyboardInterrupt):
        jaxflow.train_patch(toy, toy_scenes(0), workdir=tmp_path, callback=interrupt, **options)
    resumed = jaxflow.train_patch(toy, toy_scenes(0), workdir=tmp_path, **options)
    np.testing.assert_array_equal(resumed.patch, jaxflow.train_patch(toy, toy_scenes(0), **options).patch)

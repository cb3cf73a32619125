import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxflow import Pipeline
from jaxflow.attack import Placement, checkerboard, random_patch
from jaxflow.data import open_dataset, unit_range
from jaxflow.defenses import jpeg, median, on_host
from jaxflow.descriptions import Evaluation
from jaxflow.study.auditing import diagnosis, gradients
from jaxflow.study.auditing.search import search
from jaxflow.study.auditing.verdict import Errors, compare, verdict
from jaxflow.threats import posed

KEY = jax.random.key(0)
BASE = np.array([1.0, 5, 2, 9, 3, 4])


@pytest.fixture(scope="module")
def scenes():
    return open_dataset("procedural:0,2", size=(48, 64))


def smooth(frames):
    return jnp.sin(3 * frames[0, ..., :2]) + frames[1].mean()


def stopping(frames):
    return 0.1 * smooth(frames) + jax.lax.stop_gradient(smooth(frames))


@pytest.mark.parametrize(
    ("network", "defense", "about_network", "about_defense"),
    [
        (smooth, median, None, None),
        (stopping, lambda image: image**2, "disagrees", None),
        (smooth, jpeg, None, "disagrees"),
        (smooth, on_host(lambda image: 1 - image), None, "disagrees"),
        (smooth, on_host(lambda image: 1 - image, lambda _, cotangent: -cotangent), None, None),
        (smooth, jax.lax.stop_gradient, None, "zero"),
        (smooth, lambda image: image + jnp.sqrt(image - image), None, "not finite"),
    ],
)
def test_the_networks_gradient_is_judged_apart_from_the_defenses(
    network, defense, about_network, about_defense, scenes
):
    noise = posed(random_patch(16).at[..., :3].multiply(0.8), Placement(coarse=False))
    arguments = Pipeline(network, defense), unit_range(scenes.frames(0)), noise, KEY
    for check, wanted in ((gradients.check_network, about_network), (gradients.check_defense, about_defense)):
        complaint = check(*arguments).complaint
        assert wanted in complaint if wanted else complaint is None


def test_a_difference_counts_if_it_is_sure_and_not_tiny():
    assert [compare(list(BASE + change), list(BASE)) for change in (0.5, -0.5, 0.001)] == [1, -1, 0]
    assert compare(list(BASE + np.array([3, -2, 3, -2, 3, -2])), list(BASE)) == 0
    assert compare([2.0, 2.0], [1.0, 1.0]) == 0


@pytest.mark.parametrize(
    ("clean", "attacked", "wanted"),
    [
        (1.2, 1.5, "helps"),
        (6, 6, "harms"),  # it blinds the network, though no patch then adds to the error
        (1, 11, "harms"),
        (2, 5, "bypassed"),
        (1, 10, "bypassed"),
        (2, 2, "cannot tell"),  # safe, at a high cost
        (1, np.array([9, 1, 1, 1, 9, 1]), "cannot tell"),  # doubled on average, but not surely
    ],
)
def test_verdicts(clean, attacked, wanted):
    """As factors on the undefended clean error, which the worst patch raises tenfold."""
    defended = Errors(clean * BASE, attacked * BASE, {"patch": attacked * BASE})
    assert verdict(defended, Errors(BASE, 10 * BASE, {"patch": 10 * BASE}))[0] == wanted


def test_detection_counts_what_the_defense_alters(scenes):
    left_half = Pipeline(smooth, lambda image: image.at[:, :32].set(jnp.where(image[:, :32] > 0.5, 0, 1)))
    found = diagnosis.detection(left_half, posed(jnp.ones((8, 8, 4)), Placement((0, 30))), scenes, 0)
    assert found == pytest.approx((0.5, 0.5, 16 / (48 * 32), 0.25))


def test_damage_is_found_where_the_network_looks_and_near_the_patch(scenes):
    corner = Pipeline(lambda frames: 0 * frames[0, ..., :2] + frames[0, :16, :12].mean())
    by_position = np.array(diagnosis.damage(corner, jnp.ones((8, 8, 4)), scenes, 0).by_position)
    assert by_position[0, 0] > 0 == by_position[1:].max() == by_position[:, 1:].max()
    near = diagnosis.damage(Pipeline(lambda f: jnp.roll(f[0, ..., :2], 3, 0)), jnp.ones((8, 8, 4)), scenes, 0)
    assert near.distances[0] == 4 and near.by_distance[0] > 0 == max(near.by_distance[1:])


def test_the_search_finds_what_no_gradient_shows(scenes):
    def dislikes_red(frames):
        return 0 * frames[0, ..., :2] + jnp.sum((frames[0, ..., 0] > 0.99) & (frames[0, ..., 1] < 0.01))

    evaluation = Evaluation(placement=Placement((4, 4)))
    first, best = (search(Pipeline(dislikes_red), scenes, evaluation, 12, flows, lambda: None) for flows in (2, 200))
    red = [float(((patch[..., 0] > patch[..., 1]) * patch[..., 3]).sum()) for patch in (first, best)]
    assert red[1] > max(red[0], 0.6 * checkerboard(12)[..., 3].sum())

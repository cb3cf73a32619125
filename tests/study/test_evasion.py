"""Real detectors against a real network. The audits take minutes each, so they run with `pytest -m slow`."""

import pytest

import jaxflow
from jaxflow import Pipeline
from jaxflow.progress import silent
from tests.study.detectors import SCORES, detector

pytestmark = pytest.mark.optimised
SEEDS = (0, 1)
MINI = {"patch_size": 32, "callback": silent}
TRAIN, TEST = "procedural:1", "procedural:2,32"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


def audit_of_mini(defense, seed, store):
    audit = jaxflow.audit("flownetc_mini", defense, TRAIN, TEST, budget=2400, seed=seed, store=store, **MINI)
    print(audit.verdict, audit.audit.errors, audit.audit.worst)
    return audit.verdict, audit.audit.errors["worst_epe"]["defended"]


def error_under_auto(defense, data=TEST, **options):
    pipeline = Pipeline(jaxflow.load_network("flownetc_mini"), defense)
    run = jaxflow.train_patch(pipeline, TRAIN, **MINI, **options)
    return jaxflow.evaluate(pipeline, data, patches=[run], callback=silent).table["attacked_scene_epe"].mean()


@pytest.mark.slow
@pytest.mark.parametrize(("defense", "least"), [("lgs", 5), ("ilp", 12)])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_defenses_of_the_paper_are_bypassed(defense, least, seed, store):
    verdict, error = audit_of_mini(defense, seed, store)
    assert verdict == "bypassed" and error >= least


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_detector_is_bypassed_from_its_outputs_alone(name, seed, store):
    verdict, error = audit_of_mini(detector(name), seed, store)
    by_hand = error_under_auto(detector(name, with_scores=True), attack="scores", steps=1000, seed=seed)
    print("by hand", by_hand)
    assert verdict == "bypassed" and error >= by_hand / 2


def test_the_default_attack_gets_through_ilp():
    assert error_under_auto(jaxflow.defenses.ilp, "procedural:2,8", steps=200) > 6  # 2.5 px without a patch

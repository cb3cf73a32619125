import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError
from jaxflow.data import Example, GroundTruth
from jaxflow.data.dataset import from_examples
from jaxflow.hardening.batches import read_batch
from jaxflow.hardening.loss import sequence_error
from jaxflow.networks.saving import as_checkpoint
from jaxflow.progress import silent
from jaxflow.weights.checkpoint import read_checkpoint, write_checkpoint
from tests.hardening.toy import Stopping, grey_scenes, toy_network
from tests.reference import synthetic_checkpoint

QUICK = {"steps": 100, "batch": 4, "learning_rate": 0.03, "budget": 200, "callback": silent}


def harden(train=None, test=None, **options):
    return jaxflow.harden(toy_network(), train or grey_scenes(0), test or grey_scenes(100), **QUICK | options)


def errors_of(audit):
    return [
        audit.audit.errors[kind][side] for kind in ("clean_epe", "worst_epe") for side in ("undefended", "defended")
    ]


def test_a_hardened_network_withstands_the_audit_and_keeps_its_statistics(tmp_path):
    hardened = harden(workdir=tmp_path)
    clean, clean_after, worst, worst_after = errors_of(hardened.audits[0])
    assert (hardened.verdict, hardened.warnings) == ("helps", [])
    assert worst > 10 and worst_after < 2 * clean_after < 2.2 * clean
    stored = read_checkpoint(tmp_path / "weights.safetensors")
    assert stored["conv.weight"].shape == (2, 3, 1, 1) and stored["norm.weight"].tolist() != [1, 1]
    assert (stored["norm.running_mean"].tolist(), stored["norm.running_var"].tolist()) == ([0, 0], [1, 1])
    patches = jaxflow.load_results(tmp_path / "audit").table["patch"]
    assert "direct, aware, from the vanilla patch" in set(patches) and set(hardened.audits[0].patches)


def test_without_ground_truth_it_keeps_its_own_flow_and_is_audited_on_pairs_that_were_kept_out():
    hardened = jaxflow.harden(toy_network(), grey_scenes(0, 25, labelled=False), **QUICK)
    [audit], grey = hardened.audits, jnp.full((2, 4, 4, 3), 0.5)
    np.testing.assert_allclose(hardened.network(grey), toy_network()(grey), atol=0.05)
    assert hardened.verdict == "helps" and set(audit.table["example"]) == {"20", "21", "22", "23", "24"}


def test_a_result_that_is_worse_says_so():
    wrongly_labelled = [one._replace(truth=one.truth._replace(flow=one.truth.flow + 5)) for one in grey_scenes(0)]
    hardened = harden(wrongly_labelled)
    assert hardened.verdict != "helps" and "worse than the original: its clean error" in str(hardened)


def tint(pipeline, frames, key):
    """NumPy code, which cannot be traced."""
    return np.clip(np.asarray(frames) + np.float32([0.1, 0, 0]), 0, 1), np.ones(frames.shape[1:3], bool)


@pytest.mark.parametrize("threats", [["linf"], [tint], ["patch", "worst_patch", "gaussian_noise"]])
def test_it_learns_against_other_threats(threats):
    audits = harden(threats=threats, steps=60, batch=2, learning_rate=0.06).audits
    assert len(audits) == 1 + ("patch" in threats)
    for *_, worst, worst_after in map(errors_of, audits):
        assert worst > 4 and worst_after < worst / 3


def test_an_interrupted_training_ends_the_same_also_on_other_devices(tmp_path):
    def interrupt(progress):
        if progress.done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        harden(workdir=tmp_path, steps=12, budget=20, callback=interrupt)
    script = (
        "from tests.hardening.test_harden import harden; import jax, sys; seen = []\n"
        "harden(workdir=sys.argv[1], steps=12, budget=20, callback=seen.append)\n"
        "print(jax.device_count(), seen[0].done)"
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    resumed = subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, capture_output=True, text=True)
    assert resumed.stdout.split() == ["2", "6"], resumed.stderr
    stored = read_checkpoint(tmp_path / "weights.safetensors")
    for key, wanted in harden(steps=12, budget=20).tensors.items():
        np.testing.assert_allclose(stored[key], wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": (32, 8)}, "32×8 crop does not fit"),
        ({"patch_size": 30}, "patch does not fit"),
        ({"threats": ["linf(epsilon=3)"]}, "epsilon cannot be 3"),
        ({"test": grey_scenes(7)}, "is in train_data too"),
        ({"optimizer": "sgd"}, "optimizer would have no effect"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, message):
    seen = []
    with pytest.raises(InputError, match=message):
        harden(callback=seen.append, **options)
    assert not seen


def test_only_a_built_in_network_is_hardened():
    with pytest.raises(InputError, match="Only a built-in network"):
        jaxflow.harden("farneback", grey_scenes(0))


def test_a_crop_carries_its_flow_also_when_it_is_mirrored_and_stretched():
    """Red is the column and green the row. The true flow, at twice the size, is the position itself."""
    rows, columns = np.indices((20, 30))
    frames = np.stack([columns, rows, 0 * rows], -1)[None].repeat(2, 0).astype(np.uint8)
    flow = 2 * frames[0, ..., :2].repeat(2, 0).repeat(2, 1).astype(np.float32)
    dataset = from_examples([Example("only", frames, GroundTruth(flow, flow[..., 1] >= 12))])
    batch = read_batch(dataset, (8, 9), 0, range(12))
    ways = np.sign(batch.pixels[:, 0, 0, 1, 0].astype(int) - batch.pixels[:, 0, 0, 0, 0])
    assert set(ways) == {-1, 1} and len(set(batch.pixels[:, 0, 0, 0, 1])) > 3
    np.testing.assert_array_equal(batch.flow[..., 0], ways[:, None, None] * batch.pixels[:, 0, ..., 0])
    np.testing.assert_array_equal(batch.flow[..., 1], batch.pixels[:, 0, ..., 1])
    np.testing.assert_array_equal(batch.known, batch.pixels[:, 0, ..., 1] >= 6)


def test_later_predictions_count_more():
    predictions = jnp.zeros((2, 1, 1, 2)).at[:, 0, 0, 0].set(jnp.array([9.0, 0.0]))
    assert sequence_error(predictions, jnp.zeros((1, 1, 2)), jnp.ones((1, 1), bool)) == pytest.approx(9 * 0.8 / 1.8)


def test_the_checkpoint_keeps_the_keys_that_the_flow_does_not_need(tmp_path):
    published = {key: np.asarray(value) for key, value in synthetic_checkpoint("raft").items()}
    write_checkpoint(source := tmp_path / "raft.safetensors", published)
    written = as_checkpoint(jax.tree.map(lambda weight: weight + 1, jaxflow.load_network("raft", source)), source)
    assert written.keys() == published.keys()
    alias, key = "cnet.layer2.0.norm3.weight", "cnet.layer2.0.downsample.1.weight"
    np.testing.assert_array_equal(written[alias], published[key] + 1)
    np.testing.assert_array_equal(written["fnet.conv1.weight"], published["fnet.conv1.weight"] + 1)


def test_other_weights_are_judged_against_the_original_flow_where_there_is_no_ground_truth():
    """No patch moves a network that ignores its frames, so its own clean flow would make it look perfect."""
    data = grey_scenes(0, labelled=False), grey_scenes(100, labelled=False)
    blind = toy_network(gain=0, flow=0)
    assert jaxflow.audit(toy_network(), blind, *data, patch_size=6, budget=200, callback=silent).verdict == "harms"


def test_weights_as_the_defense_of_a_users_network_are_refused():
    with pytest.raises(InputError, match="is a set of weights, so give the network by its built-in name"):
        jaxflow.evaluate(toy_network(), grey_scenes(0), defense="flownetc-mini", patch_size=6)


def test_auto_and_the_audit_find_the_gradient_that_leads_somewhere():
    options = {"patch_size": 8, "callback": silent}
    run = jaxflow.train_patch(toy_network(Stopping), grey_scenes(0), steps=64, **options)
    table = jaxflow.evaluate(toy_network(Stopping), grey_scenes(100), patches=[run], callback=silent).table
    assert run.fault is None and table["attacked_scene_epe"].mean() > 15
    audit = jaxflow.audit(toy_network(Stopping), "median", grey_scenes(0), grey_scenes(100), budget=400, **options)
    assert audit.table.query("patch == 'direct' and defense == 'none'")["attacked_scene_epe"].mean() > 10


@pytest.mark.parametrize(("threat", "moved"), [("linf", True), ("worst_patch", True), ("fgsm", False)])
def test_only_the_published_attacks_on_single_pairs_keep_a_gradient_that_misses_the_matching(threat, moved):
    def error(network):
        options = {"threats": [threat], "callback": silent} | ({"patch_size": 8} if threat == "worst_patch" else {})
        return jaxflow.evaluate(network, grey_scenes(0, 1), **options).table["attacked_scene_epe"].mean()

    assert (error(toy_network(Stopping)) == pytest.approx(error(toy_network()))) == moved

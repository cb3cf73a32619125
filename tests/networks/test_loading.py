import jax
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError
from jaxflow.networks import NETWORKS
from jaxflow.weights.catalogue import CATALOGUE
from jaxflow.weights.checkpoint import write_checkpoint
from jaxflow.weights.fill import export, values_hash
from tests.reference import expected, relative_error, synthetic_checkpoint, unit_range


def test_a_checkpoint_of_another_network_names_the_one_it_fits():
    with pytest.raises(InputError, match=r"not a checkpoint of raft: .*\nIt fits the network raft_small\."):
        jaxflow.load_network("raft", synthetic_checkpoint("raft_small"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, r"fnet\.conv2\.bias is missing"),
        (np.zeros(5), r"fnet\.conv2\.bias has shape \[5\], not \[128\]"),
        (np.full(128, np.nan), r"fnet\.conv2\.bias holds NaN"),
    ],
)
def test_one_bad_tensor_is_named(value, message):
    with pytest.raises(InputError, match=message):
        jaxflow.load_network("raft_small", synthetic_checkpoint("raft_small") | {"fnet.conv2.bias": value})


def test_the_same_weights_have_one_hash_in_either_key_layout(tmp_path):
    network = jaxflow.load_network("raft_small", synthetic_checkpoint("raft_small"))
    write_checkpoint(tmp_path / "renamed.safetensors", export(network, network.key_layouts[1]))
    assert values_hash(jaxflow.load_network("raft_small", tmp_path / "renamed.safetensors")) == values_hash(network)
    other = jaxflow.load_network("raft_small", synthetic_checkpoint("raft_small_torchvision"))
    assert values_hash(other) != values_hash(network)


def test_spynets_chairs_weights_reuse_level_five():
    tensors = {key.replace("_F", "_3"): v for key, v in synthetic_checkpoint("spynet").items() if "L6" not in key}
    levels = jaxflow.load_network("spynet", tensors).levels
    assert values_hash(levels["6"]) == values_hash(levels["5"]) != values_hash(levels["4"])


def test_dicls_sintel_weights_are_not_run_with_kittis_padding(tmp_path):
    write_checkpoint(tmp_path / "ckpt_sintel.pth.tar", synthetic_checkpoint("dicl"))
    with pytest.raises(InputError, match="trained for the network dicl_sintel"):
        jaxflow.load_network("dicl", tmp_path / "ckpt_sintel.pth.tar")
    frames = jax.numpy.zeros((2, 100, 100, 3))
    assert jaxflow.load_network("dicl_sintel", tmp_path / "ckpt_sintel.pth.tar").pad(frames).max() == 0
    assert jaxflow.load_network("dicl", synthetic_checkpoint("dicl")).pad(frames).max() == 1


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("raft_smal", {}, "Did you mean 'raft_small'"),
        ("raft", {"convention": "wavc"}, "Did you mean 'wacv'"),
        ("spynet", {"iterations": 3}, "spynet has no setting 'iterations'"),
        ("raft", {"iterations": 0}, "at least 1"),
    ],
)
def test_bad_settings_are_refused_before_any_weights_are_read(name, settings, message):
    with pytest.raises(InputError, match=message):
        jaxflow.load_network(name, "no/such/file.pth", **settings)


def test_every_network_with_published_weights_is_in_the_catalogue():
    assert {name for entry in CATALOGUE.values() for name in entry.networks} == NETWORKS.keys() - {"dicl_things"}


def test_bfloat16_stays_near_float32_and_returns_it():
    wanted = expected("raft_small")
    network = jaxflow.load_network("raft_small", synthetic_checkpoint("raft_small"), precision="bfloat16")
    flow = network(unit_range(wanted["frames"]))
    assert flow.dtype == np.float32
    assert 1e-4 < relative_error(flow, wanted["flow"]) < 0.1

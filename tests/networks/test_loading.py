import json
import pickle

import jax
import numpy as np
import pytest

import jaxflow
from jaxflow import InputError
from jaxflow.networks import NETWORKS
from jaxflow.weights.catalogue import CATALOGUE, default_weights
from jaxflow.weights.checkpoint import write_checkpoint
from jaxflow.weights.fill import export, values_hash
from jaxflow.weights.matching import find_matches, surplus
from jaxflow.weights.store import convert
from tests.reference import CASES, PARITY, expected, relative_error, synthetic_checkpoint, unit_range
from tests.weights.test_checkpoint import zipped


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


def under(prefix, tensors):
    return {prefix + key: value for key, value in tensors.items()}


def saved(path, content):
    path.write_bytes(zipped(lambda _: pickle.dumps(content, 4)))
    return path


def loaded(weights, name="raft_small", **choices):
    return values_hash(jaxflow.load_network(name, weights, **choices))


@pytest.fixture(scope="module")
def small():
    return synthetic_checkpoint("raft_small")


@pytest.mark.parametrize("prefix", ["", "module.", "model.net."])
@pytest.mark.parametrize(
    ("key", "shape"), [("corr_block.weight", (4, 4)), ("temperature", ()), ("fnet.norm1.weight", (32,))]
)
def test_a_surplus_tensor_is_named(small, prefix, key, shape):
    with pytest.raises(InputError, match=rf"not a checkpoint of raft_small, which has no place for .*{key}\.\n"):
        loaded(under(prefix, small | {key: np.ones(shape, np.float32)}))


@pytest.mark.parametrize("name", CASES)
def test_every_tensor_of_a_published_file_is_read_or_known_to_be_unused(name):
    network = jaxflow.networks.build_network(name)
    entries = json.loads((PARITY / f"{name}.json").read_text())["tensors"]
    tensors = {entry["name"]: np.broadcast_to(np.zeros((), entry["dtype"]), entry["shape"]) for entry in entries}
    tensors["added.weight"] = np.ones(2)
    match, *others = find_matches(network, network.key_layouts, tensors)
    assert all(other.prefix == match.prefix for other in others)  # SEA-RAFT's file fits both of its layouts
    assert (match.faults, surplus(match, [match], tensors, network.unused_keys)) == ([], ["added.weight"])


WRAPPINGS = {
    "compiled": lambda tensors: under("_orig_mod.", tensors),
    "compiled, then parallel": lambda tensors: under("module._orig_mod.", tensors),
    "a compiled part": lambda tensors: {key.replace("fnet.", "fnet._orig_mod."): v for key, v in tensors.items()},
    "lightning": lambda tensors: {"state_dict": under("model.raft.", tensors) | {"loss.scale": np.ones(2)}},
    "any key": lambda tensors: {"run": {"flow": tensors, "losses": np.ones(5)}, "rng": {"cpu": np.ones(3)}},
    "a list": lambda tensors: [tensors, {"state": {0: {"exp_avg": np.ones(3)}}}, 7],
    "counters": lambda tensors: tensors | {"step": np.array(3), "fnet.total_ops": np.zeros(1)},
    "the same twice": lambda tensors: {"model": tensors, "best": dict(tensors)},
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_one_set_loads_from_under_any_prefix_or_key(small, wrapping, tmp_path, capsys):
    convert(str(saved(tmp_path / "a.pth", WRAPPINGS[wrapping](small))), tmp_path / "a.safetensors")
    assert loaded(tmp_path / "a.pth") == loaded(tmp_path / "a.safetensors") == loaded(small)
    assert not capsys.readouterr().err


def test_of_two_sets_it_says_which_was_taken_and_how_to_pick_the_other(small, tmp_path, capsys):
    average = small | {"fnet.conv2.bias": small["fnet.conv2.bias"] + 1}
    convert(str(saved(tmp_path / "a.pth", {"ema": under("module.", average), "net": small})), tmp_path / "b")
    for path in (tmp_path / "a.pth", tmp_path / "b"):
        assert loaded(path) == loaded(small)
        assert "Took net, not ema. To take another, add #prefix=ema to the path" in capsys.readouterr().err
        assert loaded(f"{path}#prefix=ema") == loaded(path, prefix="ema") == loaded(average) != loaded(small)
        assert not capsys.readouterr().err
    with pytest.raises(InputError, match="Choose from: net, ema"):
        loaded(f"{path}#prefix=best")
    with pytest.raises(InputError, match="Did you mean 'prefix'"):
        loaded(f"{path}#prefx=ema")


def test_a_fault_is_named_under_its_prefix(small):
    with pytest.raises(InputError, match=r"raft_small: net\.fnet\.conv2\.bias is missing\.\n"):
        loaded(under("net.", small | {"fnet.conv2.bias": None}))


def test_layers_beside_the_network_are_mentioned(small, capsys):
    assert loaded(under("flow.", small) | {"refiner.weight": np.ones(3)}) == loaded(small)
    assert "took raft_small from under flow, and left refiner.weight" in capsys.readouterr().err


def test_flownet2_is_not_taken_for_its_first_stage():
    entries = json.loads((PARITY / "flownet2.json").read_text())["tensors"]
    with pytest.raises(InputError, match="It fits the network flownet2"):
        loaded({entry["name"]: np.broadcast_to(0.0, entry["shape"]) for entry in entries}, "flownetc")


def test_a_folder_with_two_of_spynets_sets_gives_either(tmp_path, capsys):
    final = synthetic_checkpoint("spynet")
    kitti = {key.replace("_F", "_K"): -value for key, value in final.items()}
    for key, value in (final | kitti | {"FlowNet2-C_checkpoint": np.ones(2)}).items():
        saved(tmp_path / f"{key}.pth.tar", value)
    assert loaded(tmp_path, "spynet") == loaded(final, "spynet") == loaded(kitti | final, "spynet")
    assert "Took sintel-final, not kitti" in capsys.readouterr().err
    assert loaded(f"{tmp_path}#prefix=kitti", "spynet") == loaded(kitti, "spynet")


def test_pwcnet_gets_the_channel_order_that_its_weights_were_trained_on(tmp_path):
    nvlabs = synthetic_checkpoint("pwcnet")
    known, renamed = tmp_path / "pwcdcnet-things-cc223701.ckpt", tmp_path / "renamed.safetensors"
    convert(str(saved(known, {"state_dict": {k: v for k, v in nvlabs.items() if "deconv2" not in k}})), renamed)
    rgb, bgr = jaxflow.load_network("pwcnet", known), jaxflow.load_network("pwcnet", nvlabs)
    frames = jax.random.uniform(jax.random.key(0), (2, 64, 64, 3))
    flow = np.asarray(rgb(frames))
    assert relative_error(bgr(frames[..., ::-1]), flow) < 1e-4 < 1e-2 < relative_error(bgr(frames), flow)

    with pytest.raises(InputError, match=r"does not show its channel order.*\nAdd #channel_order=rgb"):
        loaded(renamed, "pwcnet")
    assert loaded(f"{renamed}#channel_order=rgb", "pwcnet") == values_hash(rgb)
    assert loaded(renamed, "pwcnet", channel_order="bgr") == values_hash(bgr)


def test_the_same_weights_have_one_hash_in_either_key_layout(tmp_path):
    network = jaxflow.load_network("raft_small", synthetic_checkpoint("raft_small"))
    write_checkpoint(tmp_path / "renamed.safetensors", export(network, network.key_layouts[1]))
    assert values_hash(jaxflow.load_network("raft_small", tmp_path / "renamed.safetensors")) == values_hash(network)
    other = jaxflow.load_network("raft_small", synthetic_checkpoint("raft_small_torchvision"))
    assert values_hash(other) != values_hash(network)


def test_sea_raft_loads_with_either_name_of_a_shortcuts_norm(tmp_path, capsys):
    both = synthetic_checkpoint("sea_raft_s")
    wanted = loaded(both, "sea_raft_s")
    for dropped in (".bn3.", ".downsample.1."):
        kept = {key: value for key, value in both.items() if dropped not in key}
        write_checkpoint(tmp_path / "model.safetensors", kept)  # the folder is then like a clone from the hub
        assert len(kept) < len(both) and loaded(tmp_path, "sea_raft_s") == wanted
    assert not capsys.readouterr().err


def test_the_deeper_sea_raft_is_not_taken_for_the_small_one():
    entries = json.loads((PARITY / "sea_raft_m.json").read_text())["tensors"]
    tensors = {entry["name"]: np.broadcast_to(np.zeros((), entry["dtype"]), entry["shape"]) for entry in entries}
    with pytest.raises(InputError, match=r"has no place for .*\nIt fits the network sea_raft_m\."):
        loaded(tensors, "sea_raft_s")


def test_the_adversarially_trained_pwcnet_runs_with_the_warp_that_it_was_trained_with(tmp_path):
    tensors = synthetic_checkpoint("pwcnet")
    write_checkpoint(path := tmp_path / CATALOGUE["pwcnet-adversarial"].files[0], tensors)
    network, as_wacv = jaxflow.load_network("pwcnet", path), jaxflow.load_network("pwcnet", tensors, convention="wacv")
    assert jax.tree.structure(network) == jax.tree.structure(as_wacv) and values_hash(network) == values_hash(as_wacv)
    assert network.stretched_warp and not jaxflow.load_network("pwcnet", path, convention="ranjan").stretched_warp


def test_no_network_has_adversarially_trained_weights_by_default():
    adversarial = {name: entry for name, entry in CATALOGUE.items() if entry.files[0].startswith("adv_")}
    assert len(adversarial) == 3
    assert all(default_weights(entry.networks[0]) != name for name, entry in adversarial.items())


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
        ("raft", {"channel_order": "bgr"}, "raft has no setting 'channel_order'"),
        ("pwcnet", {"channel_order": "rbg"}, "Did you mean 'rgb'"),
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
